//! Certificate authorities and what they sign. Authorities last; leaves are made anew at each start,
//! and whenever they are half spent.

use std::net::IpAddr;

use flotilla_link::acceptor;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use crate::{DataDir, Error, Result};

const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
pub const LEAF_LIFETIME: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);
/// Allows for clients whose clocks are behind.
const BACKDATING: Duration = Duration::hours(1);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Leaf {
    pub certificate: String,
    pub key: String,
}

impl From<Leaf> for acceptor::KeyPair {
    fn from(leaf: Leaf) -> Self {
        Self { certificate: leaf.certificate.into(), key: leaf.key.into() }
    }
}

impl Leaf {
    /// Writes `pki/NAME.crt` and `pki/NAME.key`.
    pub fn save(&self, dir: &DataDir, name: &str) -> Result<()> {
        dir.write(&format!("pki/{name}.key"), &self.key)?;
        dir.write(&format!("pki/{name}.crt"), &self.certificate).map(drop)
    }
}

pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
    /// That of what it signs.
    lifetime: Duration,
}

impl Authority {
    /// Loads `pki/NAME.crt` and its key, or makes them.
    pub fn open(dir: &DataDir, name: &str) -> Result<Self> {
        let (certificate_file, key_file) = (format!("pki/{name}.crt"), format!("pki/{name}.key"));
        let key = dir.read_or_create(&key_file, || match dir.path(&certificate_file).exists() {
            true => {
                Err(Error::file("read", &dir.path(&key_file))(std::io::ErrorKind::NotFound.into()))
            }
            false => new_key(),
        })?;
        Self::load(dir.read_or_create(&certificate_file, || self_signed(name, &key))?, &key)
    }

    pub(crate) fn load(certificate: String, key: &str) -> Result<Self> {
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(key)?)?,
            certificate,
            lifetime: AUTHORITY_LIFETIME,
        }
        .signing_for(LEAF_LIFETIME))
    }

    pub fn signing_for(self, lifetime: std::time::Duration) -> Self {
        Self {
            lifetime: lifetime.try_into().unwrap_or(Duration::MAX).min(AUTHORITY_LIFETIME),
            ..self
        }
    }

    pub fn client(&self, user: &str, group: Option<&str>) -> Result<Leaf> {
        let mut params = params(user, &[], self.lifetime)?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        self.sign(params, &[ExtendedKeyUsagePurpose::ClientAuth])
    }

    /// A serving certificate for loopback and for `hosts`.
    pub fn server(&self, name: &str, hosts: &[String]) -> Result<Leaf> {
        self.sign(
            params(name, &with_loopback(hosts), self.lifetime)?,
            &[ExtendedKeyUsagePurpose::ServerAuth],
        )
    }

    /// A certificate for both ends of a connection, on loopback or among `hosts`.
    pub fn peer(&self, name: &str, hosts: &[String]) -> Result<Leaf> {
        let uses = [ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(params(name, &with_loopback(hosts), self.lifetime)?, &uses)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        uses: &[ExtendedKeyUsagePurpose],
    ) -> Result<Leaf> {
        params.extended_key_usages = uses.into();
        params.use_authority_key_identifier_extension = true;
        let key = generate_key()?;
        Ok(Leaf {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

/// Checks that a certificate can name `host`.
pub fn check_host(host: &str) -> Result<String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
    };
    let is_valid = host.parse::<IpAddr>().is_ok()
        || host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label);
    if is_valid { Ok(host.into()) } else { Err(Error::HostName(host.into())) }
}

/// An authority's certificate.
pub(crate) fn self_signed(name: &str, key: &str) -> Result<String> {
    let mut params = params(&format!("flotilla-{name}"), &[], AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params.self_signed(&KeyPair::from_pem(key)?)?.pem())
}

pub(crate) fn new_key() -> Result<String> {
    Ok(generate_key()?.serialize_pem())
}

/// An apiserver checks a caller's certificate at every request. With P-384 that is a seventh of all
/// its work, so these keys are P-256.
fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(crate) fn public_key(private_key: &str) -> Result<String> {
    Ok(KeyPair::from_pem(private_key)?.public_key_pem())
}

fn with_loopback(hosts: &[String]) -> Vec<String> {
    ["localhost", "127.0.0.1", "::1"]
        .map(String::from)
        .into_iter()
        .chain(hosts.iter().cloned())
        .collect()
}

fn params(name: &str, hosts: &[String], lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATING, now + lifetime);
    Ok(params)
}
