//! A PKCS #10 request. rcgen's has room for one organisation, and each of a user's groups is one.

use rcgen::{KeyPair, PublicKeyData, SigningKey};
use yasna::models::ObjectIdentifier;

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANISATION: &[u64] = &[2, 5, 4, 10];
const ECDSA_WITH_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];

/// A new key, and the request for its certificate as PEM.
pub fn new(user: &str, groups: &[&str]) -> Result<(KeyPair, String), rcgen::Error> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let subject = groups.iter().map(|group| (ORGANISATION, *group)).chain([(COMMON_NAME, user)]);
    let info = yasna::construct_der(|out| {
        out.write_sequence(|out| {
            out.next().write_u8(0);
            out.next().write_sequence(|out| {
                for (attribute, value) in subject {
                    out.next().write_set(|out| {
                        out.next().write_sequence(|out| {
                            out.next().write_oid(&ObjectIdentifier::from_slice(attribute));
                            out.next().write_utf8_string(value);
                        });
                    });
                }
            });
            out.next().write_der(&key.subject_public_key_info());
            out.next().write_tagged_implicit(yasna::Tag::context(0), |out| out.write_set(|_| {}));
        });
    });
    let signature = key.sign(&info)?;
    let request = yasna::construct_der(|out| {
        out.write_sequence(|out| {
            out.next().write_der(&info);
            let algorithm = ObjectIdentifier::from_slice(ECDSA_WITH_SHA256);
            out.next().write_sequence(|out| out.next().write_oid(&algorithm));
            out.next().write_bitvec_bytes(&signature, signature.len() * 8);
        });
    });
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok((key, pem::encode_config(&pem::Pem::new("CERTIFICATE REQUEST", request), config)))
}
