//! The overriders of commands, arguments, labels, annotations and embedded documents.

use flotilla_api::{
    overrides::{FieldOverrider, MapOverrider, Operator, WordsOverrider},
    size::MAX_REQUEST_BYTES,
};
use serde_json::{Map, Value, json};

use super::patch;

pub fn containers<'a>(
    manifest: &'a mut Value,
    pointer: Option<&str>,
) -> impl Iterator<Item = &'a mut Map<String, Value>> + use<'a> {
    let list = pointer.and_then(|pointer| manifest.pointer_mut(pointer)?.as_array_mut());
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}

pub fn edit_words(manifest: &mut Value, list: Option<&str>, field: &str, edit: &WordsOverrider) {
    let name = json!(edit.container_name);
    for container in containers(manifest, list).filter(|entry| entry.get("name") == Some(&name)) {
        let mut words = match container.remove(field) {
            Some(Value::Array(words)) => words,
            _ => Vec::new(),
        };
        match edit.operator {
            Operator::Remove => {
                words.retain(|word| !edit.value.iter().any(|removed| word == removed))
            }
            _ => words.extend(edit.value.iter().map(|word| json!(word))),
        }
        if !words.is_empty() {
            container.insert(field.into(), words.into());
        }
    }
}

pub fn edit_map(manifest: &mut Value, field: &str, edit: &MapOverrider) {
    let Some(Value::Object(metadata)) = manifest.get_mut("metadata") else { return };
    let mut map = match metadata.remove(field) {
        Some(Value::Object(map)) => map,
        _ => Map::new(),
    };
    for (key, value) in &edit.value {
        match edit.operator {
            Operator::Remove => map.remove(key),
            Operator::Replace if !map.contains_key(key) => None,
            _ => map.insert(key.clone(), json!(value)),
        };
    }
    if !map.is_empty() {
        metadata.insert(field.into(), map.into());
    }
}

pub fn edit_document(manifest: &mut Value, edit: &FieldOverrider) -> Result<(), String> {
    let path = &edit.field_path;
    let Value::String(text) = patch::find(manifest, path)? else {
        return Err(format!("{path} is not a string"));
    };
    let is_json = edit.yaml.is_empty();
    // A parser's own message would quote the text.
    let mut document: Value = match is_json {
        true => serde_json::from_str(text).map_err(|error| error.line() as u64),
        false => serde_saphyr::from_str_with_options(text, yaml_options())
            .map_err(|error| error.location().map_or(1, |at| at.line())),
    }
    .map_err(|line| {
        let format = if is_json { "JSON" } else { "one YAML document" };
        format!("{path} does not hold {format}: see its line {line}")
    })?;
    for change in edit.json.iter().chain(&edit.yaml) {
        patch::apply(&mut document, &change.sub_path, change.operator, change.value.as_ref())
            .map_err(|cause| format!("in {path}, {cause}"))?;
    }
    *text = match is_json {
        true => document.to_string(),
        false => serde_saphyr::to_string(&document)
            .map_err(|_| format!("{path} cannot be written back as YAML"))?,
    };
    Ok(())
}

/// Words such as `on` and `no` stay words.
fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        strict_booleans: true,
        legacy_octal_numbers: true,
        // Aliases must not expand it beyond what a member takes.
        budget: serde_saphyr::budget! { max_total_scalar_bytes: MAX_REQUEST_BYTES },
    }
}
