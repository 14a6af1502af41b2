//! What the cache keeps of an object.

use flotilla_api::{RawObject, keys::annotation};
use flotilla_control::{Query, Resource};
use serde_json::Value;

/// Where the built-in kinds have their Pod spec.
const POD_SPECS: [&str; 3] =
    ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];

/// Many members are listed at once, and the allocator keeps much of what their pages took.
const PAGE_SIZE: u32 = 200;

pub struct Entry {
    /// One to a line: its name, each label as `key=value`, nothing, and each image.
    pub text: Box<str>,
    object: RawObject,
}

impl Entry {
    /// A Secret's values are never even fetched.
    pub fn query(resource: &Resource, namespace: &str) -> Query {
        Query {
            metadata_only: is_secret(&resource.api_version, &resource.kind),
            page_size: Some(PAGE_SIZE),
            ..Query::namespace(namespace)
        }
    }

    pub fn decode(mut object: Value) -> serde_json::Result<Self> {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let is_secret = is_secret(text("apiVersion"), text("kind"));
        if let Some(fields) = object.as_object_mut().filter(|_| is_secret) {
            fields.retain(|field, _| ["apiVersion", "kind", "metadata"].contains(&field.as_str()));
        }
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            // kubectl and other tools copy a Secret's values into an annotation.
            metadata.retain(|field, _| {
                field != "managedFields" && !(is_secret && field == "annotations")
            });
        }
        let metadata = &object["metadata"];
        let labels = metadata["labels"].as_object().into_iter().flatten();
        let labels =
            labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
        let lists =
            POD_SPECS.iter().filter_map(|pointer| object.pointer(pointer)).flat_map(|spec| {
                ["containers", "initContainers", "ephemeralContainers"]
                    .map(|list| spec[list].as_array())
            });
        let images = lists.flatten().flatten().filter_map(|container| container["image"].as_str());
        let name = metadata["name"].as_str().unwrap_or_default().to_owned();
        let lines =
            [name].into_iter().chain(labels).chain([String::new()]).chain(images.map(Into::into));
        let text = Vec::from_iter(lines.map(|line| line.replace('\n', " "))).join("\n").into();
        Ok(Self { text, object: RawObject::from(&object) })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let mut labels = self.text.split('\n').skip(1).take_while(|line| !line.is_empty());
        labels.find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }

    /// The field that holds the byte at `offset` of the text, and its value.
    pub fn field_at(&self, offset: usize) -> (&'static str, &str) {
        let before = &self.text[..offset];
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let field = match start {
            0 => "name",
            _ if before.contains("\n\n") => "image",
            _ => "label",
        };
        (field, self.text[start..].split('\n').next().unwrap_or_default())
    }

    pub fn object(&self, cluster: &str) -> Value {
        let mut object = self.object.to_value();
        annotate(&mut object, cluster);
        object
    }
}

fn is_secret(api_version: &str, kind: &str) -> bool {
    (api_version, kind) == ("v1", "Secret")
}

/// Says where an object came from, in place of whatever the member claims.
pub fn annotate(object: &mut Value, cluster: &str) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        let mut annotations = match metadata.remove("annotations") {
            Some(Value::Object(annotations)) => annotations,
            _ => Default::default(),
        };
        annotations.insert(annotation::CACHED_FROM_CLUSTER.into(), cluster.into());
        metadata.insert("annotations".into(), annotations.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_text_is_found_in_the_field_that_has_it() {
        let metadata = json!({"name": "web-1", "labels": {"app": "shop", "tier": ""}});
        let spec = json!({"template": {"spec": {"containers": [{"image": "nginx:1.27"}]}}});
        let entry = Entry::decode(json!({"metadata": metadata, "spec": spec})).unwrap();
        for (text, expected) in [
            ("eb", ("name", "web-1")),
            ("app=", ("label", "app=shop")),
            ("nginx", ("image", "nginx:1.27")),
        ] {
            assert_eq!(entry.field_at(entry.text.find(text).unwrap()), expected);
        }
        assert_eq!(
            ["app", "tier", "ap", "web-1"].map(|key| entry.label(key)),
            [Some("shop"), Some(""), None, None]
        );
    }

    #[test]
    fn nothing_of_a_secrets_values_is_kept() {
        let metadata = json!({"name": "key", "annotations": {"last-applied": "hunter2"}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": "hunter2"}});
        let kept = Entry::decode(secret).unwrap().object("eu").to_string();
        assert!(kept.contains("key") && !kept.contains("hunter2"), "{kept}");
    }
}
