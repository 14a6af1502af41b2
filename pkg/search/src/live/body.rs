//! Undoing, in an object that a client writes back, what a proxy did to it when it was read.

use bytes::Bytes;
use flotilla_api::keys::annotation::CACHED_FROM_CLUSTER;
use prost::encoding::{DecodeContext, WireType, bytes as length_delimited, decode_key, skip_field};
use serde_json::Value;

use super::token::{self, Versions};

/// Kubernetes' protobuf is this prefix and an envelope.
const MAGIC: &[u8] = b"k8s\0";
/// Field numbers: of the object in the envelope, of its metadata, and of two fields of that.
const OBJECT: u32 = 2;
const METADATA: u32 = 1;
const RESOURCE_VERSION: u32 = 6;
const ANNOTATIONS: u32 = 12;

/// The member that an object was read from.
pub fn origin(body: &[u8]) -> Option<String> {
    let Some(envelope) = body.strip_prefix(MAGIC) else {
        let object: Value = serde_json::from_slice(body).ok()?;
        return object["metadata"]["annotations"][CACHED_FROM_CLUSTER].as_str().map(Into::into);
    };
    let metadata = field(&field(envelope, OBJECT)?, METADATA)?;
    let mut annotations = fields(&metadata)?.into_iter().filter(|own| own.number == ANNOTATIONS);
    String::from_utf8(field(&annotations.find(|own| is_origin(&own.content))?.content, 2)?).ok()
}

/// The body without that annotation, and with the member's own resourceVersion. `None` if it is no object.
pub fn restored(body: &[u8], cluster: &str) -> Option<Bytes> {
    let own_version = |text: &str| {
        let mut versions = token::decode::<Versions>(text)?.into_iter();
        // If a registry split the member by namespaces, the newest is that of the last event.
        let own = versions.by_ref().filter(|(key, _)| token::cluster_of(key) == cluster);
        own.map(|(_, version)| version).max_by_key(|version| (version.len(), version.clone()))
    };
    let Some(envelope) = body.strip_prefix(MAGIC) else {
        let mut object: Value = serde_json::from_slice(body).ok()?;
        let metadata = object.get_mut("metadata")?.as_object_mut()?;
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(CACHED_FROM_CLUSTER);
        }
        if let Some(own) =
            metadata.get("resourceVersion").and_then(Value::as_str).and_then(own_version)
        {
            metadata.insert("resourceVersion".into(), own.into());
        }
        return Some(object.to_string().into());
    };
    let in_metadata = |metadata: &[u8]| {
        let mut kept = Vec::new();
        for Field { number, whole, content } in fields(metadata)? {
            match (number, str::from_utf8(&content).ok().and_then(own_version)) {
                (ANNOTATIONS, _) if is_origin(&content) => {}
                (RESOURCE_VERSION, Some(own)) => {
                    length_delimited::encode(number, &own.into_bytes(), &mut kept)
                }
                _ => kept.extend(whole),
            }
        }
        Some(kept)
    };
    let envelope = replaced(envelope, OBJECT, |object| replaced(object, METADATA, in_metadata))?;
    Some([MAGIC, &envelope].concat().into())
}

fn is_origin(annotation: &[u8]) -> bool {
    field(annotation, 1).is_some_and(|key| key == CACHED_FROM_CLUSTER.as_bytes())
}

/// One field of a message, whose schema need not be known.
struct Field<'a> {
    number: u32,
    /// As it is encoded.
    whole: &'a [u8],
    /// Empty unless it is a string or a message.
    content: Vec<u8>,
}

fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut all = Vec::new();
    while !message.is_empty() {
        let (start, mut content, context) = (message, Vec::new(), DecodeContext::default());
        let (number, wire_type) = decode_key(&mut message).ok()?;
        match wire_type {
            WireType::LengthDelimited => {
                length_delimited::merge(wire_type, &mut content, &mut message, context).ok()?
            }
            _ => skip_field(wire_type, number, &mut message, context).ok()?,
        }
        all.push(Field { number, whole: &start[..start.len() - message.len()], content });
    }
    Some(all)
}

fn field(message: &[u8], number: u32) -> Option<Vec<u8>> {
    fields(message)?.into_iter().find(|own| own.number == number).map(|own| own.content)
}

fn replaced(
    message: &[u8],
    number: u32,
    edit: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut edited = Vec::new();
    for own in fields(message)? {
        match own.number == number {
            true => length_delimited::encode(number, &edit(&own.content)?, &mut edited),
            false => edited.extend(own.whole),
        }
    }
    Some(edited)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn protobuf(version: &str, annotations: &[(&str, &str)]) -> Vec<u8> {
        let one = |number, content: &[u8]| {
            let mut encoded = Vec::new();
            length_delimited::encode(number, &content.to_vec(), &mut encoded);
            encoded
        };
        let entries = annotations.iter().map(|(key, value)| {
            one(12, &[one(1, key.as_bytes()), one(2, value.as_bytes())].concat())
        });
        let generation = vec![7 << 3, 1];
        let metadata = Vec::from_iter(
            [one(1, b"web"), one(6, version.as_bytes()), generation].into_iter().chain(entries),
        );
        let object = [one(1, &metadata.concat()), one(2, b"spec")].concat();
        [MAGIC, &one(1, b"type"), &one(2, &object), &one(4, b"")].concat()
    }

    fn json(version: &str, annotations: &[(&str, &str)]) -> Vec<u8> {
        let annotations = std::collections::BTreeMap::from_iter(annotations.iter().copied());
        json!({"metadata": {"resourceVersion": version, "annotations": annotations}})
            .to_string()
            .into()
    }

    #[test]
    fn an_object_goes_back_as_its_member_had_it() {
        let versions = token::encode(&json!({"eu": "7", "us": "9"}));
        for encode in [json, protobuf] {
            let (read, stored) = (
                encode(&versions, &[("a", "b"), (CACHED_FROM_CLUSTER, "eu")]),
                encode("7", &[("a", "b")]),
            );
            assert_eq!((origin(&read).as_deref(), origin(&stored)), (Some("eu"), None));
            assert_eq!(restored(&read, "eu").unwrap(), stored);
            assert_eq!(restored(&stored, "eu").unwrap(), stored);
            for length in 0..read.len() {
                restored(&read[..length], "eu");
            }
        }
    }
}
