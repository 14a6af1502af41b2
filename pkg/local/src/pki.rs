//! Certificate authorities and what they sign. Leaves are made anew at each start, and whenever they
//! are half spent. Authorities last until a [`rotation`].

pub mod rotation;

use std::{io::ErrorKind, net::IpAddr};

use flotilla_link::acceptor;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use crate::{DataDir, Error, Result, keyring::Files};

const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
pub const LEAF_LIFETIME: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);
/// Allows for clients whose clocks are behind.
const BACKDATING: Duration = Duration::hours(1);
/// Matches Kubernetes' signer. The gateway relies on it to tell whether a certificate is older than
/// a revocation.
const CLIENT_BACKDATING: Duration = Duration::minutes(5);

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
    /// All that is to be trusted: its own certificate, and during a rotation the earlier ones.
    pub certificate: String,
    /// What a leaf shows after its own certificate, for those who trust only an earlier authority.
    chain: String,
    issuer: Issuer<'static, KeyPair>,
    /// The lifetime of the certificates that it signs.
    lifetime: Duration,
}

impl Authority {
    /// Loads `pki/NAME.crt` and its key, or makes them. One that nears its end is rotated.
    pub fn open(dir: &DataDir, name: &str) -> Result<Self> {
        let (certificate_file, key_file) = (format!("pki/{name}.crt"), format!("pki/{name}.key"));
        let key = dir.read_or_create(&key_file, || match dir.path(&certificate_file).exists() {
            true => Err(Error::file("read", &dir.path(&key_file))(ErrorKind::NotFound.into())),
            false => new_key(),
        })?;
        let bundle = dir.read_or_create(&certificate_file, || self_signed(name, &key))?;
        let mut files =
            Files::from([(format!("{name}.crt"), bundle), (format!("{name}.key"), key)]);
        for (file, text) in rotation::upkeep(name, &files, OffsetDateTime::now_utc())? {
            dir.write(&format!("pki/{file}"), &text)?;
            files.insert(file, text);
        }
        Self::read(name, &files)
    }

    /// From `NAME.crt` and `NAME.key`.
    pub(crate) fn read(name: &str, files: &Files) -> Result<Self> {
        let bundle = rotation::Bundle::read(name, files)?;
        let (issuer, chain, certificate) = (bundle.issuer()?, bundle.chain(), bundle.to_pem());
        Ok(Self { issuer, chain, certificate, lifetime: AUTHORITY_LIFETIME }
            .signing_for(LEAF_LIFETIME))
    }

    /// Without the earlier ones, since Kubernetes' signer takes just one certificate.
    pub fn own_certificate(&self) -> String {
        rotation::blocks(&self.certificate).next().unwrap_or_default()
    }

    pub fn signing_for(self, lifetime: std::time::Duration) -> Self {
        let lifetime = lifetime.try_into().unwrap_or(Duration::MAX).min(AUTHORITY_LIFETIME);
        Self { lifetime, ..self }
    }

    pub fn client(&self, user: &str, group: Option<&str>) -> Result<Leaf> {
        let mut params = params(user, &[], self.lifetime)?;
        params.not_before += BACKDATING - CLIENT_BACKDATING;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        self.sign(params, &[ExtendedKeyUsagePurpose::ClientAuth])
    }

    /// A serving certificate for loopback and for `hosts`.
    pub fn server(&self, name: &str, hosts: &[String]) -> Result<Leaf> {
        let uses = [ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(params(name, &with_loopback(hosts), self.lifetime)?, &uses)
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
        let certificate = params.signed_by(&key, &self.issuer)?.pem() + &self.chain;
        Ok(Leaf { certificate, key: key.serialize_pem() })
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
    Ok(authority_params(name)?.self_signed(&KeyPair::from_pem(key)?)?.pem())
}

fn authority_params(name: &str) -> Result<CertificateParams> {
    let mut params = params(&format!("flotilla-{name}"), &[], AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

pub(crate) fn new_key() -> Result<String> {
    Ok(generate_key()?.serialize_pem())
}

/// An apiserver checks a caller's certificate at every request. With P-384 that is a seventh of all
/// its work, so these keys are P-256.
fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// The public half of each key in `private_keys`.
pub(crate) fn public_key(private_keys: &str) -> Result<String> {
    rotation::blocks(private_keys)
        .map(|key| Ok(KeyPair::from_pem(&key)?.public_key_pem()))
        .collect()
}

fn with_loopback(hosts: &[String]) -> Vec<String> {
    [&["localhost", "127.0.0.1", "::1"].map(String::from), hosts].concat()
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
