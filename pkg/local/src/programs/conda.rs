//! Installing from conda-forge.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use indicatif::ProgressBar;
use tracing::info;

use super::{ETCD, ETCD_VERSION, KUBECTL, KUBERNETES_VERSION};
use crate::process::die_with_parent;

pub fn find(search_path: &OsStr) -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"]
        .iter()
        .find_map(|name| which::which_in(name, Some(search_path), ".").ok())
}

/// Returns the folder that holds the programs. They are linked statically, so they can be moved.
pub fn install(conda: &Path, names: &[&str], prefix: &Path) -> Result<PathBuf, String> {
    let package = |name: &&str| match *name {
        ETCD => format!("etcd={ETCD_VERSION}"),
        KUBECTL => format!("kubernetes-client={KUBERNETES_VERSION}"),
        _ => format!("kubernetes-server={KUBERNETES_VERSION}"),
    };
    let packages = Vec::from_iter(names.iter().map(package).collect::<BTreeSet<_>>());
    let mut command = Command::new(conda);
    command.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    command.arg(prefix).args(&packages).stdin(Stdio::null());
    die_with_parent(&mut command);

    let what = format!("installing {} from conda-forge", packages.join(", "));
    info!("{what}");
    // conda reports no sizes that a program can rely on, so this shows time instead of a fraction.
    let progress = ProgressBar::new_spinner()
        .with_style(super::releases::style("{spinner} {msg} [{elapsed}]"))
        .with_message(what);
    progress.enable_steady_tick(Duration::from_millis(100));
    let output = command.output();
    progress.finish_and_clear();

    let output = output.map_err(|error| format!("cannot run {}: {error}", conda.display()))?;
    if output.status.success() {
        return Ok(prefix.join("bin"));
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    Err(format!(
        "{} failed: {}",
        conda.display(),
        errors.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no message")
    ))
}
