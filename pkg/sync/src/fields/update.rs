//! Doing the work of server-side apply for a workload whose Pod spec [`repeats`] an entry.
//!
//! An apiserver cannot say who owns such entries, so the fields that we sent are listed in an
//! annotation. A copy that has it is written by update from then on.

#[cfg(test)]
mod tests;

use flotilla_api::keys::annotation::{SENT_FIELDS, TEMPLATE_GENERATION, TEMPLATE_UID};
use flotilla_interpreter::{
    json::{self, annotation},
    pod, repeats,
};
use serde_json::{Map, Value, json};

use super::{SET, covers, entries, is_blank, is_ours, items, keyed, unite};

/// Whether an object is written by update, rather than by apply.
pub fn is_used_for(object: &Value) -> bool {
    annotation(object, SENT_FIELDS).is_some() && pod::spec_pointer(object).is_some()
}

/// Adds the sent-fields annotation to `merged`, if it cannot be applied over `live`. `was_applied`
/// says that an apply of ours wrote `live`.
pub fn prepare(merged: &mut Value, live: &Value, was_applied: bool) {
    if !is_used_for(live) {
        if !repeats::exist_in(merged) {
            return;
        }
        let mut collapsed = merged.clone();
        repeats::collapse(&mut collapsed);
        if was_applied && must_stay_collapsed(&collapsed, live) {
            *merged = collapsed;
            return;
        }
    }
    let sent = field_set("", merged).to_string();
    json::insert(merged, "/metadata/annotations", SENT_FIELDS, sent);
}

/// Earlier releases sent one entry for each key. Adding the others would replace the Pods, so that
/// waits for the template's next edit. The Pod spec of a Job or a Pod cannot change at all.
fn must_stay_collapsed(collapsed: &Value, live: &Value) -> bool {
    let is_unedited = [TEMPLATE_UID, TEMPLATE_GENERATION]
        .iter()
        .all(|key| annotation(live, key) == annotation(collapsed, key));
    let is_immutable = collapsed["kind"] == "Job" || collapsed["kind"] == "Pod";
    let specs = pod::spec_pointer(collapsed)
        .and_then(|pointer| live.pointer(pointer).zip(collapsed.pointer(pointer)));
    (is_unedited || is_immutable) && specs.is_some_and(|(live, collapsed)| has("", live, collapsed))
}

fn field_set(name: &str, value: &Value) -> Value {
    let mut set = json!({});
    for (field, inner) in json::fields(value) {
        set[format!("f:{field}")] = field_set(field, inner);
    }
    for entry in items(value) {
        let Some(key) = repeats::key(name, entry) else { break };
        let fields = if is_plain_list(name) { json!({}) } else { field_set("", entry) };
        unite(&mut set, json!({format!("k:{key}"): fields}));
    }
    set
}

/// The lists that may repeat a key. Each of their entries is replaced whole.
fn is_plain_list(name: &str) -> bool {
    ["env", "ports", "imagePullSecrets", "hostAliases"].contains(&name)
}

/// Whether `live` has every value of `merged`, with the entries of each list in their order.
pub fn is_intact(merged: &Value, live: &Value) -> bool {
    ["metadata", "spec"].iter().all(|part| has(part, &live[part], &merged[part]))
}

fn has(name: &str, live: &Value, wanted: &Value) -> bool {
    match (wanted, keys(name, wanted)) {
        _ if is_blank(wanted) => true,
        (Value::Object(fields), _) => {
            fields.iter().all(|(field, wanted)| has(field, &live[field], wanted))
        }
        (Value::Array(wanted), Some(keys)) => {
            let is_ours = |entry: &&Value| keys.iter().any(|key| has_key(name, entry, key));
            let ours = Vec::from_iter(items(live).iter().filter(is_ours));
            ours.len() == wanted.len()
                && ours.iter().zip(wanted).all(|(live, wanted)| has("", live, wanted))
        }
        _ => covers(live, wanted),
    }
}

/// The key of each entry, if `value` is a keyed list.
fn keys(name: &str, value: &Value) -> Option<Vec<Value>> {
    repeats::key(name, &Value::Null)?;
    value.as_array()?.iter().map(|entry| repeats::key(name, entry)).collect()
}

fn has_key(name: &str, entry: &Value, key: &Value) -> bool {
    repeats::key(name, entry).as_ref() == Some(key)
}

/// `live` as an apply of `merged` would leave it.
pub fn applied(merged: &Value, live: &Value) -> Value {
    let listed = annotation(live, SENT_FIELDS);
    let mut sent = listed.and_then(|json| serde_json::from_str(json).ok()).unwrap_or(json!({}));
    for entry in entries(live).iter().filter(|entry| is_ours(entry)) {
        unite(&mut sent, entry[SET].clone());
    }
    let mut result = live.clone();
    overlay("", &mut result, merged, &sent);
    result
}

/// `sent` is the set of fields that we set in `live` before.
fn overlay(name: &str, live: &mut Value, wanted: &Value, sent: &Value) {
    let is_atomic = ["nodeSelector", "labelSelector"].contains(&name) || name.ends_with("Ref");
    match (live, wanted, keys(name, wanted)) {
        (Value::Object(live), Value::Object(wanted), _) if !is_atomic => {
            overlay_map(live, wanted, sent);
        }
        (Value::Array(live), Value::Array(wanted), Some(keys)) => {
            overlay_list(name, live, wanted, &keys, sent);
        }
        (live, ..) => live.clone_from(wanted),
    }
}

fn overlay_map(live: &mut Map<String, Value>, wanted: &Map<String, Value>, sent: &Value) {
    live.retain(|field, value| {
        let Some(sent) = sent.get(format!("f:{field}")).filter(|_| !wanted.contains_key(field))
        else {
            return true;
        };
        // Others may have entries of their own in these.
        let nothing = match keys(field, value) {
            Some(_) => json!([]),
            None if value.is_object() && (field == "labels" || field == "annotations") => json!({}),
            None => return false,
        };
        overlay(field, value, &nothing, sent);
        *value != nothing
    });
    for (field, wanted) in wanted {
        let live = live.entry(field).or_insert(Value::Null);
        overlay(field, live, wanted, &sent[format!("f:{field}")]);
    }
}

/// Others' entries keep their places, since a change of order would replace the Pods.
fn overlay_list(name: &str, live: &mut Vec<Value>, wanted: &[Value], keys: &[Value], sent: &Value) {
    let sent = Vec::from_iter(sent.as_object().into_iter().flat_map(keyed));
    let sent_of = |entry: &Value| {
        sent.iter().find(|(_, key, _)| has_key(name, entry, key)).map(|(_, _, fields)| *fields)
    };
    let old = std::mem::take(live);
    let mut ours = wanted.iter().zip(keys).map(|(wanted, key)| {
        let same = old.iter().find(|entry| !is_plain_list(name) && has_key(name, entry, key));
        let mut entry = same.cloned().unwrap_or_default();
        overlay("", &mut entry, wanted, sent_of(wanted).unwrap_or(&Value::Null));
        entry
    });
    for entry in &old {
        // A port whose number was edited still has our name for it.
        let is_stray = name == "ports"
            && entry["name"].is_string()
            && wanted.iter().any(|port| port["name"] == entry["name"]);
        if keys.iter().any(|key| has_key(name, entry, key)) {
            live.extend(ours.next());
        } else if sent_of(entry).is_none() && !is_stray {
            live.push(entry.clone());
        }
    }
    live.extend(ours);
}
