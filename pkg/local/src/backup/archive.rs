//! A backup's file: a gzipped tar of a header, etcd's snapshot, and the keys that last.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufReader, Write},
    os::unix::fs::OpenOptionsExt,
    path::{self, Path, PathBuf},
};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    Error, Result,
    data_dir::create_private,
    etcd_version,
    keyring::Files,
    pki,
    plane::{ENCRYPTION_FILE, ETCD_VERSION_FILE},
    programs::MinorVersion,
};

/// Raise this only together with code that reads every earlier format.
const FORMAT: u64 = 1;
const HEADER: &str = "backup.json";
pub(super) const SNAPSHOT: &str = "snapshot.db";
/// All else in a data directory is made anew at each start.
const KEPT: [&str; 9] = [
    ETCD_VERSION_FILE,
    ENCRYPTION_FILE,
    "pki/service-account.key",
    "pki/ca.crt",
    "pki/ca.key",
    "pki/etcd-ca.crt",
    "pki/etcd-ca.key",
    "pki/front-proxy-ca.crt",
    "pki/front-proxy-ca.key",
];

/// A backup that is being made. Its file appears whole or not at all.
pub struct Draft {
    file: PathBuf,
    staging: TempDir,
}

impl Draft {
    pub fn begin(file: &Path) -> Result<Self> {
        let file = path::absolute(file).map_err(Error::file("find", file))?;
        if file.exists() {
            return Err(Error::BackupExists(file));
        }
        // The whole error would name the temporary folder.
        let staging = TempDir::new_in(file.parent().unwrap_or(&file))
            .map_err(|error| Error::file("create", &file)(error.kind().into()))?;
        create_private(&staging.path().join("pki")).map_err(Error::file("create", &file))?;
        Ok(Self { file, staging })
    }

    /// Where to save etcd's snapshot.
    pub fn snapshot(&self) -> PathBuf {
        self.staging.path().join(SNAPSHOT)
    }

    /// Takes the keys from a data directory.
    pub fn finish_from(self, root: &Path) -> Result<()> {
        pack(root, self.staging.path(), &self.file).map_err(Error::file("write", &self.file))
    }

    pub fn finish_with(self, keys: &Files, etcd: MinorVersion) -> Result<()> {
        let root = self.staging.path().to_owned();
        let write = |name, text: &str| {
            let written =
                create(&root.join(name)).and_then(|mut file| file.write_all(text.as_bytes()));
            written.map_err(Error::file("write", &self.file))
        };
        write(ETCD_VERSION_FILE, &format!("{etcd}\n"))?;
        for (path, name) in key_files() {
            write(path, pki::rotation::file(keys, name)?)?;
        }
        self.finish_from(&root)
    }
}

/// A backup that has been unpacked and checked.
pub struct Unpacked {
    pub folder: PathBuf,
    /// When it was taken.
    pub time: String,
    pub etcd: MinorVersion,
}

impl Unpacked {
    pub fn open(file: &Path, folder: &Path) -> Result<Self> {
        let source = File::open(file).map_err(Error::file("read", file))?;
        let broken = |problem: String| Error::NotABackup { path: file.into(), problem };
        let found = unpack(source, folder).map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::PermissionDenied => {
                Error::file("write to", folder.parent().unwrap_or(folder))(error)
            }
            // The reader's own messages quote what they could not read.
            _ => broken("it is damaged, cut short, or another kind of file".into()),
        })?;
        let header = fs::read(folder.join(HEADER)).unwrap_or_default();
        let header: Value = serde_json::from_slice(&header).unwrap_or_default();
        match header["format"].as_u64() {
            Some(FORMAT) => {}
            Some(found) => return Err(Error::BackupFormat { path: file.into(), found }),
            None => return Err(broken(format!("it has no {HEADER}"))),
        }
        if let Some(name) = KEPT.into_iter().chain([SNAPSHOT]).find(|name| !found.contains(name)) {
            return Err(broken(format!("it has no {name}")));
        }
        let no_version = || broken(format!("its {ETCD_VERSION_FILE} is no version"));
        let etcd = etcd_version(folder).ok_or_else(no_version)?;
        Ok(Self {
            folder: folder.into(),
            time: header["time"].as_str().unwrap_or_default().into(),
            etcd,
        })
    }

    /// As [`keyring::new_keys`](crate::keyring::new_keys) names them.
    pub fn keys(&self) -> Result<Files> {
        let mut keys = Files::new();
        for (path, name) in key_files() {
            let path = self.folder.join(path);
            keys.insert(
                name.into(),
                fs::read_to_string(&path).map_err(Error::file("read", &path))?,
            );
        }
        let public = pki::public_key(pki::rotation::file(&keys, "service-account.key")?)?;
        keys.insert("service-account.pub".into(), public);
        Ok(keys)
    }
}

/// Each key's path in a backup, and its own name.
fn key_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    KEPT.into_iter().filter_map(|path| Some((path, path.strip_prefix("pki/")?)))
}

fn pack(root: &Path, staging: &Path, file: &Path) -> io::Result<()> {
    let time = k8s_openapi::jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    fs::write(staging.join(HEADER), json!({"format": FORMAT, "time": time}).to_string())?;
    let mut archive =
        tar::Builder::new(GzEncoder::new(NamedTempFile::new_in(staging)?, Compression::fast()));
    let staged = [HEADER, SNAPSHOT].map(|name| (staging, name));
    for (folder, name) in staged.into_iter().chain(KEPT.map(|name| (root, name))) {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{name}: {error}"));
        archive.append_path_with_name(folder.join(name), name).map_err(named)?;
    }
    let packed = archive.into_inner()?.finish()?;
    packed.as_file().sync_all()?;
    packed.persist_noclobber(file)?;
    File::open(file.parent().unwrap_or(file))?.sync_all()
}

/// Takes out only the files that a backup has, so no entry can name another place.
fn unpack(source: File, folder: &Path) -> io::Result<BTreeSet<&'static str>> {
    create_private(&folder.join("pki"))?;
    let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(source)));
    let mut found = BTreeSet::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let mut known = KEPT.into_iter().chain([HEADER, SNAPSHOT]);
        if let Some(name) = known.find(|name| path == Path::new(name)) {
            let mut target = create(&folder.join(name))?;
            io::copy(&mut entry, &mut target)?;
            target.sync_all()?;
            found.insert(name);
        }
    }
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(found)
}

/// The archive records a file's mode, so that a key is private when tar unpacks it too.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}
