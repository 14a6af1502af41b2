//! Storing a large manifest compressed. It keeps only its names, and has the whole of itself under one key.
//!
//! The hub stores a manifest once for each cluster, and again with each status. An apiserver also stores
//! `<`, `>` and `&` as six bytes each, so a valid ConfigMap of XML can grow past etcd's limit.

use std::io::{Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::ByteString;
use serde::{Deserialize, Deserializer, Serializer, de::Error};
use serde_json::{Value, json};

use crate::{RawObject, size::MAX_REQUEST_BYTES};

/// The JSON, gzipped, in base64.
const KEY: &str = "flotilla.io/gzip";
/// Any smaller manifest stays readable to other programs.
const MAX_PLAIN_BYTES: usize = 128 << 10;

/// The fields that identify a manifest's object.
pub fn names_of(manifest: &Value) -> Value {
    let mut metadata = json!({"name": manifest["metadata"]["name"]});
    if let Some(namespace) = manifest["metadata"].get("namespace") {
        metadata["namespace"] = namespace.clone();
    }
    json!({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata})
}

/// The form to store, unless that is the manifest itself.
pub fn compressed(manifest: &RawObject) -> Option<Value> {
    let plain = manifest.stored_bytes();
    let may_help = plain > MAX_PLAIN_BYTES && manifest.length as usize <= MAX_REQUEST_BYTES;
    // Base64 adds a third, so data that was already compressed gains nothing.
    let is_smaller = |stored: &Value| stored[KEY].as_str().is_some_and(|text| text.len() < plain);
    may_help.then(|| compress(manifest))?.filter(is_smaller)
}

fn compress(manifest: &RawObject) -> Option<Value> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&manifest.text()).ok()?;
    let mut stored = names_of(&manifest.to_value());
    stored[KEY] = json!(ByteString(encoder.finish().ok()?));
    Some(stored)
}

pub fn serialize<S: Serializer>(manifests: &[RawObject], serializer: S) -> Result<S::Ok, S::Error> {
    let stored = |manifest: &RawObject| {
        let plain = manifest.to_value();
        // A user's own value under the key must not be read back in place of the manifest.
        let wrapped =
            if plain.get(KEY).is_some() { compress(manifest) } else { compressed(manifest) };
        wrapped.unwrap_or(plain)
    };
    serializer.collect_seq(manifests.iter().map(stored))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RawObject>, D::Error> {
    let expand = |stored: Value| {
        let Some(encoded) = stored.get(KEY) else { return Ok(RawObject::from(&stored)) };
        let ByteString(bytes) = ByteString::deserialize(encoded).map_err(D::Error::custom)?;
        let text = GzDecoder::new(&bytes[..]).take(MAX_REQUEST_BYTES as u64);
        let text = std::io::read_to_string(text).map_err(D::Error::custom)?;
        serde_json::from_str(&text).map_err(D::Error::custom)
    };
    Vec::deserialize(deserializer)?.into_iter().map(expand).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::Workload;

    #[test]
    fn only_a_large_manifest_that_shrinks_is_compressed_and_it_comes_back_whole() {
        let mut state = 1u32;
        let noise = std::iter::repeat_with(|| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            char::from(b'?' + (state >> 26) as u8)
        });
        for (text, is_compressed) in [
            ("x".repeat(120 << 10), false),
            ("x".repeat(130 << 10), true),
            ("<a/>".repeat(150_000), true),
            (noise.filter(|letter| *letter != '\\').take(200 << 10).collect(), false),
        ] {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": text}});
            let workload = Workload { manifests: vec![RawObject::from(&map)] };
            let stored = json!(workload);
            assert_eq!(stored["manifests"][0].get(KEY).is_some(), is_compressed);
            assert_eq!(names_of(&stored["manifests"][0]), names_of(&map));
            assert_eq!(Workload::deserialize(&stored).unwrap(), workload);
        }
        assert!(Workload::deserialize(&json!({"manifests": [{KEY: "AAAA"}]})).is_err());
    }

    #[test]
    fn a_manifest_that_has_the_key_cannot_stand_for_another() {
        let grant = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}});
        let smuggled = compress(&RawObject::from(&grant)).unwrap()[KEY].take();
        for value in [smuggled, json!("garbage")] {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, KEY: value});
            let workload = Workload { manifests: vec![RawObject::from(&map)] };
            assert_eq!(Workload::deserialize(&json!(workload)).unwrap(), workload);
        }
    }
}
