use std::{sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    client::Resumption,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};

use crate::{
    Proxy, RouteError, describe,
    dial::{Dialer, Tls},
    proxy::environment,
    verifier::Verifier,
};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

pub fn parse_timeout(text: &str) -> Result<Duration, RouteError> {
    let sensible = Duration::from_secs(1)..=Duration::from_secs(3600);
    let timeout = humantime::parse_duration(text).ok();
    timeout.filter(|timeout| sensible.contains(timeout)).ok_or(RouteError::Timeout)
}

/// An apiserver's address, the credentials for it, and the proxy to go through.
#[derive(Clone)]
pub struct Route {
    /// Its `proxy_url` is unused.
    pub config: Config,
    /// The configured proxy. Without one, `HTTPS_PROXY` and `NO_PROXY` decide.
    pub proxy: Option<Proxy>,
    /// How soon a dead connection is replaced, if not [`DEFAULT_TIMEOUT`]. Each hop of a dial may take half.
    pub timeout: Option<Duration>,
    /// Whether requests fail at once for a growing time after a failed dial, to spare the far side.
    pub backs_off: bool,
}

impl Route {
    pub fn new(config: Config) -> Self {
        Self { config, proxy: None, timeout: None, backs_off: false }
    }

    /// An anonymous route to `address`, a URL or `host:port`.
    pub fn to(address: &str) -> Result<Self, RouteError> {
        let scheme = if address.contains("://") { "" } else { "https://" };
        let url = format!("{scheme}{address}").parse::<Uri>().ok().filter(|url| {
            // A port that is out of range reads as none.
            let is_port_sound = url.port().is_some()
                || url.authority().map(|authority| authority.as_str()) == url.host();
            url.scheme_str() == Some("https")
                && url.query().is_none()
                && !address.contains('@')
                && is_port_sound
        });
        url.map(|url| Self::new(Config::new(url))).ok_or(RouteError::Endpoint)
    }

    /// The apiserver's URL, without a trailing slash.
    pub fn endpoint(&self) -> String {
        self.config.cluster_url.to_string().trim_end_matches('/').into()
    }

    /// The same route, with no credentials.
    pub fn anonymous(&self) -> Self {
        let mut route = self.clone();
        route.config.auth_info = AuthInfo::default();
        route
    }

    /// The same route, with only this client certificate.
    pub fn with_certificate(&self, certificate_pem: &[u8], key_pem: &[u8]) -> Self {
        let mut route = self.anonymous();
        route.config.auth_info.client_certificate_data =
            Some(BASE64_STANDARD.encode(certificate_pem));
        route.config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key_pem).into());
        route
    }

    /// The same route, with only this token.
    pub fn with_token(&self, token: &str) -> Self {
        let mut route = self.anonymous();
        route.config.auth_info.token = Some(token.into());
        route
    }

    /// The client certificate, as PEM, if there is one and it can be read.
    pub fn certificate(&self) -> Option<Vec<u8>> {
        let user = &self.config.auth_info;
        match &user.client_certificate_data {
            Some(inline) => BASE64_STANDARD.decode(inline).ok(),
            None => std::fs::read(user.client_certificate.as_ref()?).ok(),
        }
    }

    /// The configured proxy, or else the environment's.
    pub fn effective_proxy(&self) -> Result<Option<Proxy>, RouteError> {
        match &self.proxy {
            Some(proxy) => Ok(Some(proxy.clone())),
            None => environment::proxy_for(&self.config.cluster_url),
        }
    }

    pub(crate) fn dialer(&self) -> Result<Dialer, RouteError> {
        let endpoint = &self.config.cluster_url;
        let host = endpoint.host().ok_or(RouteError::Endpoint)?;
        let (tls, default_port) = match endpoint.scheme_str() {
            Some("https") => (Some(tls(&self.config, host)?), 443),
            Some("http") => (None, 80),
            _ => return Err(RouteError::Endpoint),
        };
        let proxy = self.effective_proxy()?;
        // Uses a separate TLS config, so the proxy never sees our client certificate.
        let proxy_tls = proxy.as_ref().filter(|proxy| proxy.speaks_tls()).map(|proxy| {
            let mut config = Config::new(Uri::default());
            config.root_cert.clone_from(&proxy.roots);
            self::tls(&config, &proxy.host)
        });
        Ok(Dialer {
            address: format!("{host}:{}", endpoint.port_u16().unwrap_or(default_port)),
            tls,
            proxy_tls: proxy_tls.transpose()?,
            proxy,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
        })
    }
}

/// The certificates in a PEM bundle, as DER. `None` if it has none.
pub fn certificates(bundle: &[u8]) -> Option<Vec<Vec<u8>>> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(bundle).flatten().map(|der| der.to_vec()).collect();
    (!found.is_empty()).then_some(found)
}

/// The cryptography behind all TLS in this process.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is what kube builds on")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    // kube takes the process's default, and panics if the crate features leave that in doubt.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

fn tls(config: &Config, host: &str) -> Result<Tls, RouteError> {
    crypto_provider();
    let given_name = config.tls_server_name.as_deref().filter(|name| !name.is_empty());
    let name = given_name.unwrap_or(host.trim_matches(['[', ']']));
    let name =
        ServerName::try_from(name.to_owned()).map_err(|_| RouteError::ServerName(name.into()))?;
    // In a Pod, kube's own verifier follows the authority's file.
    let is_fixed = !config.accept_invalid_certs && config.root_cert_file.is_none();
    let verifier = config.root_cert.as_deref().filter(|_| is_fixed).and_then(Verifier::new);
    let mut config =
        config.rustls_client_config().map_err(|error| RouteError::Tls(describe(&error)))?;
    if let Some(verifier) = verifier {
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    // The default has room for 256 sessions, which costs each member 15 KiB.
    config.resumption = Resumption::in_memory_sessions(32);
    Ok(Tls { config: Arc::new(config), name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_https_with_a_port_that_exists() {
        for (address, expected) in [
            ("hub", true),
            ("hub:5443/prefix", true),
            ("https://[::1]", true),
            ("hub:99999", false),
            ("http://hub", false),
        ] {
            assert_eq!(Route::to(address).is_ok(), expected, "{address}");
        }
    }
}
