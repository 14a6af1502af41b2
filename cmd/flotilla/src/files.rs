//! Reading manifests from files, folders and standard input, as kubectl does.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flotilla_actions::documents::{self, Document, MAX_MIB};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// Every object in some files or folders, with Lists taken apart. `-` is standard input.
pub fn objects(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Document>> {
    let mut objects = Vec::new();
    for path in paths {
        for file in files(path, is_recursive)? {
            let (name, bytes) = read(&file)?;
            objects.extend(documents::objects(&name, &bytes)?);
        }
    }
    Ok(objects)
}

/// The documents of one file, whatever they hold.
pub fn values(file: &Path) -> Result<Vec<Document>> {
    let (name, bytes) = read(file)?;
    Ok(documents::parse(&name, &bytes)?)
}

/// A file's name for messages, and its content.
fn read(file: &Path) -> Result<(String, Vec<u8>)> {
    let (name, bytes) = match file == Path::new("-") {
        true => ("standard input".into(), read_bounded(io::stdin())),
        false => (file.display().to_string(), fs::File::open(file).and_then(read_bounded)),
    };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    Ok((name, bytes))
}

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match source.take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut bytes)? > MAX_MIB << 20 {
        true => Err(io::Error::other(format!("it is over the limit of {MAX_MIB} MiB"))),
        false => Ok(bytes),
    }
}

fn files(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    let is_url =
        ["http://", "https://"].iter().any(|scheme| path.to_string_lossy().starts_with(scheme));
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
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(if is_recursive { files(&path, true)? } else { Vec::new() });
        } else if EXTENSIONS.iter().any(|known| path.extension() == Some(known.as_ref())) {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_input_is_refused() {
        let endless = read_bounded(io::repeat(b' ')).unwrap_err();
        assert_eq!(endless.to_string(), "it is over the limit of 32 MiB");
    }
}
