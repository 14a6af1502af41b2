//! A hub's data in one file: a gzipped tar of a header, etcd's snapshot, and the keys that last.

mod staging;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufReader},
    os::unix::fs::OpenOptionsExt,
    path::{self, Path, PathBuf},
    time::Duration,
};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::{process::Command, task::spawn_blocking, time::timeout};

use self::staging::{INSTALLED, Staging};
use crate::{
    DataDir, Error, Plane, Result, Role, data_dir, etcd_version,
    flags::ETCD_SOCKET,
    plane::{ENCRYPTION_FILE, ETCD_VERSION_FILE},
    programs::{ETCD, ETCDCTL, ETCDUTL, MinorVersion, Programs, Sources},
};

/// In a data directory, from a restore until the hub has marked its Works as unverified.
pub const RESTORED_FILE: &str = "restored";

/// Raise this only together with code that reads every earlier format.
const FORMAT: u64 = 1;
const HEADER: &str = "backup.json";
const SNAPSHOT: &str = "snapshot.db";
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
/// etcdctl waits for ever for an etcd that is down.
const SNAPSHOT_LIMIT: Duration = Duration::from_secs(1800);

/// Writes `file` whole or not at all, whether or not a hub is running in `root`.
pub async fn save(root: &Path, file: &Path, sources: &Sources) -> Result<()> {
    let has_run = ["format", "etcd/member"].iter().all(|name| root.join(name).exists());
    let version = etcd_version(root).filter(|_| has_run).ok_or(Error::NoData(root.into()))?;
    let file = &path::absolute(file).map_err(Error::file("find", file))?;
    if file.exists() {
        return Err(Error::BackupExists(file.into()));
    }
    // The whole error would name the temporary folder.
    let staging = TempDir::new_in(file.parent().unwrap_or(file))
        .map_err(|error| Error::file("create", file)(error.kind().into()))?;
    let etcdctl = find(sources, ETCDCTL, version).await?;
    let mut borrowed = None;
    if !DataDir::is_in_use(root) {
        let programs = Programs::new([(ETCD, find(sources, ETCD, version).await?)]);
        // After a crash, only etcd itself can bring its last writes from the log into the database.
        let plane = Plane::new(DataDir::open(root)?, programs, Role::Hub)?;
        borrowed.insert(plane).start_etcd().await?;
    }
    let snapshot = staging.path().join(SNAPSHOT);
    let etcdctl = || {
        let mut command = Command::new(&etcdctl);
        command.current_dir(root.join("etcd")).arg(format!("--endpoints=unix://{ETCD_SOCKET}"));
        command
    };
    run(etcdctl().args(["--command-timeout=30s", "endpoint", "health"])).await?;
    run(etcdctl().args(["snapshot", "save"]).arg(&snapshot)).await?;
    if let Some(plane) = &mut borrowed {
        plane.stop().await;
    }
    pack(root, staging.path(), file).map_err(Error::file("write", file))
}

async fn find(sources: &Sources, name: &'static str, version: MinorVersion) -> Result<PathBuf> {
    let sources = sources.clone();
    let found = spawn_blocking(move || sources.ensure_etcd(name, version)).await;
    found.map_err(|error| Error::Install(error.to_string()))?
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

/// Makes a new data directory from a backup, and returns when that was taken.
pub async fn restore(file: &Path, root: &Path, sources: &Sources) -> Result<String> {
    let source = File::open(file).map_err(Error::file("read", file))?;
    let root = &path::absolute(root).map_err(Error::file("find", root))?;
    let staging = Staging::begin(root)?;
    let staged = |name: &str| staging.path().join(name);
    let broken = |problem: String| Error::NotABackup { path: file.into(), problem };
    let found = unpack(source, &staging.path()).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::PermissionDenied => {
            Error::file("write to", root)(error)
        }
        // The reader's own messages quote what they could not read.
        _ => broken("it is damaged, cut short, or another kind of file".into()),
    })?;
    let header =
        fs::read(staged(HEADER)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let header: Value = header.unwrap_or_default();
    match header["format"].as_u64() {
        Some(FORMAT) => {}
        Some(found) => return Err(Error::BackupFormat { path: file.into(), found }),
        None => return Err(broken(format!("it has no {HEADER}"))),
    }
    if let Some(name) = KEPT.into_iter().chain([SNAPSHOT]).find(|name| !found.contains(name)) {
        return Err(broken(format!("it has no {name}")));
    }

    // The data keeps its version, and `up` upgrades it like any other.
    let version = etcd_version(&staging.path());
    let version =
        version.ok_or_else(|| broken(format!("its {ETCD_VERSION_FILE} is no version")))?;
    let tool = if version.has_etcdutl() { ETCDUTL } else { ETCDCTL };
    let mut command = Command::new(find(sources, tool, version).await?);
    command.current_dir(staging.path());
    command.args(["snapshot", "restore", SNAPSHOT, "--data-dir=etcd", "--name=flotilla"]);
    // etcd never dials its only member, so any address will do.
    command.arg("--initial-cluster=flotilla=https://127.0.0.1:2380");
    command.arg("--initial-advertise-peer-urls=https://127.0.0.1:2380");
    run(&mut command).await?;
    let install = || {
        for (name, text) in [(RESTORED_FILE, ""), (".gitignore", "*"), ("format", data_dir::FORMAT)]
        {
            fs::write(staged(name), format!("{text}\n"))?;
            File::open(staged(name))?.sync_all()?;
        }
        for name in INSTALLED {
            fs::rename(staged(name), root.join(name))?;
            File::open(root)?.sync_all()?;
        }
        Ok(())
    };
    install().map_err(Error::file("write to", root))?;
    Ok(header["time"].as_str().unwrap_or_default().into())
}

/// Takes out only the files that a backup has, so no entry can name another place.
fn unpack(source: File, folder: &Path) -> io::Result<BTreeSet<&'static str>> {
    let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(source)));
    let mut found = BTreeSet::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let mut known = KEPT.into_iter().chain([HEADER, SNAPSHOT]);
        if let Some(name) = known.find(|name| path == Path::new(name)) {
            let mut target =
                File::options().write(true).create_new(true).mode(0o600).open(folder.join(name))?;
            io::copy(&mut entry, &mut target)?;
            target.sync_all()?;
            found.insert(name);
        }
    }
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(found)
}

async fn run(command: &mut Command) -> Result<()> {
    let output = command.env_clear().env("ETCDCTL_API", "3").kill_on_drop(true).output();
    let output =
        timeout(SNAPSHOT_LIMIT, output).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let output = output.map_err(|error| Error::Snapshot(error.to_string()))?;
    if output.status.success() {
        return Ok(());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    Err(Error::Snapshot(errors.lines().next_back().unwrap_or("no message").into()))
}
