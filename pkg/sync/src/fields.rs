//! Reading and editing the record of who owns which field (`metadata.managedFields`).
//!
//! A field set mirrors the object: `f:NAME` is a field, `k:{KEY}` an entry of a keyed list,
//! `v:VALUE` a member of a set, and `{}` a leaf. Whoever changes a field takes it from its owner,
//! and an apply removes the fields that its manager alone owned and no longer sends.

mod changes;
mod exclusive;
mod ignored;
mod karmada;
mod strays;
#[cfg(test)]
mod tests;
pub mod update;

use flotilla_control::FIELD_MANAGER;
use flotilla_interpreter::json::{self, items};
use serde_json::{Map, Value, json};

pub use self::{changes::changes, ignored::leave_to_member, karmada::is_karmadas};

/// The field manager that gets our fields when we stop managing an object.
const FORMER_MANAGER: &str = "flotilla-released";
const SET: &str = "fieldsV1";

fn entries(object: &Value) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply"
}

/// The set of fields that our applies own. An entry without a time records no apply: it is left
/// from a takeover that did not finish.
pub fn owned(object: &Value) -> Option<&Value> {
    let applied = entries(object).iter().find(|entry| is_ours(entry) && entry["time"].is_string());
    applied.map(|entry| &entry[SET])
}

/// Whether every field of `manifest` is in `owned`, and has the same value in `live`.
pub fn are_intact(manifest: &Value, live: &Value, owned: &Value) -> bool {
    // Identity has no owner.
    json::fields(manifest).all(|(name, wanted)| match name.as_str() {
        "apiVersion" | "kind" => true,
        "metadata" => ["labels", "annotations"].iter().all(|map| {
            is_intact(&wanted[map], &live[name][map], owned["f:metadata"].get(format!("f:{map}")))
        }),
        // Write-only, so it cannot be compared; any change to the Secret then counts as drift.
        "stringData" if manifest["kind"] == "Secret" => false,
        _ => is_intact(wanted, &live[name], owned.get(format!("f:{name}"))),
    })
}

fn is_intact(wanted: &Value, live: &Value, owned: Option<&Value>) -> bool {
    if is_blank(wanted) {
        return true;
    }
    let Some(owned) = owned.and_then(Value::as_object) else { return false };
    match wanted {
        _ if owned.keys().all(|key| key == ".") => covers(live, wanted),
        Value::Object(fields) => fields
            .iter()
            .all(|(name, wanted)| is_intact(wanted, &live[name], owned.get(&format!("f:{name}")))),
        Value::Array(entries) => entries.iter().all(|wanted| match find_entry(owned, wanted) {
            Some((key, owned)) => items(live)
                .iter()
                .any(|live| covers(live, &key) && is_intact(wanted, live, Some(owned))),
            None => owned.contains_key(&format!("v:{wanted}")),
        }),
        scalar => scalar == live,
    }
}

/// Values that an apiserver may not store at all.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

/// Whether `live` is `wanted`, apart from fields that defaulting added.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, wanted)| covers(&live[name], wanted)),
        Value::Array(wanted) => {
            items(live).len() == wanted.len()
                && items(live).iter().zip(wanted).all(|(live, wanted)| covers(live, wanted))
        }
        Value::Null => true,
        scalar => scalar == live,
    }
}

/// The fields of `merged` that are as in `manifest`, and the others.
pub fn split(merged: &Value, manifest: &Value) -> (Value, Value) {
    match merged {
        _ if merged == manifest => (merged.clone(), Value::Null),
        Value::Object(fields) if manifest.is_object() => {
            let (same, other): (Map<_, _>, Map<_, _>) = (fields.iter())
                .map(|(name, value)| {
                    let (same, other) = split(value, &manifest[name]);
                    ((name.clone(), same), (name.clone(), other))
                })
                .unzip();
            (same.into(), other.into())
        }
        _ => (Value::Null, merged.clone()),
    }
}

/// The entry of `live` that stands for `wanted[index]`, counting those before it that are alike.
fn counterpart<'a>(
    wanted: &[Value],
    index: usize,
    live: &'a Value,
    is_alike: impl Fn(&Value) -> bool,
) -> Option<&'a Value> {
    let earlier = wanted.iter().take(index).filter(|entry| is_alike(entry)).count();
    items(live).iter().filter(|entry| is_alike(entry)).nth(earlier)
}

/// The entries of a keyed list's field set: each one's name in the set, its key, and its fields.
fn keyed(set: &Map<String, Value>) -> impl Iterator<Item = (&String, Value, &Value)> {
    set.iter().filter_map(|(name, fields)| {
        Some((name, serde_json::from_str(name.strip_prefix("k:")?).ok()?, fields))
    })
}

fn find_entry<'a>(set: &'a Map<String, Value>, item: &Value) -> Option<(Value, &'a Value)> {
    keyed(set).find(|(_, key, _)| has_key(item, key)).map(|(_, key, fields)| (key, fields))
}

/// A manifest may leave a part of the key, such as a port's protocol, to its default.
fn has_key(item: &Value, key: &Value) -> bool {
    let agrees = |(name, value): (&String, _)| item.get(name).is_none_or(|own| own == value);
    item.is_object() && json::fields(key).all(agrees)
}

/// `managedFields` with our fields moved to another manager, so that the object looks unmanaged.
pub fn released(live: &Value) -> Vec<Value> {
    let mut entries = entries(live).to_vec();
    entries.retain(|entry| entry["manager"] != FORMER_MANAGER);
    for entry in entries.iter_mut().filter(|entry| is_ours(entry)) {
        entry["manager"] = FORMER_MANAGER.into();
    }
    entries
}

/// `managedFields` with the fields that Karmada, kubectl or Helm set moved to us, so that the next
/// apply removes those that the manifest lacks. Controllers keep their fields, and labels and
/// annotations that the manifest does not mention stay with whoever set them.
pub fn taken_over(live: &Value, manifest: &Value) -> Vec<Value> {
    let mut entries = entries(live).to_vec();
    let mut taken = karmada::take(&mut entries, manifest);
    for entry in entries.iter_mut().filter(|entry| is_deployment_tool(entry)) {
        let Some(Value::Object(set)) = entry.get_mut(SET) else { continue };
        let kept = set.remove_entry("f:metadata");
        unite(&mut taken, std::mem::replace(set, kept.into_iter().collect()).into());
        for map in ["labels", "annotations"] {
            let is_mentioned = |key: &str| manifest["metadata"][map].get(key).is_some();
            let pointer = format!("/{SET}/f:metadata/f:{map}");
            if let Some(Value::Object(owned)) = entry.pointer_mut(&pointer) {
                owned.retain(|field, _| !field.strip_prefix("f:").is_some_and(is_mentioned));
            }
        }
    }
    give_us(entries, taken, manifest)
}

/// `managedFields` with each [stray](strays) list entry moved to us, so that the next apply removes
/// it. `None` if there is no such entry.
pub fn with_strays(live: &Value, manifest: &Value) -> Option<Vec<Value>> {
    let mut everyones = json!({});
    entries(live).iter().for_each(|entry| unite(&mut everyones, entry[SET].clone()));
    let paths = strays::find(manifest, live, &everyones);
    (!paths.is_empty()).then(|| with_paths(entries(live).to_vec(), &paths, manifest))
}

/// `managedFields`, or `owners` if given, with each field that the manifest rules out moved to us,
/// so that the next apply removes it.
pub fn with_excluded(
    live: &Value,
    manifest: &Value,
    owners: Option<Vec<Value>>,
) -> Option<Vec<Value>> {
    let paths = exclusive::find(manifest, live);
    if paths.is_empty() {
        return owners;
    }
    Some(with_paths(owners.unwrap_or_else(|| entries(live).to_vec()), &paths, manifest))
}

/// Whether `live` has a field that the manifest rules out.
pub fn has_excluded(live: &Value, manifest: &Value) -> bool {
    !exclusive::find(manifest, live).is_empty()
}

fn with_paths(mut entries: Vec<Value>, paths: &[Vec<String>], manifest: &Value) -> Vec<Value> {
    let mut taken = json!({});
    for path in paths {
        // A default may have no manager.
        let mut fields = json!({});
        for set in entries.iter_mut().filter_map(|entry| entry.get_mut(SET)) {
            unite(&mut fields, cut(set, path).unwrap_or_default());
        }
        unite(&mut taken, path.iter().rfold(fields, |inner, name| json!({name: inner})));
    }
    give_us(entries, taken, manifest)
}

fn is_deployment_tool(entry: &Value) -> bool {
    let manager = json::text(&entry["manager"]);
    let is_tool = manager.starts_with("kubectl")
        || ["helm", "before-first-apply", FORMER_MANAGER].contains(&manager);
    is_tool && entry["subresource"] != "status"
}

fn give_us(mut entries: Vec<Value>, fields: Value, manifest: &Value) -> Vec<Value> {
    match entries.iter_mut().find(|entry| is_ours(entry)) {
        Some(ours) => unite(&mut ours[SET], fields),
        None => entries.push(json!({
            "manager": FIELD_MANAGER,
            "operation": "Apply",
            "apiVersion": manifest["apiVersion"],
            "fieldsType": "FieldsV1",
            SET: fields,
        })),
    }
    entries
}

fn unite(set: &mut Value, more: Value) {
    if let (Value::Object(set), Value::Object(more)) = (set, more) {
        for (name, fields) in more {
            unite(set.entry(name).or_insert_with(|| json!({})), fields);
        }
    }
}

/// Removes the fields at `path`, and each parent that this empties: it would read as an owned leaf.
fn cut(set: &mut Value, path: &[String]) -> Option<Value> {
    let (set, (name, rest)) = (set.as_object_mut()?, path.split_first()?);
    if rest.is_empty() {
        return set.remove(name);
    }
    let fields = cut(set.get_mut(name)?, rest);
    if fields.is_some() && set[name] == json!({}) {
        set.remove(name);
    }
    fields
}
