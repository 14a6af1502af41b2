use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header::USER_AGENT};
use hyper::body::Body;
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{crypto::CryptoProvider, pki_types::ServerName};
use tower::{BoxError, ServiceBuilder};

use crate::{
    Proxy, RouteError, Transport, describe,
    dial::{Dialer, Tls},
    proxy::Protocol,
};

/// Where an apiserver is, whom to be there, and the proxy on the way.
#[derive(Clone)]
pub struct Route {
    /// Its `proxy_url` is unused.
    pub config: Config,
    /// The configured proxy. Without one, `HTTPS_PROXY` and `NO_PROXY` decide.
    pub proxy: Option<Proxy>,
}

impl Route {
    /// The apiserver's URL, without a trailing slash.
    pub fn endpoint(&self) -> String {
        self.config.cluster_url.to_string().trim_end_matches('/').into()
    }

    /// The same way there, with no credentials.
    pub fn anonymous(&self) -> Self {
        let mut route = self.clone();
        route.config.auth_info = AuthInfo::default();
        route
    }

    /// The same way there, with only this client certificate.
    pub fn with_certificate(&self, certificate_pem: &[u8], key_pem: &[u8]) -> Self {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let mut route = self.anonymous();
        route.config.auth_info.client_certificate_data =
            Some(BASE64_STANDARD.encode(certificate_pem));
        route.config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key_pem).into());
        route
    }

    /// A Kubernetes client, which neither retries nor limits the time of a request.
    pub fn client(&self) -> Result<kube::Client, RouteError> {
        let transport = Arc::new(self.transport()?);
        let unusable = |error: kube::Error| RouteError::Credentials(describe(&error));
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.config.auth_layer().map_err(unusable)?)
            .layer(self.config.extra_headers_layer().map_err(unusable)?)
            .service_fn(move |mut request: Request<kube::client::Body>| {
                let agent =
                    HeaderValue::from_static(concat!("flotilla/", env!("CARGO_PKG_VERSION")));
                request.headers_mut().insert(USER_AGENT, agent);
                let transport = transport.clone();
                async move { transport.send(request).await.map_err(BoxError::from) }
            });
        Ok(kube::Client::new(service, &self.config.default_namespace))
    }

    /// Connections that use HTTP/2 where the server offers it. They present the route's client
    /// certificate, but add no token.
    pub fn transport<B>(&self) -> Result<Transport<B>, RouteError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        self.dialer(&[b"h2", b"http/1.1"]).map(Transport::new)
    }

    /// As [`transport`](Self::transport), but with one request at a time on each connection.
    pub fn http1_transport<B>(&self) -> Result<Transport<B>, RouteError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        self.dialer(&[b"http/1.1"]).map(Transport::new)
    }

    fn dialer(&self, protocols: &[&[u8]]) -> Result<Dialer, RouteError> {
        let endpoint = &self.config.cluster_url;
        let host = endpoint.host().ok_or(RouteError::Endpoint)?;
        let (tls, default_port) = match endpoint.scheme_str() {
            Some("https") => (Some(tls(&self.config, host, protocols)?), 443),
            Some("http") => (None, 80),
            _ => return Err(RouteError::Endpoint),
        };
        let proxy = match &self.proxy {
            Some(proxy) => Some(proxy.clone()),
            None => Proxy::from_environment(endpoint)?,
        };
        // The proxy is checked against the system's roots, and never sees our client certificate.
        let secure_proxy = proxy.as_ref().filter(|proxy| proxy.protocol == Protocol::Https);
        let proxy_tls = secure_proxy
            .map(|proxy| self::tls(&Config::new(Uri::default()), &proxy.host, &[]))
            .transpose()?;
        Ok(Dialer {
            address: format!("{host}:{}", endpoint.port_u16().unwrap_or(default_port)),
            tls,
            proxy,
            proxy_tls,
        })
    }
}

/// The cryptography behind all TLS in this process.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is what kube builds on")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    // kube takes the process's default, and panics if the crate features leave that in doubt.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

fn tls(config: &Config, host: &str, protocols: &[&[u8]]) -> Result<Tls, RouteError> {
    crypto_provider();
    let name = config
        .tls_server_name
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or(host.trim_matches(['[', ']']));
    let name =
        ServerName::try_from(name.to_owned()).map_err(|_| RouteError::ServerName(name.into()))?;
    let mut config =
        config.rustls_client_config().map_err(|error| RouteError::Tls(describe(&error)))?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    Ok(Tls { config: Arc::new(config), name })
}
