pub mod environment;

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, header::PROXY_AUTHORIZATION};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::RouteError;

/// A proxy. It displays as its URL without credentials.
#[derive(Clone, Debug)]
pub struct Proxy {
    pub(crate) protocol: Protocol,
    /// As in a URL: an IPv6 address has its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub credentials: Option<Credentials>,
    /// The authorities of an https proxy's certificate, as DER. Without them, the system's.
    pub roots: Option<Vec<Vec<u8>>>,
    pub(crate) headers: HeaderMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http,
    Https,
    Socks5,
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub username: String,
    pub password: SecretString,
}

impl Proxy {
    pub fn parse(url: &str) -> Result<Self, RouteError> {
        let shape = "must look like http://user:password@host:3128, with special characters percent-encoded";
        let malformed = || RouteError::ProxyUrl(shape);
        let url = Url::parse(url).map_err(|_| malformed())?;
        // An unescaped `/`, `?` or `#` in a password makes its first half look like the host.
        if !["", "/"].contains(&url.path()) || url.query().is_some() || url.fragment().is_some() {
            return Err(malformed());
        }
        let (protocol, default_port) = match url.scheme() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => {
                return Err(RouteError::ProxyUrl("must start with http://, https:// or socks5://"));
            }
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials =
            (!url.username().is_empty() || url.password().is_some()).then(|| Credentials {
                username: decode(url.username()),
                password: decode(url.password().unwrap_or_default()).into(),
            });
        let host = url.host_str().ok_or_else(malformed)?.into();
        let port = url.port().unwrap_or(default_port);
        Ok(Self { protocol, host, port, credentials, roots: None, headers: HeaderMap::new() })
    }

    pub fn speaks_tls(&self) -> bool {
        self.protocol == Protocol::Https
    }

    /// SOCKS5 cannot carry headers.
    pub fn takes_headers(&self) -> bool {
        self.protocol != Protocol::Socks5
    }

    /// Adds a header to the CONNECT request. Its name must also fit into a Secret's key.
    pub fn add_header(&mut self, name: &str, value: &[u8]) -> Result<(), RouteError> {
        let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        let header = HeaderName::try_from(name).ok().filter(|_| is_plain);
        let header = header.ok_or(RouteError::ProxyHeaderName)?;
        let invalid = || RouteError::ProxyHeaderValue(name.into());
        let mut value = HeaderValue::from_bytes(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        self.headers.try_append(header, value).map(drop).map_err(|_| invalid())
    }

    pub(crate) fn url_with_credentials(&self) -> String {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let user = self.credentials.as_ref().map(|Credentials { username, password }| {
            format!("://{}:{}@", encode(username), encode(password.expose_secret()))
        });
        self.to_string().replacen("://", user.as_deref().unwrap_or("://"), 1)
    }

    pub(crate) fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub(crate) fn connect_headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        if let Some(Credentials { username, password }) = &self.credentials {
            let encoded =
                BASE64_STANDARD.encode(format!("{username}:{}", password.expose_secret()));
            if let Ok(value) = HeaderValue::try_from(format!("Basic {encoded}")) {
                headers.entry(PROXY_AUTHORIZATION).or_insert(value);
            }
        }
        headers
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Http => "http",
            Protocol::Https => "https",
            Protocol::Socks5 => "socks5",
        };
        write!(f, "{scheme}://{}", self.address())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let proxy = Proxy::parse("http://edge:p%40ss%20word@[::1]:3128").unwrap();
        assert_eq!(proxy.to_string(), "http://[::1]:3128");
        assert!(!format!("{proxy:?}").contains("ss word"));
        let expected = format!("Basic {}", BASE64_STANDARD.encode("edge:p@ss word"));
        assert_eq!(proxy.connect_headers()[PROXY_AUTHORIZATION], expected);
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "ftp://u:hunter2@host",
            "http://u:12/hunter2@host",
            "u:hunter2@host:1",
            "http://u:hunter2@",
        ] {
            assert!(!Proxy::parse(url).unwrap_err().to_string().contains("hunter2"), "{url}");
        }
    }

    #[test]
    fn a_header_cannot_hold_a_line_break() {
        let mut proxy = Proxy::parse("http://proxy").unwrap();
        assert!(proxy.add_header("X-Site", b"a\r\nX-Other: b").is_err());
        assert!(proxy.add_header("X-Site\n", b"a").is_err());
        assert!(proxy.connect_headers().is_empty());
    }
}
