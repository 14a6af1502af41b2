//! resourceVersions and continue tokens that stand for several members: JSON in base64url.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, bad_request};

/// Each member's own resourceVersion, by [`Target::key`](crate::members::Target::key).
pub type Versions = BTreeMap<String, String>;

pub fn encode(value: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(value).unwrap_or_default())
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}

/// `None` for a first page.
pub fn decode_continue<T: DeserializeOwned>(text: &str) -> Result<Option<T>> {
    let decoded = (!text.is_empty()).then(|| decode(text));
    decoded
        .map(|own| own.ok_or_else(|| bad_request("the continue token is not one of this API's")))
        .transpose()
}

pub fn cluster_of(key: &str) -> &str {
    key.split('/').next().unwrap_or(key)
}
