//! The server's side of TLS.

use std::{fmt::Display, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::crypto_provider;

/// A certificate chain and its key, as PEM.
#[derive(Clone, PartialEq)]
pub struct KeyPair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("{what} is unusable: {cause}")]
pub struct Error {
    what: &'static str,
    cause: String,
}

/// With `client_ca`, a client may present a certificate, which must then be valid.
pub fn new(
    serving: &KeyPair,
    client_ca: Option<&[u8]>,
    protocols: &[&str],
) -> Result<TlsAcceptor, Error> {
    let provider = crypto_provider();
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()
                .map_err(unusable("client CA"))?
        }
    };
    let chain = CertificateDer::pem_slice_iter(&serving.certificate).flatten().collect();
    // The parser's error can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&serving.key)
        .map_err(|_| unusable("private key")("it is not a key in PEM form"))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable("TLS library"))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .map_err(unusable("certificate"))?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    Ok(Arc::new(config).into())
}

fn unusable<E: Display>(what: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error { what, cause: cause.to_string() }
}
