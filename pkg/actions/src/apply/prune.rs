//! Removing what a manifest had when it was last applied, and has no longer.

use flotilla_interpreter::json::{fields, items};
use serde_json::Value;

use super::{CLIENT_SIDE_MANAGER, SERVER_SIDE_MANAGER};

/// Parts of `managedFields`, for one place in an object.
struct Owners<'a> {
    /// What earlier applies set.
    earlier: &'a Value,
    /// What the new manifest sets.
    wanted: &'a Value,
    others: Vec<&'a Value>,
}

impl<'a> Owners<'a> {
    fn within(&self, key: &str) -> Self {
        let others = self.others.iter().filter_map(|other| other.get(key)).collect();
        Self { earlier: &self.earlier[key], wanted: &self.wanted[key], others }
    }
}

/// `merged` is the result of a server-side apply, whose `managedFields` also name the keys of its lists.
pub fn dropped_fields(merged: &mut Value, last_applied: &Value) {
    let entries = merged["metadata"]["managedFields"].clone();
    let mut owners = Owners { earlier: &Value::Null, wanted: &Value::Null, others: Vec::new() };
    for entry in items(&entries) {
        match (entry["manager"].as_str(), entry["operation"].as_str()) {
            (Some(CLIENT_SIDE_MANAGER), _) => owners.earlier = &entry["fieldsV1"],
            (Some(SERVER_SIDE_MANAGER), Some("Apply")) => owners.wanted = &entry["fieldsV1"],
            _ => owners.others.push(&entry["fieldsV1"]),
        }
    }
    prune(merged, last_applied, &owners);
}

fn prune(value: &mut Value, last: &Value, owners: &Owners) {
    for (key, _) in fields(owners.earlier) {
        let inner = owners.within(key);
        match (key.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(map)) if !last[name].is_null() => {
                if inner.wanted.is_null() && inner.others.is_empty() {
                    map.remove(name);
                } else if let Some(field) = map.get_mut(name) {
                    prune(field, &last[name], &inner);
                }
            }
            (Some((kind @ ("k" | "v"), id)), Value::Array(list)) => {
                let Ok::<Value, _>(id) = id.parse() else { continue };
                // A manifest may leave out a part of the key that has a default, such as a port's protocol.
                let is_it = |item: &Value| match kind {
                    "k" => {
                        fields(&id).all(|(part, own)| item[part].is_null() || item[part] == *own)
                    }
                    _ => *item == id,
                };
                let earlier = items(last).iter().find(|item| is_it(item));
                let Some((earlier, index)) = earlier.zip(list.iter().position(is_it)) else {
                    continue;
                };
                match inner.wanted.is_null() {
                    true => drop(list.remove(index)),
                    false => prune(&mut list[index], earlier, &inner),
                }
            }
            _ => {}
        }
    }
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
            "f:defaulted": {}, "f:dropped": {}, "f:shared": {}, "f:labels": {"f:old": {}},
            "f:ports": {&port_80: {"f:name": {}, "f:port": {}}, &port_81: {"f:port": {}}},
        });
        let entries = [
            entry(CLIENT_SIDE_MANAGER, "Update", earlier),
            entry(SERVER_SIDE_MANAGER, "Apply", json!({"f:ports": {&port_80: {"f:port": {}}}})),
            entry("other", "Update", json!({"f:shared": {}, "f:labels": {"f:theirs": {}}})),
        ];
        let port = |number| json!({"port": number, "protocol": "TCP"});
        let mut merged = json!({"metadata": {"managedFields": entries}, "spec": {
            "defaulted": 1, "dropped": 1, "shared": 1, "labels": {"old": "a", "theirs": "b"},
            "ports": [{"port": 80, "protocol": "TCP", "name": "http"}, port(81), port(82)],
        }});
        let last = json!({"spec": {
            "dropped": 1, "shared": 1, "labels": {"old": "a"},
            "ports": [{"port": 80, "name": "http"}, {"port": 81}],
        }});
        dropped_fields(&mut merged, &last);
        assert_eq!(
            merged["spec"],
            json!({"defaulted": 1, "shared": 1, "labels": {"theirs": "b"}, "ports": [port(80), port(82)]})
        );
    }
}
