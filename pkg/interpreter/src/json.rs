//! Reading and editing objects of any shape without panicking.

use serde_json::Value;

/// An object's API group and kind.
pub fn group_kind(object: &Value) -> (&str, &str) {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let group = flotilla_api::group_of(api_version);
    (group, object["kind"].as_str().unwrap_or_default())
}

/// The items of a list, or none if it is not one.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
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
