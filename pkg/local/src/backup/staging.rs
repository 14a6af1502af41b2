//! The folder in which a restore works. While it exists, no hub starts in the directory around it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use super::RESTORED_FILE;
use crate::{
    Error, Result,
    data_dir::{RESTORING, create_private, is_half_restored},
    plane::ETCD_VERSION_FILE,
};

/// What a restore moves into the directory. `format` comes last, since no hub starts without it.
pub const INSTALLED: [&str; 6] =
    ["pki", "etcd", ETCD_VERSION_FILE, RESTORED_FILE, ".gitignore", "format"];

/// Dropping it removes all that an unfinished restore made.
pub struct Staging {
    root: PathBuf,
    /// The folders that did not exist, the deepest first.
    created: Vec<PathBuf>,
    _lock: File,
}

impl Staging {
    /// `root` must be absent, empty, or left by a restore that was killed.
    pub fn begin(root: &Path) -> Result<Self> {
        let is_left = is_half_restored(root);
        // A freshly made file system has `lost+found`.
        let may_exist = |name: &str| {
            name == "lost+found" || (is_left && (name == RESTORING || INSTALLED.contains(&name)))
        };
        let mut entries = fs::read_dir(root).into_iter().flatten().flatten();
        if !entries.all(|entry| entry.file_name().to_str().is_some_and(may_exist)) {
            return Err(Error::NotEmpty(root.into()));
        }
        let created = root.ancestors().take_while(|path| !path.exists()).map(Into::into).collect();
        let create = |folder: &Path| create_private(folder).map_err(Error::file("create", root));
        let folder = root.join(RESTORING);
        create(&folder)?;
        let lock = File::open(&folder).map_err(Error::file("lock", root))?;
        lock.try_lock().map_err(|_| Error::InUse(root.into()))?;
        let staging = Self { root: root.into(), created, _lock: lock };
        staging.clear();
        Ok(staging)
    }

    pub fn path(&self) -> PathBuf {
        self.root.join(RESTORING)
    }

    fn clear(&self) {
        let staged = fs::read_dir(self.path()).into_iter().flatten().flatten();
        let installed = INSTALLED.iter().filter(|_| is_half_restored(&self.root));
        let installed = installed.map(|name| self.root.join(name));
        for path in installed.chain(staged.map(|entry| entry.path())) {
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.clear();
        // Only an empty folder goes, so the directory of a finished restore stays.
        for folder in [self.path()].iter().chain(&self.created) {
            let _ = fs::remove_dir(folder);
        }
    }
}
