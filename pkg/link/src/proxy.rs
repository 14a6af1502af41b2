use std::{env, fmt, net::IpAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header::PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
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
    headers: HeaderMap,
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
        let malformed = || {
            RouteError::ProxyUrl(
                "must look like http://user:password@host:3128, with special characters percent-encoded",
            )
        };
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
        Ok(Self {
            protocol,
            host,
            port: url.port().unwrap_or(default_port),
            credentials,
            headers: HeaderMap::new(),
        })
    }

    /// The proxy that `HTTPS_PROXY` and `NO_PROXY` select. As in kubectl, loopback has none.
    pub(crate) fn from_environment(endpoint: &Uri) -> Result<Option<Self>, RouteError> {
        let var = |names: [&str; 2]| {
            names.iter().find_map(|name| env::var(name).ok().filter(|v| !v.is_empty()))
        };
        let Some(url) = var(["HTTPS_PROXY", "https_proxy"]) else { return Ok(None) };
        if is_exempt(endpoint, &var(["NO_PROXY", "no_proxy"]).unwrap_or_default()) {
            return Ok(None);
        }
        Self::parse(&if url.contains("://") { url } else { format!("http://{url}") }).map(Some)
    }

    /// Adds a header to the CONNECT request, once for each comma-separated value.
    pub(crate) fn add_header(&mut self, name: &str, values: &str) -> Result<(), RouteError> {
        let invalid = || RouteError::ProxyHeader(name.into());
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        for value in values.split(',') {
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| invalid())?;
            value.set_sensitive(true);
            self.headers.append(&name, value);
        }
        Ok(())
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

fn is_exempt(endpoint: &Uri, no_proxy: &str) -> bool {
    let host = endpoint.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    // Only whether the matcher intercepts is used, so any proxy address serves.
    is_loopback
        || Matcher::builder()
            .https("http://proxy")
            .no(no_proxy)
            .build()
            .intercept(endpoint)
            .is_none()
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Http => "http",
            Protocol::Https => "https",
            Protocol::Socks5 => "socks5",
        };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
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
        assert!(proxy.add_header("X-Site", "a\r\nX-Other: b").is_err());
        proxy.add_header("X-Site", "a, b").unwrap();
        assert_eq!(
            proxy.connect_headers().get_all("x-site").iter().collect::<Vec<_>>(),
            ["a", "b"]
        );
    }

    #[test]
    fn loopback_and_no_proxy_are_exempt_from_the_environment() {
        let cases =
            [("127.0.0.1", true), ("[::1]", true), ("a.corp.test", true), ("a.other.test", false)];
        for (host, expected) in cases {
            assert_eq!(
                is_exempt(&format!("https://{host}:6443").parse().unwrap(), ".corp.test,"),
                expected,
                "{host}"
            );
        }
    }
}
