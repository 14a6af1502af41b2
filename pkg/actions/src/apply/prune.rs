//! Removing what a manifest had when it was last applied, and has no longer.

use flotilla_interpreter::json::{fields, items};
use serde_json::Value;

use super::CLIENT_SIDE_MANAGER;

/// What is known of one place in an object.
struct Place<'a> {
    /// The last manifest, and the new one.
    last: &'a Value,
    wanted: &'a Value,
    /// From `managedFields`: what earlier applies set, and what others did.
    applied: &'a Value,
    others: Vec<&'a Value>,
}

impl<'a> Place<'a> {
    fn within(&self, key: &str, find: impl Fn(&'a Value) -> &'a Value) -> Self {
        let others = self.others.iter().filter_map(|other| other.get(key)).collect();
        Self {
            last: find(self.last),
            wanted: find(self.wanted),
            applied: &self.applied[key],
            others,
        }
    }
}

/// `merged` is the result of a server-side apply, whose `managedFields` also name the keys of its lists.
pub fn dropped_fields(merged: &mut Value, last: &Value, wanted: &Value) {
    let entries = merged["metadata"]["managedFields"].clone();
    let mut place = Place { last, wanted, applied: &Value::Null, others: Vec::new() };
    for entry in items(&entries) {
        match entry["manager"].as_str() {
            Some(CLIENT_SIDE_MANAGER) => place.applied = &entry["fieldsV1"],
            _ => place.others.push(&entry["fieldsV1"]),
        }
    }
    prune(merged, &place);
}

fn prune(value: &mut Value, place: &Place) {
    for (key, _) in fields(place.applied) {
        match (key.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(map)) if !place.last[name].is_null() => {
                let inner = place.within(key, |parent| &parent[name]);
                if inner.wanted.is_null() && inner.others.is_empty() {
                    map.remove(name);
                } else if let Some(field) = map.get_mut(name) {
                    prune(field, &inner);
                }
            }
            (Some((kind @ ("k" | "v"), id)), Value::Array(list)) => {
                let Ok::<Value, _>(id) = id.parse() else { continue };
                let is_it = |item: &Value| match kind {
                    "k" => fields(&id).all(|(part, own)| has_part(item, part, own)),
                    _ => *item == id,
                };
                let inner = place.within(key, |list| {
                    items(list).iter().find(|own| is_it(own)).unwrap_or(&Value::Null)
                });
                match list.iter().position(is_it).filter(|_| !inner.last.is_null()) {
                    Some(index) if inner.wanted.is_null() => drop(list.remove(index)),
                    Some(index) => prune(&mut list[index], &inner),
                    None => {}
                }
            }
            _ => {}
        }
    }
}

/// Whether a list's item has this part of a key. A manifest may leave out a port's protocol.
fn has_part(item: &Value, part: &str, value: &Value) -> bool {
    item[part] == *value || (item[part].is_null() && part == "protocol" && value == "TCP")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_last_manifest_had_and_nobody_wants_is_removed() {
        let entry = |manager, operation, set| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": set}});
        let [port_80, port_81] =
            [80, 81].map(|port| format!(r#"k:{{"port":{port},"protocol":"TCP"}}"#));
        let earlier = json!({
            "f:defaulted": {}, "f:empty": {"f:old": {}}, "f:dropped": {}, "f:shared": {}, "f:labels": {"f:old": {}},
            "f:ports": {&port_80: {"f:name": {}, "f:port": {}}, &port_81: {"f:port": {}}},
        });
        let entries = [
            entry(CLIENT_SIDE_MANAGER, "Update", earlier),
            entry("kubectl", "Apply", json!({"f:ports": {&port_80: {"f:port": {}}}})),
            entry("other", "Update", json!({"f:shared": {}, "f:labels": {"f:theirs": {}}})),
        ];
        let port = |number| json!({"port": number, "protocol": "TCP"});
        let mut merged = json!({"metadata": {"managedFields": entries}, "spec": {
            "defaulted": 1, "empty": {"old": 1}, "dropped": 1, "shared": 1, "labels": {"old": "a", "theirs": "b"},
            "ports": [{"port": 80, "protocol": "TCP", "name": "http"}, port(81), port(82)],
        }});
        let last = json!({"spec": {
            "empty": {"old": 1}, "dropped": 1, "shared": 1, "labels": {"old": "a"},
            "ports": [{"port": 80, "name": "http"}, {"port": 81}],
        }});
        dropped_fields(
            &mut merged,
            &last,
            &json!({"spec": {"empty": {}, "ports": [{"port": 80}]}}),
        );
        assert_eq!(
            merged["spec"],
            json!({"defaulted": 1, "empty": {}, "shared": 1, "labels": {"theirs": "b"}, "ports": [port(80), port(82)]})
        );
    }
}
