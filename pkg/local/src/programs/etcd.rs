//! Choosing etcd's programs by version. One opens the data of its own minor version, converts that
//! of the one before, and can do nothing with any other.

use std::{
    fmt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tracing::warn;

use super::{APISERVER, CONTROLLER_MANAGER, ETCD, ETCD_VERSION, Programs, Sources};
use crate::{Error, Result};

/// The release that is installed for each minor version. A hub gets the last.
pub const ETCD_RELEASES: [&str; 3] = [ETCD_VERSION, "3.5.36", "3.6.17"];
/// 3.4 is past its end of life, and an earlier 3.5 can lose an acknowledged write in a crash.
const OLDEST_SUPPORTED: (MinorVersion, u32) = (MinorVersion(3, 5), 5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MinorVersion(u32, u32);

impl MinorVersion {
    /// Reads the start of `3.5` or `3.5.16`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    pub fn next(self) -> Self {
        Self(self.0, self.1.saturating_add(1))
    }

    /// From 3.6 on, etcdctl no longer restores.
    pub(crate) fn has_etcdutl(self) -> bool {
        self >= Self(3, 6)
    }
}

impl fmt::Display for MinorVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

/// What one of etcd's programs says that it is, with the patch number. Blocks.
pub(crate) fn version_of(name: &str, program: &Path) -> Option<(MinorVersion, u32)> {
    let argument = if name == ETCD { "--version" } else { "version" };
    let output = Command::new(program).env_clear().arg(argument).stdin(Stdio::null()).output();
    let output = String::from_utf8(output.ok()?.stdout).ok()?;
    let (_, version) = output.lines().find(|line| line.starts_with(name))?.split_once(": ")?;
    let patch = version.split(['.', '-']).nth(2)?.trim().parse().ok()?;
    Some((MinorVersion::parse(version)?, patch))
}

/// Whether the apiserver trusts this etcd to report a watch's progress on request. Blocks.
pub(crate) fn reports_progress(etcd: &Path) -> bool {
    version_of(ETCD, etcd) >= Some((MinorVersion(3, 5), 13))
}

impl Sources {
    /// The programs of a hub whose data, if it has any, is of the version `stored`. Blocks.
    pub fn ensure_for_hub(&self, stored: Option<MinorVersion>) -> Result<Programs> {
        let mut programs = self.ensure(&[APISERVER, CONTROLLER_MANAGER])?;
        let given = self.bin_dir.as_ref().and_then(|folder| super::executable(folder, ETCD));
        let with_steps = |etcd: PathBuf| Ok((self.steps(stored, &etcd)?, etcd));
        let (steps, etcd) = match given {
            Some(given) => with_steps(given)?,
            // A hub that cannot download must still start.
            None => self.supported_etcd(stored).and_then(with_steps).or_else(|error: Error| {
                warn!(%error, "cannot get a supported etcd, so an older one will run; the next start tries again");
                let etcd = match stored {
                    Some(version) => self.ensure_etcd(ETCD, version)?,
                    None => self.ensure(&[ETCD])?.path(ETCD)?.into(),
                };
                Ok::<_, Error>((Vec::new(), etcd))
            })?,
        };
        if let Some((minor, patch)) =
            version_of(ETCD, &etcd).filter(|version| *version < OLDEST_SUPPORTED)
        {
            warn!(program = %etcd.display(), "etcd {minor}.{patch} is no longer supported");
        }
        programs.paths.insert(ETCD, etcd);
        programs.etcd_steps = steps;
        Ok(programs)
    }

    /// One of etcd's programs at one minor version, wherever it is first found. Blocks.
    pub fn ensure_etcd(&self, name: &'static str, wanted: MinorVersion) -> Result<PathBuf> {
        let fits =
            |path: &PathBuf| version_of(name, path).is_some_and(|(minor, _)| minor == wanted);
        self.candidates(name).find(fits).map_or_else(|| self.install_etcd(name, wanted), Ok)
    }

    fn supported_etcd(&self, stored: Option<MinorVersion>) -> Result<PathBuf> {
        let fits = |path: &PathBuf| {
            version_of(ETCD, path)
                .is_some_and(|version| version >= OLDEST_SUPPORTED && Some(version.0) >= stored)
        };
        let [.., latest] = ETCD_RELEASES;
        self.candidates(ETCD).find(fits).map_or_else(|| self.install_release(ETCD, latest), Ok)
    }

    /// An etcd of each minor version between the data's and that of `target`.
    fn steps(&self, stored: Option<MinorVersion>, target: &Path) -> Result<Vec<PathBuf>> {
        let Some((stored, (target, _))) = stored.zip(version_of(ETCD, target)) else {
            return Ok(Vec::new());
        };
        let later = std::iter::successors(Some(stored.next()), |version| Some(version.next()));
        // etcd asks for a late patch release before the next minor version, which ours is.
        let step =
            |version| self.install_etcd(ETCD, version).or_else(|_| self.ensure_etcd(ETCD, version));
        later.take_while(|version| *version < target).map(step).collect()
    }

    fn install_etcd(&self, name: &'static str, wanted: MinorVersion) -> Result<PathBuf> {
        let mut releases = ETCD_RELEASES.into_iter();
        let release = releases.find(|release| MinorVersion::parse(release) == Some(wanted));
        self.install_release(name, release.ok_or(Error::EtcdMissing { name, version: wanted })?)
    }

    fn install_release(&self, name: &'static str, release: &str) -> Result<PathBuf> {
        let cache = match release {
            ETCD_VERSION => self.cache()?.into(),
            _ => self.cache()?.with_file_name(format!("etcd-{release}")),
        };
        if !cache.join(name).exists() {
            self.install(&[name], release, &cache)?;
        }
        Ok(cache.join(name))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;
    use crate::programs::Releases;

    /// The versions that a hub runs in turn. Nothing can be downloaded.
    fn chosen(given: &str, on_path: &str, cached: &[&str], stored: &str) -> String {
        let root = tempfile::tempdir().unwrap();
        let put = |folder: &str, name: &str, version: &str| {
            let path = root.path().join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if !version.is_empty() {
                fs::write(&path, format!("#!/bin/sh\necho etcd Version: {version}\n")).unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
            }
        };
        put("given", ETCD, given);
        put("path", ETCD, on_path);
        put("path", APISERVER, "any");
        put("path", CONTROLLER_MANAGER, "any");
        cached.iter().for_each(|version| put(&format!("etcd-{version}"), ETCD, version));
        let sources = Sources {
            bin_dir: Some(root.path().join("given")),
            search_path: root.path().join("path").into(),
            cache: Some(root.path().join("kubernetes")),
            releases: Releases::default(),
        };
        let programs = sources.ensure_for_hub(MinorVersion::parse(stored)).unwrap();
        let version =
            |path| version_of(ETCD, path).map(|(minor, patch)| format!("{minor}.{patch}"));
        let paths =
            programs.etcd_steps.iter().map(PathBuf::as_path).chain(programs.path(ETCD).ok());
        Vec::from_iter(paths.filter_map(version)).join(" ")
    }

    #[test]
    fn a_hub_gets_a_supported_etcd_by_way_of_each_minor_version() {
        let [_, middle, latest] = ETCD_RELEASES;
        let (both, by_steps) = (&[middle, latest][..], &*format!("{middle} {latest}"));
        for (given, on_path, cached, stored, expected) in [
            ("", "3.4.16", both, "", latest),
            ("", "3.5.4", both, "", latest),
            ("", "3.5.16", both, "", "3.5.16"),
            ("", "3.5.16", both, "3.4", "3.5.16"),
            ("", "3.5.16", both, "3.6", latest),
            ("", "3.4.16", both, "3.4", by_steps),
            ("3.4.16", "3.5.16", both, "3.4", "3.4.16"),
            ("3.6.1", "3.5.16", &[], "3.4", "3.5.16 3.6.1"),
            ("", "3.4.16", &[latest], "3.4", "3.4.16"),
            ("", "3.4.16", &[], "", "3.4.16"),
        ] {
            let case = (given, on_path, cached, stored);
            assert_eq!(chosen(given, on_path, cached, stored), expected, "{case:?}");
        }
    }
}
