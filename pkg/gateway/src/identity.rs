use http::HeaderValue;
use jiff::Timestamp;
use x509_parser::{certificate::X509Certificate, prelude::FromDer, x509::AttributeTypeAndValue};

use crate::headers::exact_value;

/// Who a verified client certificate says that the caller is.
pub struct Identity {
    pub user: HeaderValue,
    pub groups: Vec<HeaderValue>,
    pub expires_at: i64,
}

impl Identity {
    /// `None` if the certificate names no user, or a name would not survive as a header.
    pub fn read(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
        let subject = certificate.subject();
        Some(Self {
            // Of several common names, Kubernetes takes the last.
            user: header_value(subject.iter_common_name().last()?)?,
            groups: subject.iter_organization().map(header_value).collect::<Option<_>>()?,
            expires_at: certificate.validity().not_after.timestamp(),
        })
    }

    /// A connection can outlive its certificate.
    pub fn has_expired(&self) -> bool {
        Timestamp::now().as_second() > self.expires_at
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
