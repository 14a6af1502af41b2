use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use tokio::time::sleep;
use x509_parser::{certificate::X509Certificate, prelude::FromDer, x509::AttributeTypeAndValue};

use crate::{Revocation, headers::exact_value, revocation::normal_serial};

/// The attribute of a subject from which Kubernetes takes the user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";
/// Kubernetes' signer dates a certificate this many seconds back, and so does `up`.
const BACKDATING: i64 = 300;
/// A timer stands still while a machine is suspended, so the clock is read again this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// Who a verified client certificate says that the caller is.
#[derive(Clone)]
pub struct Identity {
    pub user: HeaderValue,
    pub groups: Vec<HeaderValue>,
    pub uid: Option<HeaderValue>,
    /// The certificate's fingerprint, as an apiserver gives it in its audit log.
    pub credential_id: HeaderValue,
    pub serial: String,
    pub issued_at: i64,
    pub expires_at: i64,
}

impl Identity {
    /// `None` if the certificate names no user, or a name would not survive as a header.
    pub fn read(certificate: &[u8]) -> Option<Self> {
        let fingerprint = hex::encode(digest(&SHA256, certificate));
        let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
        let subject = certificate.subject();
        let uid = subject
            .iter_attributes()
            .find(|attribute| attribute.attr_type().to_id_string() == UID_ATTRIBUTE);
        Some(Self {
            // Of several common names, Kubernetes takes the last.
            user: header_value(subject.iter_common_name().last()?)?,
            groups: subject.iter_organization().map(header_value).collect::<Option<_>>()?,
            uid: uid.and_then(header_value),
            credential_id: exact_value(&format!("X509SHA256={fingerprint}"))?,
            serial: normal_serial(&hex::encode(certificate.raw_serial()))?,
            issued_at: certificate.validity().not_before.timestamp() + BACKDATING,
            expires_at: certificate.validity().not_after.timestamp(),
        })
    }

    /// A connection can outlive its certificate.
    pub fn has_expired(&self) -> bool {
        Timestamp::now().as_second() > self.expires_at
    }

    pub fn is_revoked(&self, revocations: &[Revocation]) -> bool {
        revocations.iter().any(|revocation| revocation.covers(self))
    }

    /// Completes when the certificate expires.
    pub async fn expiry(&self) {
        while let Ok(left) = u64::try_from(self.expires_at - Timestamp::now().as_second()) {
            sleep(Duration::from_secs(left + 1).min(MAX_SLEEP)).await;
        }
    }
}

fn header_value(name: &AttributeTypeAndValue) -> Option<HeaderValue> {
    exact_value(name.as_str().ok()?)
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};

    use super::*;

    fn identity(user: &str, group: &str, expiry_year: i32) -> Option<Identity> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.not_after = date_time_ymd(expiry_year, 1, 1);
        Identity::read(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
    }

    #[test]
    fn a_name_is_passed_on_exactly_or_not_at_all() {
        let ada = identity("ada", "team a", 3000).unwrap();
        assert!(ada.user == "ada" && ada.groups == ["team a"] && !ada.has_expired());
        for (user, group) in
            [("", "g"), ("ada", "system:masters "), ("ada\r\nX-Remote-Group: g", "g")]
        {
            assert!(identity(user, group, 3000).is_none(), "{user:?} {group:?}");
        }
        assert!(identity("ada", "g", 2001).unwrap().has_expired());
    }
}
