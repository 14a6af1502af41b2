//! Installing from conda-forge.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use indicatif::ProgressBar;
use tracing::info;

use super::{
    ETCD, ETCD_VERSION, ETCDCTL, HELM, HELM_VERSION, KUBECTL, KUBERNETES_VERSION, releases::style,
};
use crate::process::die_with_parent;

const REDRAW: Duration = Duration::from_millis(100);

pub fn find(search_path: &OsStr) -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"]
        .iter()
        .find_map(|name| which::which_in(name, Some(search_path), ".").ok())
}

/// The package that holds a program, and the size of its download with dependencies, rounded down.
fn package(program: &str) -> (String, u64) {
    match program {
        ETCD | ETCDCTL => (format!("etcd={ETCD_VERSION}"), 23_000_000),
        KUBECTL => (format!("kubernetes-client={KUBERNETES_VERSION}"), 26_000_000),
        HELM => (format!("kubernetes-helm={HELM_VERSION}"), 12_000_000),
        _ => (format!("kubernetes-server={KUBERNETES_VERSION}"), 103_000_000),
    }
}

/// Returns the folder that holds the programs. They are linked statically, so they can be moved.
pub fn install(conda: &Path, names: &[&str], staging: &Path) -> Result<PathBuf, String> {
    let packages: BTreeMap<_, _> = names.iter().copied().map(package).collect();
    let (prefix, downloads) = (staging.join("environment"), staging.join("downloads"));
    let mut command = Command::new(conda);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    command.arg("--prefix").arg(&prefix).args(packages.keys());
    // A package cache of our own can be measured as it fills, and leaves nothing in the user's.
    command.env("CONDA_PKGS_DIRS", &downloads).stdin(Stdio::null());
    die_with_parent(&mut command);

    let listed = Vec::from_iter(packages.keys().map(String::as_str)).join(", ");
    info!("installing {listed} from conda-forge");
    let output = showing_progress(&downloads, packages.values().sum(), || command.output())
        .map_err(|error| format!("cannot run {}: {error}", conda.display()))?;
    if output.status.success() {
        return Ok(prefix.join("bin"));
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let last_line = errors.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no message");
    Err(format!("{} failed: {last_line}", conda.display()))
}

/// The three installers share no way to report progress, so the bar follows their downloads.
fn showing_progress<T>(downloads: &Path, expected: u64, work: impl FnOnce() -> T) -> T {
    let bar =
        ProgressBar::new(expected).with_style(style("{msg:11} {wide_bar} {percent}% [{elapsed}]"));
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let bytes = downloaded(downloads);
                bar.set_position(bytes.min(expected));
                bar.set_message(match bytes {
                    0 => "resolving",
                    _ if bytes < expected => "downloading",
                    _ => "unpacking",
                });
            }
            bar.finish_and_clear();
        });
        let _working = working;
        work()
    })
}

/// The size of our packages' archives, whole or partial, at any depth of a package cache.
fn downloaded(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_ours = name.starts_with("kubernetes-") || name.starts_with("etcd-");
        let metadata = entry.metadata().ok()?;
        match (is_ours, metadata.is_dir()) {
            (true, false) => Some(metadata.len()),
            (false, true) => Some(downloaded(&entry.path())),
            // An unpacked package, or some other file.
            _ => None,
        }
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_counts_our_archives_and_not_what_is_unpacked_from_them() {
        let cache = tempfile::tempdir().unwrap();
        for (path, size) in [
            ("etcd-3.4.16-0.tar.bz2", 1),
            ("conda-forge/linux-64/kubernetes-server-1.34.3-0.conda.partial", 10),
            ("etcd-3.4.16-0/bin/etcd-wrapper", 100),
            ("cache/repodata.json", 1000),
        ] {
            let path = cache.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, vec![0; size]).unwrap();
        }
        assert_eq!(downloaded(cache.path()), 11);
        assert_eq!(downloaded(&cache.path().join("absent")), 0);
    }
}
