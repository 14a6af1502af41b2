//! Reading and editing objects of any shape without panicking.

use flotilla_api::{ObjectId, group_of};
use serde_json::{Value, json};

/// An object's API group and kind.
pub fn group_kind(object: &Value) -> (&str, &str) {
    (group_of(text(&object["apiVersion"])), text(&object["kind"]))
}

/// The object that a reference with an `apiVersion`, a `kind` and a `name` points to.
pub fn referent(reference: &Value, namespace: Option<&str>) -> ObjectId {
    let field = |name| text(&reference[name]);
    ObjectId::new(field("apiVersion"), field("kind"), namespace, field("name"))
}

/// A string, or the empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list, or none if it is not one.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut(list: Option<&mut Value>) -> &mut [Value] {
    list.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The fields of a map, or none if it is not one.
pub fn fields(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Removes keys from the map at `pointer`, if there is one.
pub fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Sets a key in the map at `pointer`, if there is one.
pub fn insert(object: &mut Value, pointer: &str, key: &str, value: impl Into<Value>) {
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.insert(key.into(), value.into());
    }
}

/// Sets a value, making the maps that lead to it.
pub fn set(object: &mut Value, path: &[&str], value: Value) {
    let field = path.iter().try_fold(object, |parent, step| {
        if parent.is_null() {
            *parent = json!({});
        }
        Some(parent.as_object_mut()?.entry(*step).or_insert(Value::Null))
    });
    if let Some(field) = field {
        *field = value;
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn set_annotation(object: &mut Value, key: &str, value: &str) {
    set(object, &["metadata", "annotations", key], value.into());
}

/// A whole number, or 0.
pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

/// The condition of one type in a status, or null.
pub fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|entry| entry["type"] == type_).unwrap_or(&Value::Null)
}

/// Whether the condition of one type is True.
pub fn holds(status: &Value, type_: &str) -> bool {
    condition(status, type_)["status"] == "True"
}

/// The merge patch from `old` to `new`, if they differ.
pub fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    let Value::Object(kept) = new else { return (old != new).then(|| new.clone()) };
    let removed = fields(old).filter(|(key, _)| !kept.contains_key(*key));
    let changed =
        kept.iter().filter_map(|(key, new)| Some((key.clone(), merge_patch(&old[key], new)?)));
    let patch: serde_json::Map<_, _> =
        removed.map(|(key, _)| (key.clone(), Value::Null)).chain(changed).collect();
    (!patch.is_empty()).then(|| patch.into())
}
