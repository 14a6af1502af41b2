//! Getting an agent's certificate. Registration and renewal both use this, so they cannot disagree.

mod request;

use std::time::Duration;

use flotilla_api::{MetaExt, agent};
use flotilla_control::Client;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use rcgen::KeyPair;
use tokio::time::{sleep, timeout};
use x509_parser::pem::parse_x509_pem;

const POLL: Duration = Duration::from_millis(200);
/// Kubernetes' signer dates a certificate this far back.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Hub(#[from] flotilla_control::Error),
    #[error("cannot make a key: {0}")]
    Key(#[from] rcgen::Error),
    #[error("the hub denied the certificate: {0}")]
    Denied(String),
    #[error("nobody answered the certificate request; is `flotilla serve` running?")]
    Unanswered,
    #[error(
        "the certificate was approved but not signed; the hub's controller manager needs its csrsigning controller"
    )]
    Unsigned,
}

/// A certificate and its key, as PEM.
pub struct Credential {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Credential {
    pub fn expires(&self) -> Option<Timestamp> {
        CertificateInfo::read(&self.certificate).map(|info| info.expires)
    }
}

/// A new key, which never leaves the member, and the request for its certificate.
pub struct CertificateRequest {
    pub request: CertificateSigningRequest,
    key: KeyPair,
}

impl CertificateRequest {
    /// For an agent.
    pub fn new(
        metadata: ObjectMeta,
        user: &str,
        lifetime_seconds: Option<u32>,
    ) -> Result<Self, Error> {
        Self::in_groups(metadata, user, &[agent::GROUP], lifetime_seconds)
    }

    pub fn in_groups(
        metadata: ObjectMeta,
        user: &str,
        groups: &[&str],
        lifetime_seconds: Option<u32>,
    ) -> Result<Self, Error> {
        let (key, pem) = request::new(user, groups)?;
        let spec = CertificateSigningRequestSpec {
            request: ByteString(pem.into()),
            signer_name: agent::SIGNER.into(),
            usages: Some(vec!["digital signature".into(), "client auth".into()]),
            expiration_seconds: lifetime_seconds
                .map(|seconds| seconds.try_into().unwrap_or(i32::MAX)),
            ..CertificateSigningRequestSpec::default()
        };
        Ok(Self { request: CertificateSigningRequest { metadata, spec, status: None }, key })
    }

    pub async fn submit(self, hub: &Client, limit: Duration) -> Result<Credential, Error> {
        hub.of::<CertificateSigningRequest>().create(&self.request).await?;
        self.collect(hub, limit).await
    }

    /// Waits for the answer to a request that has been created.
    pub async fn collect(self, hub: &Client, limit: Duration) -> Result<Credential, Error> {
        let (api, name) = (hub.of::<CertificateSigningRequest>(), self.request.metadata.name());
        let mut on_timeout = Error::Unanswered;
        let signed = async {
            loop {
                let found = match api.get::<CertificateSigningRequest>("", name).await {
                    // The token is spent by now, so one lost reply must not end the wait.
                    Err(error) if error.code().is_none_or(|code| code >= 500) => None,
                    found => found?.filter(|csr| csr.spec.request == self.request.spec.request),
                };
                let status = found.and_then(|csr| csr.status).unwrap_or_default();
                for condition in status.conditions.into_iter().flatten() {
                    if condition.type_ != "Approved" {
                        return Err(Error::Denied(condition.message.unwrap_or_default()));
                    }
                    on_timeout = Error::Unsigned;
                }
                if let Some(ByteString(certificate)) = status.certificate {
                    return Ok(Credential { certificate, key: self.key.serialize_pem().into() });
                }
                sleep(POLL).await;
            }
        };
        timeout(limit, signed).await.unwrap_or(Err(on_timeout))
    }
}

/// What a certificate says.
#[derive(Clone, PartialEq)]
pub(crate) struct CertificateInfo {
    pub user: String,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl CertificateInfo {
    pub fn read(pem: &[u8]) -> Option<Self> {
        let (_, pem) = parse_x509_pem(pem).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let validity = certificate.validity();
        let [from, expires] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).ok());
        Some(Self {
            user: certificate.subject().iter_common_name().last()?.as_str().ok()?.into(),
            issued: from?.checked_add(BACKDATING).ok()?.min(expires?),
            expires: expires?,
        })
    }

    /// Renewal is due after a third of the lifetime. The rest is how long the link may be down.
    pub fn renewal_age(&self) -> Duration {
        self.expires.duration_since(self.issued).unsigned_abs() / 3
    }

    pub fn until_renewal(&self, now: Timestamp) -> Duration {
        self.renewal_age()
            .saturating_sub(now.duration_since(self.issued).try_into().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_is_due_after_a_third_of_a_life() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let info = CertificateInfo { user: String::new(), issued: at(1000), expires: at(1300) };
        for (now, left) in [(0, 100), (1000, 100), (1060, 40), (1100, 0), (9000, 0)] {
            assert_eq!(info.until_renewal(at(now)).as_secs(), left, "at {now}");
        }
    }
}
