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
    let Value::Object(fields) = new else { return (old != new).then(|| new.clone()) };
    let removed =
        old.as_object().into_iter().flatten().filter(|(key, _)| !fields.contains_key(*key));
    let changed =
        fields.iter().filter_map(|(key, new)| Some((key.clone(), merge_patch(&old[key], new)?)));
    let patch: serde_json::Map<_, _> =
        removed.map(|(key, _)| (key.clone(), Value::Null)).chain(changed).collect();
    (!patch.is_empty()).then(|| patch.into())
}
