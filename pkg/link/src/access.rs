//! A route as it is kept in a Secret: a Cluster's in the hub, or an agent's in its member.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::{cluster::ClusterSpec, keys::secret};
use k8s_openapi::ByteString;
use kube::Config;
use secrecy::ExposeSecret;

use crate::{Credentials, Proxy, Route, RouteError, certificates, parse_timeout};

pub type SecretData = BTreeMap<String, ByteString>;

/// All that is stored about reaching an apiserver. A link is rebuilt when this changes.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    pub endpoint: String,
    pub is_insecure: bool,
    pub proxy_url: Option<String>,
    /// Commas separate several values.
    pub proxy_headers: BTreeMap<String, String>,
    pub secret: SecretData,
}

impl Access {
    pub fn to_member(spec: &ClusterSpec, secret: SecretData) -> Self {
        Self {
            endpoint: spec.api_endpoint.clone().unwrap_or_default(),
            is_insecure: spec.insecure_skip_tls_verification,
            proxy_url: spec.proxy_url.clone().filter(|url| !url.is_empty()),
            proxy_headers: spec.proxy_header.clone(),
            secret,
        }
    }

    /// The Secret's token, if it is fit for a header.
    pub fn token(&self) -> Result<&str, RouteError> {
        let token = self.text(secret::TOKEN).map(str::trim);
        token
            .filter(|token| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic()))
            .ok_or(RouteError::SecretKey(secret::TOKEN))
    }

    /// The route, with the Secret's token.
    pub fn route(&self) -> Result<Route, RouteError> {
        let mut route = self.anonymous_route()?;
        route.config.auth_info.token = Some(self.token()?.into());
        Ok(route)
    }

    /// Built field by field, so nothing that is stored can name a file or run a command.
    pub fn anonymous_route(&self) -> Result<Route, RouteError> {
        let mut config = Config::new(self.endpoint.parse().map_err(|_| RouteError::Endpoint)?);
        config.accept_invalid_certs = self.is_insecure;
        config.tls_server_name = self.text(secret::TLS_SERVER_NAME).map(|name| name.trim().into());
        config.root_cert = self.roots(secret::CA_BUNDLE)?;
        let timeout = self.text(secret::LINK_TIMEOUT).map(|text| parse_timeout(text.trim()));
        Ok(Route {
            proxy: self.proxy_url.as_deref().map(|url| self.proxy(url)).transpose()?,
            timeout: timeout.transpose()?,
            backs_off: true,
            config,
        })
    }

    fn proxy(&self, url: &str) -> Result<Proxy, RouteError> {
        let mut proxy = Proxy::parse(url)?;
        let [username, password] = [secret::PROXY_USERNAME, secret::PROXY_PASSWORD]
            .map(|key| self.text(key).map(without_final_newline));
        if proxy.credentials.is_none() && username.or(password).is_some() {
            let (username, password) =
                (username.unwrap_or_default().into(), password.unwrap_or_default().into());
            proxy.credentials = Some(Credentials { username, password });
        }
        proxy.roots = self.roots(secret::PROXY_CA_BUNDLE)?;
        for (key, ByteString(value)) in &self.secret {
            if let Some(name) = key.strip_prefix(secret::PROXY_HEADER_PREFIX) {
                proxy.add_header(name, value.trim_ascii())?;
            }
        }
        let from_secret = proxy.headers.clone();
        for (name, values) in &self.proxy_headers {
            if !from_secret.contains_key(name) {
                for value in values.split(',') {
                    proxy.add_header(name, value.trim().as_bytes())?;
                }
            }
        }
        Ok(proxy)
    }

    fn roots(&self, key: &'static str) -> Result<Option<Vec<Vec<u8>>>, RouteError> {
        let bundle = self.secret.get(key).filter(|bundle| !bundle.0.is_empty());
        bundle.map(|bundle| certificates(&bundle.0).ok_or(RouteError::SecretKey(key))).transpose()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(&self.secret.get(key)?.0).ok().filter(|text| !text.is_empty())
    }
}

/// Drops the final newline, which editors add and `kubectl create secret --from-file` keeps.
fn without_final_newline(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}

/// The keys from which [`Access::anonymous_route`] rebuilds a route, given its two URLs.
pub fn secret_data(route: &Route) -> SecretData {
    let timeout = route.timeout.map(|timeout| humantime::format_duration(timeout).to_string());
    let proxy = route.proxy.as_ref();
    let credentials = proxy.and_then(|proxy| proxy.credentials.as_ref());
    let entries = [
        (secret::CA_BUNDLE, route.config.root_cert.as_deref().map(pem_bundle)),
        (secret::TLS_SERVER_NAME, route.config.tls_server_name.clone()),
        (secret::LINK_TIMEOUT, timeout),
        (secret::PROXY_USERNAME, credentials.map(|given| given.username.clone())),
        (secret::PROXY_PASSWORD, credentials.map(|given| given.password.expose_secret().into())),
        (secret::PROXY_CA_BUNDLE, proxy.and_then(|proxy| proxy.roots.as_deref()).map(pem_bundle)),
    ];
    let mut data: SecretData = (entries.into_iter())
        .filter_map(|(key, value)| Some((key.into(), ByteString(value?.into()))))
        .collect();
    for (name, value) in proxy.iter().flat_map(|proxy| &proxy.headers) {
        let stored = data.entry(format!("{}{name}", secret::PROXY_HEADER_PREFIX)).or_default();
        if !stored.0.is_empty() {
            stored.0.extend(b", ");
        }
        stored.0.extend(value.as_bytes());
    }
    data
}

/// DER certificates as PEM.
pub fn pem_bundle(certificates: &[Vec<u8>]) -> String {
    let block = |der: &Vec<u8>| {
        // 48 bytes make one line of 64 characters.
        let lines: String =
            der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    certificates.iter().map(block).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(secret: &[(&str, &str)]) -> Access {
        let data = secret.iter().map(|&(key, value)| (key.into(), ByteString(value.into())));
        Access {
            endpoint: "https://member.invalid".into(),
            proxy_url: Some("https://proxy.invalid".into()),
            secret: data.collect(),
            ..Access::default()
        }
    }

    #[test]
    fn a_route_survives_being_stored() {
        let stored = access(&[
            ("caBundle", &pem_bundle(&[b"member".into()])),
            ("linkTimeout", "1m 30s"),
            ("proxyCABundle", &pem_bundle(&[b"proxy".into()])),
            ("proxyHeader.x-key", "a,b"),
            ("proxyPassword", " spaced "),
            ("proxyUsername", "ada"),
            ("tlsServerName", "kubernetes"),
        ]);
        assert_eq!(secret_data(&stored.anonymous_route().unwrap()), stored.secret);
    }

    #[test]
    fn a_header_in_the_secret_is_sent_whole_and_outranks_the_clusters() {
        let mut stored = access(&[("proxyHeader.x-key", "a,b\n")]);
        stored.proxy_headers =
            [("X-Key".into(), "public".into()), ("X-Site".into(), "n, s".into())].into();
        let headers = stored.anonymous_route().unwrap().proxy.unwrap().connect_headers();
        assert_eq!(Vec::from_iter(headers.get_all("x-key")), ["a,b"]);
        assert_eq!(Vec::from_iter(headers.get_all("x-site")), ["n", "s"]);
    }

    #[test]
    fn a_bad_key_is_named_and_never_quoted() {
        for (key, named) in [
            ("proxyHeader.x-key", "x-key"),
            ("proxyCABundle", "proxyCABundle"),
            ("linkTimeout", "link timeout"),
        ] {
            let message =
                access(&[(key, "hunter2\r\nX: y")]).anonymous_route().err().unwrap().to_string();
            assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
        }
    }
}
