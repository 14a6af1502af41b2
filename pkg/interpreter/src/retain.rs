//! Keeping what others wrote in a member, where server-side apply would not by itself: fields that
//! the manifest has too, and lists that an apply replaces whole.

use flotilla_api::keys::{annotation, label};
use serde_json::{Value, json};

use crate::json::{group_kind, insert, items};

/// Leaves the replicas to the member, if the template asks for that or an autoscaler there has them.
pub fn keep_replicas(desired: &mut Value, observed: &Value, is_autoscaled: bool) {
    let (wanted, running) = (&desired["spec"]["replicas"], &observed["spec"]["replicas"]);
    // An autoscaler leaves a workload at zero alone, so stopping and starting are the hub's to do.
    let is_theirs = desired["metadata"]["labels"][label::RETAIN_REPLICAS] == "true"
        || (is_autoscaled && *wanted != 0 && *running != 0);
    if is_theirs && wanted.is_number() && running.is_number() {
        insert(desired, "/spec", "replicas", running.clone());
    }
}

/// Adds the pull Secrets that the member gave a ServiceAccount. An annotation tells them from
/// those that were sent earlier, so that removing one from the template works.
pub fn shared_lists(desired: &mut Value, observed: Option<&Value>) {
    const LIST: &str = "imagePullSecrets";
    if group_kind(desired) != ("", "ServiceAccount") {
        return;
    }
    let observed = observed.unwrap_or(&Value::Null);
    let mut entries = items(&desired[LIST]).to_vec();
    let sent_before = observed["metadata"]["annotations"][annotation::SENT_ENTRIES].as_str();
    if entries.is_empty() && sent_before.is_none() {
        return;
    }
    let name = |entry: &Value| entry["name"].as_str().unwrap_or_default().to_owned();
    let sent: Vec<_> = entries.iter().map(name).collect();
    let is_ours = |it: String| {
        sent.contains(&it) || sent_before.is_some_and(|old| old.split(',').any(|old| old == it))
    };
    entries.extend(items(&observed[LIST]).iter().filter(|entry| !is_ours(name(entry))).cloned());
    insert(desired, "", LIST, entries);
    set(desired, &["metadata", "annotations", annotation::SENT_ENTRIES], json!(sent.join(",")));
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

/// Copies into the items of each list the fields that only the member's items have.
pub fn fill_lists(desired: &mut Value, observed: &Value) {
    fill(desired, observed, false);
}

fn fill(desired: &mut Value, observed: &Value, is_in_list: bool) {
    match (desired, observed) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                match ours.get_mut(key) {
                    Some(own) => fill(own, value, is_in_list),
                    None if is_in_list => drop(ours.insert(key.clone(), value.clone())),
                    None => {}
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            let is_single = ours.len() == 1 && theirs.len() == 1;
            for own in ours {
                // An item that was edited is known again by its name, or as the only one.
                let is_namesake = |it: &&Value| {
                    is_single || (own["name"].is_string() && own["name"] == it["name"])
                };
                let unedited = theirs.iter().find(|it| contains(it, own));
                if let Some(counterpart) = unedited.or_else(|| theirs.iter().find(is_namesake)) {
                    fill(own, counterpart, true);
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
