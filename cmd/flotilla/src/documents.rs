//! Reading manifests from files, folders and standard input, as kubectl does.

#[cfg(test)]
mod tests;

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::flags;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

#[derive(Clone, Debug)]
pub struct Document {
    /// The file and the line where it begins.
    pub origin: String,
    pub value: Value,
}

/// Every object in some files or folders, with Lists taken apart. `-` is standard input.
pub fn objects(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Document>> {
    let mut objects = Vec::new();
    for path in paths {
        for file in files(path, is_recursive)? {
            values(&file)?.into_iter().try_for_each(|it| take_apart(it, &mut objects))?;
        }
    }
    Ok(objects)
}

/// The documents of one file, whatever they hold.
pub fn values(file: &Path) -> Result<Vec<Document>> {
    if file != Path::new("-") {
        return parse(&file.display().to_string(), &flags::read(file)?);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    parse("standard input", &bytes)
}

fn files(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    let is_url = ["http://", "https://"].iter().any(|it| path.to_string_lossy().starts_with(it));
    ensure!(!is_url, "a URL cannot be read; download the file, or pipe it to -f -");
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = listed.with_context(|| format!("cannot read {}", path.display()))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut found = Vec::new();
    for entry in entries {
        let path = entry.path();
        // A link to a folder is not followed, so there is no cycle.
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            found.extend(if is_recursive { files(&path, true)? } else { Vec::new() });
        } else if path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known)) {
            found.push(path);
        }
    }
    Ok(found)
}

fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    let text = decode(bytes).map_err(|line| anyhow!("{file}:{line}: this is not UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}');
    // JSON documents may follow each other with no separator, which YAML does not allow.
    let parsed = match text.trim_start().starts_with('{') {
        true => from_json(text).or_else(|error| from_yaml(text).map_err(|_| error)),
        false => from_yaml(text),
    };
    let documents = parsed.map_err(|(line, why)| anyhow!("{file}:{line}: {why}"))?;
    let documents = documents.into_iter().filter(|(_, value)| !value.is_null());
    Ok(documents
        .map(|(line, value)| Document { origin: format!("{file}:{line}"), value })
        .collect())
}

/// The line of the first bad character, on failure.
fn decode(bytes: &[u8]) -> Result<String, u64> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes)
                .map(Into::into)
                .map_err(|it| line_at(bytes, it.valid_up_to()));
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
    let (mut stream, mut documents) =
        (serde_json::Deserializer::from_str(text).into_iter(), Vec::new());
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        match stream.next() {
            Some(Ok(value)) => documents.push((line_at(text.as_bytes(), start), value)),
            Some(Err(error)) => return Err((error.line() as u64, error.to_string())),
            None => return Ok(documents),
        }
    }
}

fn from_yaml(text: &str) -> Parsed {
    let options = serde_saphyr::options! {
        // kubectl reads YAML 1.1, in which a mode such as 0644 is octal.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // The lines around an error may be a Secret's.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_multiple_with_options::<Spanned<Value>>(text, options) {
        Ok(documents) => {
            Ok(documents.into_iter().map(|it| (it.referenced.line(), it.value)).collect())
        }
        Err(error) => Err((error.location().map_or(1, |at| at.line()), error.to_string())),
    }
}

fn take_apart(Document { origin, mut value }: Document, objects: &mut Vec<Document>) -> Result<()> {
    ensure!(value.is_object(), "{origin}: this is not a Kubernetes object");
    let (kind, api_version) =
        (value["kind"].as_str().map(String::from), value["apiVersion"].clone());
    if let Some(item_kind) = kind.as_deref().and_then(|kind| kind.strip_suffix("List"))
        && let Some(items) = value.get_mut("items").filter(|it| it.is_array() || it.is_null())
    {
        for (index, mut value) in
            items.as_array_mut().into_iter().flat_map(|it| it.drain(..)).enumerate()
        {
            // The items of a typed list, such as a PodList, need not say what they are.
            if let Some(item) = value.as_object_mut().filter(|_| !item_kind.is_empty()) {
                item.entry("kind").or_insert(item_kind.into());
                item.entry("apiVersion").or_insert(api_version.clone());
            }
            take_apart(
                Document { origin: format!("{origin}, item {}", index + 1), value },
                objects,
            )?;
        }
        return Ok(());
    }
    for field in ["/apiVersion", "/kind", "/metadata/name"] {
        if value.pointer(field).and_then(Value::as_str).is_none_or(str::is_empty) {
            bail!("{origin}: the object needs {} as a string", field[1..].replace('/', "."));
        }
    }
    objects.push(Document { origin, value });
    Ok(())
}
