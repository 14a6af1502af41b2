//! Revoked client certificates. Kubernetes has no such list, so the gateway keeps it.

use flotilla_link::certificates;

use crate::identity::Identity;

#[derive(Clone, Debug, PartialEq)]
pub enum Revocation {
    /// One certificate, by its [`serial_number`].
    Serial(String),
    /// Each certificate of a user that was issued up to a time, in seconds since 1970.
    User { name: String, until: i64 },
}

impl Revocation {
    /// `text` is hexadecimal, with or without colons.
    pub fn of_serial(text: &str) -> Option<Self> {
        normal_serial(text).map(Self::Serial)
    }

    pub(crate) fn covers(&self, identity: &Identity) -> bool {
        self.applies_to(identity.user.as_bytes(), &identity.serial, identity.issued_at)
    }

    pub fn applies_to(&self, user: &[u8], serial: &str, issued_at: i64) -> bool {
        match self {
            Self::Serial(revoked) => revoked == serial,
            Self::User { name, until } => user == name.as_bytes() && issued_at <= *until,
        }
    }

    pub fn covers_pem(&self, certificate: &[u8]) -> bool {
        identity_of(certificate).is_some_and(|identity| self.covers(&identity))
    }
}

/// The serial number of a client certificate in PEM form.
pub fn serial_number(certificate: &[u8]) -> Option<String> {
    Some(identity_of(certificate)?.serial)
}

fn identity_of(pem: &[u8]) -> Option<Identity> {
    Identity::read(certificates(pem)?.first()?)
}

pub(crate) fn normal_serial(text: &str) -> Option<String> {
    let digits = text.trim().replace(':', "").to_ascii_lowercase();
    let is_hex = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then(|| format!("{:0>1}", digits.trim_start_matches('0')))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_revocation_covers_one_serial_or_what_a_user_had_by_then() {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "ada");
        params.serial_number = Some(0x80ab.into());
        params.not_before = date_time_ymd(2001, 1, 1);
        let issued = params.not_before.unix_timestamp() + 300;
        let pem = params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
        assert_eq!(serial_number(pem.as_bytes()).unwrap(), "80ab");
        let user = |name: &str, until| Revocation::User { name: name.into(), until };
        for (revocation, expected) in [
            (Revocation::of_serial("00:80:AB").unwrap(), true),
            (Revocation::of_serial("80ab0").unwrap(), false),
            (user("ada", issued), true),
            (user("ada", issued - 1), false),
            (user("bo", issued), false),
        ] {
            assert_eq!(revocation.covers_pem(pem.as_bytes()), expected, "{revocation:?}");
        }
        assert_eq!([":", "0x80"].map(Revocation::of_serial), [None, None]);
    }
}
