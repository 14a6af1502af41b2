//! Backing up and restoring a data directory, with etcd's own tools.

mod archive;
mod staging;

use std::{
    fs::{self, File},
    io,
    path::{self, Path, PathBuf},
    time::Duration,
};

use tokio::{process::Command, task::spawn_blocking, time::timeout};

pub use self::archive::{Draft, Unpacked};
use self::{
    archive::SNAPSHOT,
    staging::{INSTALLED, Staging},
};
use crate::{
    DataDir, Error, Plane, Result, Role, data_dir, etcd_version,
    flags::ETCD_SOCKET,
    programs::{ETCD, ETCDCTL, ETCDUTL, MinorVersion, Programs, Sources},
};

/// In a data directory, from a restore until the hub has marked its Works as unverified.
pub const RESTORED_FILE: &str = "restored";
/// etcdctl waits for ever for an etcd that is down.
const SNAPSHOT_LIMIT: Duration = Duration::from_secs(1800);

/// Writes `file` whole or not at all, whether or not a hub is running in `root`.
pub async fn save(root: &Path, file: &Path, sources: &Sources) -> Result<()> {
    let has_run = ["format", "etcd/member"].iter().all(|name| root.join(name).exists());
    let version = etcd_version(root).filter(|_| has_run).ok_or(Error::NoData(root.into()))?;
    let draft = Draft::begin(file)?;
    let etcdctl = find(sources, ETCDCTL, version).await?;
    let mut borrowed = None;
    if !DataDir::is_in_use(root) {
        let programs = Programs::new([(ETCD, find(sources, ETCD, version).await?)]);
        // After a crash, only etcd itself can bring its last writes from the log into the database.
        let plane = Plane::new(DataDir::open(root)?, programs, Role::Hub)?;
        borrowed.insert(plane).start_etcd().await?;
    }
    let etcdctl = || {
        let mut command = Command::new(&etcdctl);
        command.current_dir(root.join("etcd")).arg(format!("--endpoints=unix://{ETCD_SOCKET}"));
        command
    };
    run(etcdctl().args(["--command-timeout=30s", "endpoint", "health"])).await?;
    run(etcdctl().args(["snapshot", "save"]).arg(draft.snapshot())).await?;
    if let Some(plane) = &mut borrowed {
        plane.stop().await;
    }
    draft.finish_from(root)
}

async fn find(sources: &Sources, name: &'static str, version: MinorVersion) -> Result<PathBuf> {
    let sources = sources.clone();
    let found = spawn_blocking(move || sources.ensure_etcd(name, version)).await;
    found.map_err(|error| Error::Install(error.to_string()))?
}

/// Makes a new data directory from a backup, and returns when that was taken.
pub async fn restore(file: &Path, root: &Path, sources: &Sources) -> Result<String> {
    let root = &path::absolute(root).map_err(Error::file("find", root))?;
    let staging = Staging::begin(root)?;
    let staged = |name: &str| staging.path().join(name);
    let backup = Unpacked::open(file, &staging.path())?;
    // etcd never dials its only member, so any address will do.
    let member = [
        "--name=flotilla",
        "--initial-cluster=flotilla=https://127.0.0.1:2380",
        "--initial-advertise-peer-urls=https://127.0.0.1:2380",
    ];
    // The data keeps its version, and `up` upgrades it like any other.
    restore_member(&backup, "etcd", &member.map(String::from), sources).await?;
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
    Ok(backup.time)
}

/// Makes one etcd member's data, in the folder `name` beside the snapshot. `flags` say which member it is.
pub async fn restore_member(
    backup: &Unpacked,
    name: &str,
    flags: &[String],
    sources: &Sources,
) -> Result<()> {
    let tool = if backup.etcd.has_etcdutl() { ETCDUTL } else { ETCDCTL };
    let mut command = Command::new(find(sources, tool, backup.etcd).await?);
    command.current_dir(&backup.folder).args(["snapshot", "restore", SNAPSHOT]);
    run(command.arg(format!("--data-dir={name}")).args(flags)).await.map(drop)
}

/// Runs etcdctl or etcdutl, and returns its output.
pub async fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.env_clear().env("ETCDCTL_API", "3").kill_on_drop(true).output();
    let output =
        timeout(SNAPSHOT_LIMIT, output).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let output = output.map_err(|error| Error::Snapshot(error.to_string()))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    Err(Error::Snapshot(errors.lines().next_back().unwrap_or("no message").into()))
}
