//! Reading manifests from text, as kubectl does.

#[cfg(test)]
mod tests;

use std::{panic::resume_unwind, thread};

use flotilla_api::size::MAX_DEPTH;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, Spanned, budget::BudgetBreach};

use crate::{Error::Invalid, Result, require};

/// The size limit of one file, both before and after its aliases are expanded.
pub const MAX_MIB: usize = 32;
/// The limit on keys and values in one YAML file, with its aliases expanded.
const MAX_NODES: usize = 2_000_000;
const YAML_STACK_BYTES: usize = 16 << 20;

/// One object from a manifest file.
#[derive(Clone, Debug)]
pub struct Document {
    /// The file and the line where it begins.
    pub origin: String,
    pub value: Value,
}

/// An object's apiVersion and kind, each empty if it is missing.
pub fn type_of(object: &Value) -> (&str, &str) {
    (object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default())
}

/// Every object in a file, with Lists taken apart.
pub fn objects(file: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    let mut objects = Vec::new();
    parse(file, bytes)?.into_iter().try_for_each(|document| take_apart(document, &mut objects))?;
    Ok(objects)
}

/// The documents of a file, whatever they hold.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    let text =
        decode(bytes).map_err(|line| Invalid(format!("{file}:{line}: this is not UTF-8 text")))?;
    let text = text.trim_start_matches('\u{feff}');
    // JSON documents may follow each other with no separator, which YAML does not allow.
    let parsed = match text.trim_start().starts_with('{') {
        true => from_json(text).or_else(|error| from_yaml(text).map_err(|_| error)),
        false => from_yaml(text),
    };
    let mut documents = parsed.map_err(|(line, why)| Invalid(format!("{file}:{line}: {why}")))?;
    documents.retain(|(_, value)| !value.is_null());
    let locate = |(line, value)| Document { origin: format!("{file}:{line}"), value };
    Ok(documents.into_iter().map(locate).collect())
}

/// The line of the first bad character, on failure.
fn decode(bytes: &[u8]) -> Result<String, u64> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let text = String::from_utf8(bytes.into());
            return text.map_err(|error| line_at(bytes, error.utf8_error().valid_up_to()));
        }
    };
    String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).or(Err(1))
}

fn line_at(bytes: &[u8], offset: usize) -> u64 {
    bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() as u64 + 1
}

/// Each document or the first error, with its line.
type Parsed = Result<Vec<(u64, Value)>, (u64, String)>;

fn from_json(text: &str) -> Parsed {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            Some(Ok(value)) => documents.push((line, value)),
            Some(Err(error)) => return Err((error.line() as u64, error.to_string())),
            None => return Ok(documents),
        }
    }
}

/// Parses on a stack of a known size, since the parser takes tens of KiB for each level.
fn from_yaml(text: &str) -> Parsed {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(YAML_STACK_BYTES);
        let parser = builder.spawn_scoped(scope, || parse_yaml(text));
        let outcome = parser.map_err(|error| (1, error.to_string()))?.join();
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn parse_yaml(text: &str) -> Parsed {
    let options = serde_saphyr::options! {
        // kubectl reads YAML 1.1, in which a mode such as 0644 is octal.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // Never quote the lines around an error: they may belong to a Secret.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            // An object may be an item of a List.
            max_depth: MAX_DEPTH + 2,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_MIB << 20,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents = serde_saphyr::from_multiple_with_options::<Spanned<Value>>(text, options)
        .map_err(|error| (error.location().map_or(1, |at| at.line()), describe(&error)))?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}

/// The parser's messages about limits name its own types, which mean nothing to a user.
fn describe(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => describe(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("this is nested more than {MAX_DEPTH} levels deep")
        }
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
            format!("with its aliases expanded, the file is over the limit of {MAX_MIB} MiB")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            format!("with its aliases expanded, the file has over {MAX_NODES} keys and values")
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "the file has too many anchors, or its aliases repeat too much".into()
        }
        other => other.to_string(),
    }
}

fn take_apart(Document { origin, mut value }: Document, objects: &mut Vec<Document>) -> Result<()> {
    require(value.is_object(), || format!("{origin}: this is not a Kubernetes object"))?;
    let kind = value["kind"].as_str().map(String::from);
    let api_version = value["apiVersion"].clone();
    if let Some(item_kind) = kind.as_deref().and_then(|kind| kind.strip_suffix("List"))
        && let Some(items @ (Value::Array(_) | Value::Null)) = value.get_mut("items")
    {
        let items = items.as_array_mut().map(std::mem::take).unwrap_or_default();
        for (index, mut value) in items.into_iter().enumerate() {
            // The items of a typed list, such as a PodList, need not say what they are.
            if let Some(item) = value.as_object_mut().filter(|_| !item_kind.is_empty()) {
                item.entry("kind").or_insert(item_kind.into());
                item.entry("apiVersion").or_insert(api_version.clone());
            }
            let origin = format!("{origin}, item {}", index + 1);
            take_apart(Document { origin, value }, objects)?;
        }
        return Ok(());
    }
    for field in ["/apiVersion", "/kind", "/metadata/name"] {
        let text = value.pointer(field).and_then(Value::as_str);
        require(text.is_some_and(|text| !text.is_empty()), || {
            format!("{origin}: the object needs {} as a string", field[1..].replace('/', "."))
        })?;
    }
    objects.push(Document { origin, value });
    Ok(())
}
