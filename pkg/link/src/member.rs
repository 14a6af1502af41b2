use std::collections::BTreeMap;

use flotilla_api::{cluster::ClusterSpec, keys::secret};
use k8s_openapi::ByteString;
use kube::Config;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{Credentials, Proxy, Route, RouteError};

/// All that a Cluster and its Secret say about reaching the member. A link is rebuilt when this changes.
#[derive(Clone, PartialEq)]
pub struct MemberAccess {
    endpoint: String,
    is_insecure: bool,
    proxy_url: Option<String>,
    proxy_headers: BTreeMap<String, String>,
    secret: BTreeMap<String, ByteString>,
}

impl MemberAccess {
    pub fn new(spec: &ClusterSpec, secret: BTreeMap<String, ByteString>) -> Self {
        Self {
            endpoint: spec.api_endpoint.clone().unwrap_or_default(),
            is_insecure: spec.insecure_skip_tls_verification,
            proxy_url: spec.proxy_url.clone().filter(|url| !url.is_empty()),
            proxy_headers: spec.proxy_header.clone(),
            secret,
        }
    }

    /// Built field by field, so nothing that a Cluster holds can name a file or run a command.
    pub fn route(&self) -> Result<Route, RouteError> {
        let mut config = Config::new(self.endpoint.parse().map_err(|_| RouteError::Endpoint)?);
        let token = self
            .text(secret::TOKEN)
            .map(str::trim)
            .filter(|token| token.bytes().all(|b| b.is_ascii_graphic()));
        config.auth_info.token = Some(token.ok_or(RouteError::SecretKey(secret::TOKEN))?.into());
        config.accept_invalid_certs = self.is_insecure;
        config.tls_server_name = self.text(secret::TLS_SERVER_NAME).map(|name| name.trim().into());
        if let Some(ByteString(bundle)) =
            self.secret.get(secret::CA_BUNDLE).filter(|bundle| !bundle.0.is_empty())
        {
            let roots: Vec<_> = CertificateDer::pem_slice_iter(bundle)
                .flatten()
                .map(|root| root.to_vec())
                .collect();
            if roots.is_empty() {
                return Err(RouteError::SecretKey(secret::CA_BUNDLE));
            }
            config.root_cert = Some(roots);
        }
        Ok(Route {
            config,
            proxy: self.proxy_url.as_deref().map(|url| self.proxy(url)).transpose()?,
        })
    }

    fn proxy(&self, url: &str) -> Result<Proxy, RouteError> {
        let mut proxy = Proxy::parse(url)?;
        let [username, password] =
            [secret::PROXY_USERNAME, secret::PROXY_PASSWORD].map(|key| self.text(key));
        if proxy.credentials.is_none() && username.or(password).is_some() {
            let (username, password) =
                (username.unwrap_or_default().into(), password.unwrap_or_default().into());
            proxy.credentials = Some(Credentials { username, password });
        }
        for (name, values) in &self.proxy_headers {
            proxy.add_header(name, values)?;
        }
        Ok(proxy)
    }

    fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(&self.secret.get(key)?.0).ok().filter(|text| !text.is_empty())
    }
}
