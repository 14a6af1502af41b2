//! Replacing an authority, with an overlap in which both the old and the new one work.
//!
//! `NAME.crt` then holds the new certificate, the same signed by the old authority, and the old
//! certificate. So whoever trusts either one trusts the new leaves. The old key is not kept.

use rcgen::{Issuer, KeyPair, PublicKeyData};
use time::{Duration, OffsetDateTime};
use x509_parser::pem::parse_x509_pem;

use super::{authority_params, generate_key, new_key, public_key};
use crate::{Error, Result, keyring::Files};

pub(crate) const AUTHORITIES: [&str; 3] = ["ca", "etcd-ca", "front-proxy-ca"];
/// What [`start`] and [`finish`] read.
pub const FILES: [&str; 7] = [
    "ca.crt",
    "ca.key",
    "etcd-ca.crt",
    "etcd-ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    TOKEN_KEYS,
];
/// The first signs ServiceAccount tokens, and all verify them.
const TOKEN_KEYS: &str = "service-account.key";
/// An authority with less left is rotated. All that it signed is renewed well within this time.
const MIN_REMAINING: Duration = Duration::days(730);

/// Files and their new contents. Written in this order, the keys stay usable after an interruption.
pub type Writes = Vec<(String, String)>;

/// New authorities, and a new key for tokens.
pub fn start(files: &Files) -> Result<Writes> {
    let mut writes = token_keys(new_key()? + file(files, TOKEN_KEYS)?)?;
    for name in AUTHORITIES {
        writes.extend(Bundle::read(name, files)?.rotate()?);
    }
    Ok(writes)
}

/// Drops all but the newest.
pub fn finish(files: &Files) -> Result<Writes> {
    let mut writes = token_keys(blocks(file(files, TOKEN_KEYS)?).take(1).collect())?;
    for name in AUTHORITIES {
        let mut bundle = Bundle::read(name, files)?;
        bundle.earlier.clear();
        writes.push((format!("{name}.crt"), bundle.to_pem()));
    }
    Ok(writes)
}

/// Rotates an authority that nears its end, drops what has expired, and ends an interrupted rotation.
pub(crate) fn upkeep(name: &str, files: &Files, now: OffsetDateTime) -> Result<Writes> {
    let mut bundle = Bundle::read(name, files)?;
    bundle.earlier.retain(|certificate| certificate.expires > now);
    if bundle.own.expires - now < MIN_REMAINING {
        return bundle.rotate();
    }
    let wanted = [(format!("{name}.crt"), bundle.to_pem()), (format!("{name}.key"), bundle.key)];
    Ok(wanted.into_iter().filter(|(name, text)| files.get(name) != Some(text)).collect())
}

fn token_keys(private: String) -> Result<Writes> {
    Ok(vec![("service-account.pub".into(), public_key(&private)?), (TOKEN_KEYS.into(), private)])
}

pub(crate) fn file<'a>(files: &'a Files, name: &str) -> Result<&'a str> {
    files.get(name).map(String::as_str).ok_or_else(|| Error::KeyMissing(name.into()))
}

/// Each item of a PEM file, as PEM.
pub(super) fn blocks(text: &str) -> impl Iterator<Item = String> {
    text.split("-----BEGIN").skip(1).map(|rest| format!("-----BEGIN{}\n", rest.trim_end()))
}

pub(super) struct Bundle {
    name: String,
    own: Certificate,
    key: String,
    earlier: Vec<Certificate>,
}

struct Certificate {
    pem: String,
    public_key: Vec<u8>,
    expires: OffsetDateTime,
    is_self_signed: bool,
}

impl Certificate {
    fn read(pem: String) -> Option<Self> {
        let (_, der) = parse_x509_pem(pem.as_bytes()).ok()?;
        let parsed = der.parse_x509().ok()?;
        Some(Self {
            public_key: parsed.public_key().raw.into(),
            expires: parsed.validity().not_after.to_datetime(),
            is_self_signed: parsed.subject() == parsed.issuer(),
            pem,
        })
    }
}

impl Bundle {
    pub fn read(name: &str, files: &Files) -> Result<Self> {
        let [bundle, keys] =
            ["crt", "key"].map(|extension| file(files, &format!("{name}.{extension}")));
        let certificates: Option<Vec<_>> = blocks(bundle?).map(Certificate::read).collect();
        let mut certificates = certificates.unwrap_or_default().into_iter();
        let own = certificates.next().ok_or(rcgen::Error::CouldNotParseCertificate)?;
        let fits = |key: &String| {
            KeyPair::from_pem(key).is_ok_and(|key| key.subject_public_key_info() == own.public_key)
        };
        let key = blocks(keys?).find(fits);
        let key = key.ok_or_else(|| Error::KeyMissing(format!("the key of {name}.crt")))?;
        Ok(Self { name: name.into(), own, key, earlier: certificates.collect() })
    }

    pub fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_pem(&self.own.pem, KeyPair::from_pem(&self.key)?)?)
    }

    pub fn chain(&self) -> String {
        let links = self.earlier.iter().filter(|certificate| !certificate.is_self_signed);
        links.map(|certificate| certificate.pem.as_str()).collect()
    }

    pub fn to_pem(&self) -> String {
        let all = [&self.own].into_iter().chain(&self.earlier);
        all.map(|certificate| certificate.pem.as_str()).collect()
    }

    fn rotate(self) -> Result<Writes> {
        let (name, key) = (&self.name, generate_key()?);
        // Verifiers find an issuer by its name, so each authority gets a different name.
        let mut params = authority_params(&format!("{name}-{:08x}", fastrand::u32(..)))?;
        let mut bundle = params.self_signed(&key)?.pem();
        if self.own.expires > OffsetDateTime::now_utc() {
            params.not_after = self.own.expires;
            params.use_authority_key_identifier_extension = true;
            bundle += &params.signed_by(&key, &self.issuer()?)?.pem();
            bundle += &self.to_pem();
        }
        let (key_file, key) = (format!("{name}.key"), key.serialize_pem());
        Ok(vec![
            (key_file.clone(), self.key + &key),
            (format!("{name}.crt"), bundle),
            (key_file, key),
        ])
    }
}

#[cfg(test)]
mod tests {
    use flotilla_link::{Link, Route, acceptor, certificates};
    use tokio::net::TcpListener;

    use super::*;
    use crate::{keyring, pki::Authority};

    fn after(files: &Files, writes: &[(String, String)]) -> Files {
        files.clone().into_iter().chain(writes.iter().cloned()).collect()
    }

    /// Whether a client that has the keys `client` and a server that has `server` accept each other.
    async fn connects(client: &Files, server: &Files) -> bool {
        let [client, server] = [client, server].map(|files| Authority::read("ca", files).unwrap());
        let serving = server.server("hub", &[]).unwrap().into();
        let tls = acceptor::new(&serving, Some(server.certificate.as_bytes()), &[]).unwrap();
        let (listener, user) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), client.client("ada", None).unwrap());
        let route = Route::to(&listener.local_addr().unwrap().to_string()).unwrap();
        let mut route = route.with_certificate(user.certificate.as_bytes(), user.key.as_bytes());
        route.config.root_cert = certificates(client.certificate.as_bytes());
        let link = Link::new(&route).unwrap();
        let accepted = async { tls.accept(listener.accept().await.unwrap().0).await };
        // The client's connection stays open until the server has judged it.
        let request = link.send(http::Request::new(flotilla_link::full("")));
        tokio::join!(request, async { accepted.await.is_ok() }).1
    }

    #[tokio::test]
    async fn old_and_new_work_together_at_each_step_until_the_rotation_is_finished() {
        let old = keyring::new_keys().unwrap();
        let writes = start(&old).unwrap();
        for done in 0..=writes.len() {
            assert!(connects(&old, &after(&old, &writes[..done])).await, "{done}");
        }
        let new = after(&old, &writes);
        let newer = after(&new, &start(&new).unwrap());
        assert!(connects(&old, &newer).await && connects(&new, &old).await);
        assert_eq!(blocks(&new["service-account.pub"]).count(), 2);

        let finished = after(&new, &finish(&new).unwrap());
        assert!(connects(&new, &finished).await && !connects(&old, &finished).await);
        for name in FILES {
            assert!(blocks(&finished[name]).count() == 1 && finished[name] != old[name], "{name}");
        }
    }

    #[test]
    fn an_authority_is_rotated_in_its_ninth_year_and_dropped_after_its_tenth() {
        let in_years = |years: i64| OffsetDateTime::now_utc() + Duration::days(years * 365 + 1);
        let old = keyring::new_keys().unwrap();
        assert_eq!(upkeep("ca", &old, in_years(7)).unwrap(), []);
        let new = after(&old, &upkeep("ca", &old, in_years(8)).unwrap());
        assert!(new["ca.key"] != old["ca.key"] && new["ca.crt"].ends_with(&old["ca.crt"]));

        let mut expired = authority_params("ca").unwrap();
        expired.not_after = in_years(-1);
        let expired = expired.self_signed(&generate_key().unwrap()).unwrap().pem();
        let stale = after(&old, &[("ca.crt".into(), old["ca.crt"].clone() + &expired)]);
        assert_eq!(after(&stale, &upkeep("ca", &stale, in_years(0)).unwrap()), old);
    }
}
