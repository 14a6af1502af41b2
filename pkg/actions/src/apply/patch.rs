//! The three-way patch from the last manifest, the new one and the stored object.
//!
//! It is a strategic merge patch. A custom resource's schema has no merge keys, so for that it is a plain one.

use flotilla_interpreter::json::{fields, items, text};
use serde_json::{Map, Value, json};

/// One place in an OpenAPI document.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    document: &'a Value,
    own: &'a Value,
}

impl<'a> Schema<'a> {
    pub fn of_kind(document: &'a Value, kind: &str) -> Self {
        let is_it = |schema: &&Value| {
            items(&schema["x-kubernetes-group-version-kind"]).iter().any(|own| own["kind"] == kind)
        };
        let own = fields(&document["components"]["schemas"]).map(|(_, schema)| schema).find(is_it);
        Self { document, own: own.unwrap_or(&Value::Null) }
    }

    fn definition(self) -> &'a Value {
        let reference = self.own["$ref"].as_str().or(self.own["allOf"][0]["$ref"].as_str());
        reference.and_then(|own| self.document.pointer(own.strip_prefix('#')?)).unwrap_or(self.own)
    }

    fn field(self, name: &str) -> Self {
        let map = self.definition();
        Self { own: map["properties"].get(name).unwrap_or(&map["additionalProperties"]), ..self }
    }

    fn item(self) -> Self {
        Self { own: &self.own["items"], ..self }
    }

    fn has_strategy(self, name: &str) -> bool {
        text(&self.own["x-kubernetes-patch-strategy"]).split(',').any(|own| own == name)
    }
}

/// The same place in each of the three. Null is absent.
#[derive(Clone, Copy)]
pub struct Versions<'a> {
    pub last: &'a Value,
    pub wanted: &'a Value,
    pub live: &'a Value,
}

impl<'a> Versions<'a> {
    fn map(self, find: impl Fn(&'a Value) -> &'a Value) -> Self {
        Self { last: find(self.last), wanted: find(self.wanted), live: find(self.live) }
    }
}

/// Sets what the new manifest has, removes what only the last one had, and leaves the rest.
pub fn between(versions: Versions, schema: Schema) -> Map<String, Value> {
    let mut patch = Map::new();
    for (name, _) in fields(versions.last).chain(fields(versions.wanted)) {
        if versions.wanted[name].is_null() && !versions.live[name].is_null() {
            patch.insert(name.clone(), Value::Null);
        }
    }
    for (name, wanted) in fields(versions.wanted).filter(|(_, wanted)| !wanted.is_null()) {
        let (inner, field) = (versions.map(|parent| &parent[name]), schema.field(name));
        match (wanted, inner.live) {
            _ if wanted == inner.live => {}
            (Value::Object(_), Value::Object(_)) if !field.has_strategy("replace") => {
                patch.extend(changes(inner, field, field).map(|own| (name.clone(), own.into())));
            }
            (Value::Array(_), Value::Array(_)) if field.has_strategy("merge") => {
                merge_list(&mut patch, name, inner, field);
            }
            _ => drop(patch.insert(name.clone(), wanted.clone())),
        }
    }
    patch
}

/// `None` if there are none. `field` is the map itself, or the list that it is in.
fn changes(versions: Versions, schema: Schema, field: Schema) -> Option<Map<String, Value>> {
    let mut patch = Some(between(versions, schema)).filter(|patch| !patch.is_empty())?;
    if field.has_strategy("retainKeys") {
        // Its fields exclude each other, so one that was filled in by default must go too.
        let kept = fields(versions.wanted).filter(|(_, value)| !value.is_null());
        patch.insert("$retainKeys".into(), kept.map(|(name, _)| json!(name)).collect());
    }
    Some(patch)
}

fn merge_list(patch: &mut Map<String, Value>, name: &str, versions: Versions, field: Schema) {
    let key = field.own["x-kubernetes-patch-merge-key"].as_str();
    // An item's name in a patch: its key, or the whole of a plain value.
    let id = |item: &Value| key.map_or(item.clone(), |key| json!({key: item[key]}));
    let [last, wanted, live] = [versions.last, versions.wanted, versions.live]
        .map(|list| Vec::from_iter(items(list).iter().map(id)));
    let repeats =
        |ids: &[Value]| ids.iter().enumerate().any(|(index, own)| ids[..index].contains(own));
    if key.is_some() && (repeats(&wanted) || repeats(&live)) {
        // A patch cannot tell apart two items with one key, such as a port for both TCP and UDP.
        if versions.last != versions.wanted || wanted != live {
            let all = items(versions.wanted).iter().cloned().chain([json!({"$patch": "replace"})]);
            patch.insert(name.into(), all.collect());
        }
        return;
    }
    let mut edits = Vec::new();
    for (item, own) in items(versions.wanted).iter().zip(&wanted) {
        let same = versions
            .map(|list| items(list).iter().find(|other| id(other) == *own).unwrap_or(&Value::Null));
        if same.live.is_null() {
            edits.push(item.clone());
        } else if let Some((key, mut edit)) = key.zip(changes(same, field.item(), field)) {
            edit.insert(key.into(), item[key].clone());
            edits.push(edit.into());
        }
    }
    let dropped =
        Vec::from_iter(last.into_iter().filter(|own| !wanted.contains(own) && live.contains(own)));
    let is_in_order = live.iter().filter(|own| wanted.contains(own)).eq(&wanted);
    let has_changed = !is_in_order || !edits.is_empty() || !dropped.is_empty();
    if has_changed && !wanted.is_empty() {
        patch.insert(format!("$setElementOrder/{name}"), wanted.into());
    }
    match key {
        Some(key) => {
            edits.extend(dropped.iter().map(|own| json!({key: own[key], "$patch": "delete"})))
        }
        None if dropped.is_empty() => {}
        None => drop(patch.insert(format!("$deleteFromPrimitiveList/{name}"), dropped.into())),
    }
    patch.extend((!edits.is_empty()).then(|| (name.into(), edits.into())));
}
