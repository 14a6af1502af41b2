use std::{
    borrow::Cow,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::{ObjectId, size};

/// Text that many manifests share, since one alone is too short to compress well. It shapes nothing
/// that is stored, so it may change freely.
const COMMON_TEXT: &[u8] = include_bytes!("raw/common.txt");

/// Free-form JSON, held as compressed text: a fraction of the size of a [`Value`], and cheap to clone.
#[derive(Clone)]
pub struct RawObject {
    packed: Arc<[u8]>,
    /// The length of the text before it was compressed.
    pub(crate) length: u32,
    stored_bytes: u32,
}

impl RawObject {
    /// Parses the text.
    pub fn to_value(&self) -> Value {
        serde_json::from_slice(&self.text()).unwrap_or_default()
    }

    /// As [`size::stored_bytes`], at no cost.
    pub fn stored_bytes(&self) -> usize {
        self.stored_bytes as usize
    }

    /// The size of its compressed text.
    pub fn packed_bytes(&self) -> usize {
        self.packed.len()
    }

    pub(crate) fn text(&self) -> Vec<u8> {
        decompress_with_dict(&self.packed, self.length as usize, COMMON_TEXT).unwrap_or_default()
    }

    /// As [`ObjectId::of`], without parsing the rest.
    pub(crate) fn id(&self) -> Option<ObjectId> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            api_version: String,
            kind: String,
            metadata: Names,
        }
        #[derive(Deserialize)]
        struct Names {
            name: String,
            #[serde(default)]
            namespace: Value,
        }
        let Header { api_version, kind, metadata } = serde_json::from_slice(&self.text()).ok()?;
        (!metadata.name.is_empty()).then(|| {
            ObjectId::new(&api_version, &kind, metadata.namespace.as_str(), &metadata.name)
        })
    }
}

impl From<&Value> for RawObject {
    fn from(value: &Value) -> Self {
        let text = serde_json::to_vec(value).unwrap_or_default();
        let [length, stored_bytes] = [text.len(), size::escaped_length(&text)]
            .map(|bytes| bytes.try_into().unwrap_or(u32::MAX));
        Self { packed: compress_with_dict(&text, COMMON_TEXT).into(), length, stored_bytes }
    }
}

impl PartialEq for RawObject {
    fn eq(&self, other: &Self) -> bool {
        self.packed == other.packed || self.to_value() == other.to_value()
    }
}

/// Shows no content, which may be a Secret's.
impl Hash for RawObject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.packed.hash(state);
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawObject({} bytes)", self.length)
    }
}

impl Serialize for RawObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self::from(&value))
    }
}

impl JsonSchema for RawObject {
    fn schema_name() -> Cow<'static, str> {
        "RawObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_json_comes_back_whole_and_names_the_same_object() {
        let object =
            |metadata| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata});
        let long = String::from_iter((0..100_000).map(|number| format!("{number}é")));
        for value in [
            Value::Null,
            json!([1.5, "\"", {}]),
            object(json!({"name": "web", "namespace": "shop", "annotations": {"long": long}})),
            object(json!({"name": "web", "namespace": 7})),
            object(json!({"name": ""})),
            object(json!("web")),
        ] {
            let raw = RawObject::from(&value);
            assert_eq!((raw.to_value(), raw.id()), (value.clone(), ObjectId::of(&value)));
        }
    }
}
