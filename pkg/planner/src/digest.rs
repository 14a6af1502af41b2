//! The hash in names and annotations. Its values are stored, so it must not change.

use uuid::Uuid;

pub(crate) fn digest(text: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes()).simple().to_string()
}
