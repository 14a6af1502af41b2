//! Verifying a server's certificate as kubectl does.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

use crate::crypto_provider;

/// Also accepts a server that shows one of the trusted certificates itself. webpki refuses that
/// if it says `CA:TRUE`, as the self-signed ones from `openssl req` do.
#[derive(Debug)]
pub struct Verifier {
    roots: Vec<Vec<u8>>,
    webpki: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    /// `None` if no root is usable.
    pub fn new(roots: &[Vec<u8>]) -> Option<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().map(|root| root.as_slice().into()));
        let builder = WebPkiServerVerifier::builder_with_provider(store.into(), crypto_provider());
        Some(Self { roots: roots.into(), webpki: builder.build().ok()? })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.roots.iter().any(|root| root == certificate.as_ref()) {
            return self.webpki.verify_server_cert(certificate, intermediates, name, ocsp, now);
        }
        let (_, parsed) =
            X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        if now < parsed.validity().not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now > parsed.validity().not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
    use tokio::net::TcpListener;

    use crate::{Link, Route, acceptor};

    fn self_signed(host: &str, expiry_year: i32) -> acceptor::KeyPair {
        let (mut params, key) =
            (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(expiry_year, 1, 1);
        let certificate = params.self_signed(&key).unwrap().pem().into();
        acceptor::KeyPair { certificate, key: key.serialize_pem().into() }
    }

    async fn is_accepted(shown: &acceptor::KeyPair, trusted: &acceptor::KeyPair) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut route = Route::to(&listener.local_addr().unwrap().to_string()).unwrap();
        route.config.root_cert = crate::certificates(&trusted.certificate);
        let (link, tls) = (Link::new(&route).unwrap(), acceptor::new(shown, None, &[]).unwrap());
        let server = async { tls.accept(listener.accept().await.unwrap().0).await };
        tokio::join!(link.walk_hops("member"), server).0.failed().is_none()
    }

    #[tokio::test]
    async fn a_server_may_show_the_trusted_authority_itself_if_its_name_and_dates_fit() {
        let good = self_signed("127.0.0.1", 3000);
        assert!(is_accepted(&good, &good).await);
        assert!(!is_accepted(&self_signed("127.0.0.1", 3000), &good).await);
        for bad in [self_signed("other.invalid", 3000), self_signed("127.0.0.1", 2001)] {
            assert!(!is_accepted(&bad, &bad).await);
        }
    }
}
