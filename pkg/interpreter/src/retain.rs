//! Keeping what others wrote in a member, where server-side apply would not by itself: fields that
//! the manifest has too, and lists that an apply replaces whole.

pub mod ca_bundles;

use std::collections::HashSet;

use flotilla_api::{
    keys::{annotation, label},
    names,
};
use serde_json::Value;

use crate::json::{self, group_kind, insert, items, set, set_annotation};

/// The member's count, if it is not the hub's to set.
pub fn members_replicas(
    desired: &Value,
    observed: &Value,
    pointer: &str,
    is_autoscaled: bool,
) -> Option<i64> {
    let is_asked = desired["metadata"]["labels"][label::RETAIN_REPLICAS] == "true";
    let (wanted, running) =
        (desired.pointer(pointer)?.as_i64()?, observed.pointer(pointer)?.as_i64()?);
    // An autoscaler ignores a workload at zero, so the hub must scale up what it scaled to zero. A
    // zero that the hub did not ask for is the autoscaler's own, as with KEDA.
    let is_stopped =
        running == 0 && json::annotation(observed, annotation::SCALED_TO_ZERO) == Some("true");
    let may_run = wanted != 0 || json::annotation(desired, annotation::IDLE) == Some("true");
    (is_asked || (is_autoscaled && may_run && !is_stopped)).then_some(running)
}

pub fn replicas(desired: &mut Value, observed: &Value, pointer: &str, is_autoscaled: bool) {
    let kept = members_replicas(desired, observed, pointer, is_autoscaled);
    match (desired.pointer_mut(pointer), kept) {
        (Some(wanted), Some(running)) => *wanted = running.into(),
        (Some(wanted), None) if *wanted == 0 => {
            set_annotation(desired, annotation::SCALED_TO_ZERO, "true")
        }
        _ => {}
    }
}

/// A StatefulSet that the member already has keeps its ordinals, unless the user set others. With
/// those that the hub chose, its Pods would be replaced by others with empty claims.
pub fn ordinals(desired: &mut Value, observed: &Value) {
    if json::annotation(desired, annotation::ALLOCATED_ORDINALS).is_some() && !observed.is_null() {
        match &observed["spec"]["ordinals"] {
            Value::Null => json::remove(desired, "/spec", &["ordinals"]),
            own => insert(desired, "/spec", "ordinals", own.clone()),
        }
    }
}

/// Adds the pull Secrets that the member gave a ServiceAccount. An annotation lists the ones that
/// the hub sent, so that removing one from the template removes it from the member.
pub fn pull_secrets(desired: &mut Value, observed: &Value) {
    const LIST: &str = "imagePullSecrets";
    if group_kind(desired) != ("", "ServiceAccount") {
        return;
    }
    let mut entries = items(&desired[LIST]).to_vec();
    let sent_before = json::annotation(observed, annotation::SENT_ENTRIES);
    if entries.is_empty() && sent_before.is_none() {
        return;
    }
    let name = |entry: &Value| entry["name"].as_str().unwrap_or_default().to_owned();
    let sent: Vec<_> = entries.iter().map(name).collect();
    let is_ours = |secret: String| {
        sent.contains(&secret)
            || sent_before.is_some_and(|old| old.split(',').any(|old| old == secret))
    };
    entries.extend(items(&observed[LIST]).iter().filter(|entry| !is_ours(name(entry))).cloned());
    insert(desired, "", LIST, entries);
    set_annotation(desired, annotation::SENT_ENTRIES, &sent.join(","));
}

/// Sets each leaf of `fields`, under `path`.
pub fn set_all(object: &mut Value, path: &[&str], fields: &Value) {
    for (name, value) in json::fields(fields) {
        let path = [path, &[name.as_str()]].concat();
        match value.is_object() {
            true => set_all(object, &path, value),
            false => set(object, &path, value.clone()),
        }
    }
}

/// For each list under the spec's `fields`, copies in the item fields that only the member has. An
/// annotation lists the fields that the hub sent, so that removing one from the template works.
pub fn fill_lists(desired: &mut Value, observed: &Value, fields: &[&str]) {
    let earlier = json::annotation(observed, annotation::SENT_ENTRIES);
    let (sent_before, mut sent) =
        (HashSet::from_iter(earlier.unwrap_or_default().split(',')), Vec::new());
    for field in fields {
        if let Some(ours) = desired.get_mut("spec").and_then(|spec| spec.get_mut(field)) {
            list_hashes(ours, field, false, &mut sent);
            fill(ours, &observed["spec"][field], field, false, &sent_before);
        }
    }
    if !fields.is_empty() && (!sent.is_empty() || earlier.is_some()) {
        set_annotation(desired, annotation::SENT_ENTRIES, &sent.join(","));
    }
}

/// A short name for the field at a path.
fn path_hash(path: &str) -> String {
    format!("{:x}", names::fnv1a(path))
}

/// The hash of each field that is inside a list.
fn list_hashes(value: &Value, path: &str, is_in_list: bool, hashes: &mut Vec<String>) {
    for (key, inner) in json::fields(value) {
        let path = format!("{path}/{key}");
        hashes.extend(is_in_list.then(|| path_hash(&path)));
        list_hashes(inner, &path, is_in_list, hashes);
    }
    for (index, item) in items(value).iter().enumerate() {
        list_hashes(item, &format!("{path}/{index}"), true, hashes);
    }
}

/// `path` is where `observed` is.
fn fill(desired: &mut Value, observed: &Value, path: &str, is_in_list: bool, sent: &HashSet<&str>) {
    match (desired, observed) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                let path = format!("{path}/{key}");
                match ours.get_mut(key) {
                    Some(own) => fill(own, value, &path, is_in_list, sent),
                    None if is_in_list && !sent.contains(&*path_hash(&path)) => {
                        ours.insert(key.clone(), value.clone());
                    }
                    None => {}
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            let is_single = ours.len() == 1 && theirs.len() == 1;
            for own in ours {
                // An edited item is matched by its name, or by being the only one.
                let is_namesake = |item: &Value| {
                    is_single || (own["name"].is_string() && own["name"] == item["name"])
                };
                let unedited = theirs.iter().position(|item| contains(item, own));
                if let Some(index) = unedited.or_else(|| theirs.iter().position(is_namesake)) {
                    fill(own, &theirs[index], &format!("{path}/{index}"), true, sent);
                }
            }
        }
        _ => {}
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&whole[key], value)),
        Value::Array(parts) => {
            items(whole).len() == parts.len()
                && items(whole).iter().zip(parts).all(|(a, b)| contains(a, b))
        }
        scalar => scalar == whole,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_users_own_ordinals_replace_those_of_a_running_stateful_set() {
        let from = |start: Option<i32>| json!({"spec": {"ordinals": start.map(|start| json!({"start": start}))}});
        for (is_allocated, observed, expected) in [
            (true, Value::Null, Some(1000)),
            (true, from(None), None),
            (true, from(Some(5)), Some(5)),
            (false, from(Some(5)), Some(1000)),
        ] {
            let mut desired = from(Some(1000));
            if is_allocated {
                desired["metadata"] =
                    json!({"annotations": {annotation::ALLOCATED_ORDINALS: "true"}});
            }
            ordinals(&mut desired, &observed);
            assert_eq!(desired["spec"]["ordinals"]["start"].as_i64(), expected, "{observed}");
        }
    }
}
