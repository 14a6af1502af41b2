//! The certificates that the gateway shows and trusts, which can be replaced while it runs.

use flotilla_link::{Route, acceptor::KeyPair, certificates};
use jiff::Timestamp;
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

/// What lets the gateway take client certificates. Without it, only tokens work.
#[derive(Clone, PartialEq)]
pub struct FrontProxy {
    /// The authorities of the users' certificates, as PEM.
    pub client_ca: Vec<u8>,
    /// The front-proxy certificate, which makes the apiserver trust identity headers.
    pub identity: KeyPair,
}

#[derive(Clone)]
pub struct Credentials {
    pub serving: KeyPair,
    /// The authorities by which agents are to verify that certificate, as PEM.
    pub serving_ca: Option<Vec<u8>>,
    pub front_proxy: Option<FrontProxy>,
    /// An administrator's route to the apiserver. The gateway itself never uses that identity.
    pub apiserver: Route,
}

/// When a certificate is valid.
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Credentials {
    /// Each certificate's role, and its validity.
    pub fn validities(&self) -> Vec<(&'static str, Validity)> {
        let front = self.front_proxy.as_ref();
        let first = |pem: &[u8]| validities(pem).next();
        // While an authority is being replaced, the bundle has the old one too.
        let latest = |pem: &[u8]| validities(pem).max_by_key(|validity| validity.until);
        let roles = [
            ("serving", first(&self.serving.certificate)),
            ("apiserver-client", self.apiserver.certificate().and_then(|pem| first(&pem))),
            ("front-proxy", front.and_then(|front| first(&front.identity.certificate))),
            ("client-ca", front.and_then(|front| latest(&front.client_ca))),
        ];
        roles.into_iter().filter_map(|(role, validity)| Some((role, validity?))).collect()
    }
}

fn validities(pem: &[u8]) -> impl Iterator<Item = Validity> + use<> {
    certificates(pem).into_iter().flatten().filter_map(|der| {
        let validity = X509Certificate::from_der(&der).ok()?.1.validity().clone();
        let [from, until] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).ok());
        Some(Validity { from: from?, until: until? })
    })
}
