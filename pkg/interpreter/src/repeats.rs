//! Pod specs in which a list has two entries with one key, such as an `env` name. An apiserver
//! stores them, and server-side apply refuses them.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{
    json::{items, items_mut},
    pod,
};

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

/// What tells the entries of a Pod spec's list apart. `None` if the list is replaced whole.
pub fn key(list: &str, entry: &Value) -> Option<Value> {
    let fields: &[&str] = match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" => &["name"],
        "resourceClaims" | "claims" | "schedulingGates" => &["name"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "hostAliases" => &["ip"],
        "topologySpreadConstraints" => &["topologyKey", "whenUnsatisfiable"],
        "ports" => {
            let protocol = entry["protocol"].as_str().unwrap_or("TCP");
            return Some(json!({"containerPort": entry["containerPort"], "protocol": protocol}));
        }
        _ => return None,
    };
    Some(fields.iter().map(|field| (*field, entry[field].clone())).collect())
}

pub fn exist_in(object: &Value) -> bool {
    let repeats = |parent: &Value, list: &str| {
        let mut seen = HashSet::new();
        !items(&parent[list]).iter().all(|entry| seen.insert(key(list, entry)))
    };
    let Some(spec) = pod::spec(object) else {
        return false;
    };
    let mut containers = CONTAINER_LISTS.iter().flat_map(|list| items(&spec[list]));
    repeats(spec, "imagePullSecrets")
        || repeats(spec, "hostAliases")
        || containers.any(|container| repeats(container, "env") || repeats(container, "ports"))
}

/// Leaves one entry for each key. Copies and revisions that earlier releases stored have this form.
pub fn collapse(object: &mut Value) {
    let Some(spec) = pod::spec_pointer(object).and_then(|pointer| object.pointer_mut(pointer))
    else {
        return;
    };
    keep_last(spec.get_mut("imagePullSecrets"), &["name"]);
    merge_host_aliases(spec.get_mut("hostAliases"));
    for list in CONTAINER_LISTS {
        for container in items_mut(spec.get_mut(list)) {
            keep_last(container.get_mut("env"), &["name"]);
            keep_last(container.get_mut("ports"), &["containerPort", "protocol"]);
        }
    }
}

pub(crate) fn keep_last(list: Option<&mut Value>, keys: &[&str]) {
    let Some(entries) = list.and_then(Value::as_array_mut) else { return };
    let mut seen = HashSet::new();
    entries.reverse();
    entries
        .retain(|entry| seen.insert(keys.iter().map(|key| entry[key].clone()).collect::<Vec<_>>()));
    entries.reverse();
}

/// Two aliases for one address both take effect, so their names are joined rather than dropped.
fn merge_host_aliases(list: Option<&mut Value>) {
    let Some(aliases) = list.and_then(Value::as_array_mut) else { return };
    for mut alias in std::mem::take(aliases) {
        let earlier = aliases.iter_mut().find(|earlier| earlier["ip"] == alias["ip"]);
        match (earlier.map(|earlier| earlier.get_mut("hostnames")), alias.get_mut("hostnames")) {
            (Some(Some(Value::Array(names))), Some(Value::Array(more))) => names.append(more),
            _ => aliases.push(alias),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_two_entries_with_one_key() {
        let port =
            |name, protocol| json!({"name": name, "containerPort": 53, "protocol": protocol});
        let alias = |names: &[&str]| json!({"ip": "1", "hostnames": names});
        let ports = |entries: &[Value]| json!({"containers": [{"ports": entries}]});
        let aliases = |entries: &[Value]| json!({"hostAliases": entries});
        let cases = [
            (json!({"containers": [{"env": [{"name": "A"}, {"name": "B"}]}]}), None),
            (ports(&[port("a", "TCP"), port("b", "UDP")]), None),
            (ports(&[port("a", "TCP"), port("b", "TCP")]), Some(ports(&[port("b", "TCP")]))),
            (aliases(&[alias(&["x"]), alias(&["y"])]), Some(aliases(&[alias(&["x", "y"])]))),
        ];
        for (spec, collapsed) in cases {
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec});
            assert_eq!(exist_in(&pod), collapsed.is_some(), "{spec}");
            collapse(&mut pod);
            assert_eq!(pod["spec"], collapsed.unwrap_or(spec));
        }
    }
}
