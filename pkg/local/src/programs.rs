//! Finding the stock programs, and installing those that are missing.

mod conda;
mod etcd;
mod releases;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
};

use tracing::warn;

pub use etcd::{ETCD_RELEASES, MinorVersion};
pub(crate) use etcd::{reports_progress, version_of};
pub use releases::Releases;

use crate::{Error, Result};

pub const ETCD: &str = "etcd";
pub const ETCDCTL: &str = "etcdctl";
pub const ETCDUTL: &str = "etcdutl";
pub const APISERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const KUBECTL: &str = "kubectl";
pub const HELM: &str = "helm";
/// What a control plane needs.
pub const SERVERS: [&str; 3] = [ETCD, APISERVER, CONTROLLER_MANAGER];
pub const ALL: [&str; 4] = [ETCD, APISERVER, CONTROLLER_MANAGER, KUBECTL];

pub const KUBERNETES_VERSION: &str = "1.34.3";
pub const HELM_VERSION: &str = "4.2.0";
/// The last that conda-forge has. It runs the demo and the tests, whose data does not last.
pub const ETCD_VERSION: &str = "3.4.16";

/// Where each program is.
#[derive(Clone, Debug)]
pub struct Programs {
    paths: BTreeMap<&'static str, PathBuf>,
    /// The versions of etcd through which the data must pass first, in order.
    pub(crate) etcd_steps: Vec<PathBuf>,
}

impl Programs {
    pub(crate) fn new(paths: impl Into<BTreeMap<&'static str, PathBuf>>) -> Self {
        Self { paths: paths.into(), etcd_steps: Vec::new() }
    }

    pub fn path(&self, name: &str) -> Result<&Path> {
        self.paths.get(name).map(PathBuf::as_path).ok_or_else(|| missing_program(name))
    }
}

/// The places to look, in order, and to install from.
#[derive(Clone)]
pub struct Sources {
    pub bin_dir: Option<PathBuf>,
    pub search_path: OsString,
    pub cache: Option<PathBuf>,
    pub releases: Releases,
}

impl Sources {
    pub fn from_environment(bin_dir: Option<PathBuf>) -> Self {
        let cache = user_folder("XDG_CACHE_HOME", ".cache")
            .map(|root| root.join(format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}")));
        let search_path = env::var_os("PATH").unwrap_or_default();
        Self { bin_dir, search_path, cache, releases: Releases::from_environment() }
    }

    /// Finds the named programs, installing into the cache any that are nowhere. Blocks.
    pub fn ensure(&self, names: &[&'static str]) -> Result<Programs> {
        if let Some(bin_dir) = &self.bin_dir {
            fs::read_dir(bin_dir).map_err(Error::file("read", bin_dir))?;
        }
        let missing =
            Vec::from_iter(names.iter().copied().filter(|name| self.find(name).is_none()));
        if !missing.is_empty() {
            self.install(&missing, ETCD_VERSION, self.cache()?)?;
        }
        let locate = |&name| Ok((name, self.find(name).ok_or_else(|| missing_program(name))?));
        names.iter().map(locate).collect::<Result<BTreeMap<_, _>>>().map(Programs::new)
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        self.candidates(name).next()
    }

    fn candidates(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let given = self.bin_dir.clone().into_iter().chain(env::split_paths(&self.search_path));
        given.chain(self.cache.clone()).filter_map(move |folder| executable(&folder, name))
    }

    fn cache(&self) -> Result<&Path> {
        let unset = || Error::Install("neither XDG_CACHE_HOME nor HOME is set".into());
        self.cache.as_deref().ok_or_else(unset)
    }

    /// A program enters the cache whole or not at all, and one process installs at a time.
    fn install(&self, names: &[&'static str], etcd_version: &str, cache: &Path) -> Result<()> {
        fs::create_dir_all(cache).map_err(Error::file("create", cache))?;
        let lock = File::create(cache.join("lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.map_err(Error::file("lock", cache))?;
        let is_missing = |name: &&str| executable(cache, name).is_none();
        let missing = Vec::from_iter(names.iter().copied().filter(is_missing));
        if missing.is_empty() {
            return Ok(());
        }

        let staging = cache.join("staging");
        let _ = fs::remove_dir_all(&staging);
        let from_conda = conda::find(&self.search_path)
            .filter(|_| etcd_version == ETCD_VERSION)
            .map(|conda| conda::install(&conda, &missing, &staging));
        let staged = from_conda.and_then(|done| {
            done.inspect_err(|why| warn!(why, "trying the official releases instead")).ok()
        });
        let installed = staged
            .map_or_else(|| self.releases.download(&missing, etcd_version, &staging), Ok)
            .map_err(Error::Install)
            .and_then(|folder| {
                missing.iter().try_for_each(|name| {
                    fs::rename(folder.join(name), cache.join(name))
                        .map_err(Error::file("install", &folder.join(name)))
                })
            });
        let _ = fs::remove_dir_all(&staging);
        installed
    }
}

fn missing_program(name: &str) -> Error {
    Error::Install(format!("{name} is missing"))
}

fn executable(folder: &Path, name: &str) -> Option<PathBuf> {
    which::which(std::path::absolute(folder.join(name)).ok()?).ok()
}

/// Flotilla's folder under an XDG base directory, whose default is `fallback` in the home folder.
pub fn user_folder(variable: &str, fallback: &str) -> Option<PathBuf> {
    let set = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(set.or_else(|| Some(env::home_dir()?.join(fallback)))?.join("flotilla"))
}
