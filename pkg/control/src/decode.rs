//! Turning an object's JSON into what a store keeps.

use std::borrow::Cow;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// Shrinks an object to what its readers need.
pub type Decoder<T> = fn(Value) -> serde_json::Result<T>;

/// The decoder that keeps everything in `T` except the bulky `managedFields`.
pub fn typed<T: DeserializeOwned>(mut object: Value) -> serde_json::Result<T> {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    serde_json::from_value(object)
}

/// As [`typed`], with no [`Value`] in between.
pub(crate) fn typed_from_text<T: Clone + DeserializeOwned>(object: &str) -> serde_json::Result<T> {
    // Cloning drops the spare capacity of the parsed vectors.
    let parsed: T = serde_json::from_str(&without_owners(object)?)?;
    Ok(parsed.clone())
}

fn without_owners(object: &str) -> serde_json::Result<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Header<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    #[derive(Deserialize)]
    struct Metadata<'a> {
        #[serde(borrow, rename = "managedFields")]
        owners: Option<&'a RawValue>,
    }
    let Some(owners) = serde_json::from_str::<Header>(object)?.metadata.owners else {
        return Ok(object.into());
    };
    // `owners` is a slice of `object`.
    let start = owners.get().as_ptr().addr() - object.as_ptr().addr();
    Ok([&object[..start], "null", &object[start + owners.get().len()..]].concat().into())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    #[test]
    fn both_ways_drop_the_owners_and_nothing_else() {
        for text in [
            r#"{"data": {"managedFields": "é"}, "metadata": {"managedFields" : [{"manager": "a"}] , "name": "b"}}"#,
            r#"{"metadata": {"name": "b", "managedFields": null}}"#,
            r#"{"metadata": {"name": "b"}}"#,
        ] {
            let direct: ConfigMap = typed_from_text(text).unwrap();
            assert_eq!(
                (&direct.metadata.managed_fields, direct.metadata.name.as_deref()),
                (&None, Some("b"))
            );
            assert_eq!(direct, typed(serde_json::from_str(text).unwrap()).unwrap());
        }
    }
}
