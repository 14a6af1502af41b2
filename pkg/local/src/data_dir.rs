use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{self, Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Raised only together with a migration from every earlier value.
pub(crate) const FORMAT: &str = "1";
const FOLDERS: [&str; 3] = ["etcd", "logs", "pki"];
/// The folder in which a restore works.
pub(crate) const RESTORING: &str = ".restoring";
const PRIVATE: u32 = 0o700;
/// etcd reserves its log in files of 64 MiB, and dies if it cannot.
const MIN_FREE_MIB: u64 = 80;

/// A control plane's files, held by one process at a time.
pub struct DataDir {
    root: PathBuf,
    /// The kernel releases the lock however the process ends.
    _lock: File,
}

impl DataDir {
    pub fn open(root: &Path) -> Result<Self> {
        let root = path::absolute(root).map_err(Error::file("find", root))?;
        if is_half_restored(&root) {
            return Err(Error::HalfRestored(root));
        }
        let create = |folder: &Path| create_private(folder).map_err(Error::file("create", folder));
        // Files of these names in a folder that was never ours would be overwritten.
        let mut own_paths = FOLDERS.iter().chain(&["kubeconfig"]).map(|name| root.join(name));
        let in_the_way = own_paths.find(|path| path.exists());
        if let Some(path) = in_the_way.filter(|_| !root.join("format").exists()) {
            return Err(Error::Foreign(path));
        }
        let is_fresh = !fs::read_dir(&root).is_ok_and(|mut entries| entries.next().is_some());
        create(&root)?;
        let dir = Self { _lock: lock(&root)?, root };
        if is_fresh {
            // The directory will hold keys, and may be inside somebody's Git repository.
            dir.write(".gitignore", "*\n")?;
        }
        let format = dir.read_or_create("format", || Ok(format!("{FORMAT}\n")))?;
        if format.trim() != FORMAT {
            return Err(Error::Format { path: dir.root, found: format.trim().into() });
        }
        // A restore that was killed after its last step leaves the snapshot there.
        let _ = fs::remove_dir_all(dir.path(RESTORING));
        // The root may be a folder of the user's, so its mode is left alone.
        for folder in FOLDERS.map(|name| dir.path(name)) {
            create(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(PRIVATE))
                .map_err(Error::file("protect", &folder))?;
        }
        Ok(dir)
    }

    /// Whether another process holds the directory. Creates no directory.
    pub fn is_in_use(root: &Path) -> bool {
        File::open(root.join("lock"))
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Fails if the disk is too full for etcd to go on.
    pub fn check_space(&self) -> Result<()> {
        // A file system that cannot say is taken to have room.
        let disk = rustix::fs::statvfs(self.path("etcd")).ok().filter(|disk| disk.f_blocks > 0);
        match disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >> 20) {
            Some(free_mib) if free_mib < MIN_FREE_MIB => {
                Err(Error::DiskFull { path: self.root.clone(), free_mib, needed_mib: MIN_FREE_MIB })
            }
            _ => Ok(()),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(Error::file("read", &self.path(name))),
        }
    }

    /// Replaces a file whole or not at all, readable by its owner alone.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let folder = path.parent().unwrap_or(&self.root);
        let write = || {
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(folder)?.sync_all()
        };
        write().map_err(Error::file("write", &path))?;
        Ok(path)
    }

    pub fn read_or_create(
        &self,
        name: &str,
        make: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        if let Some(text) = self.read(name)? {
            return Ok(text);
        }
        let text = make()?;
        self.write(name, &text)?;
        Ok(text)
    }
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)
}

pub(crate) fn is_half_restored(root: &Path) -> bool {
    root.join(RESTORING).exists() && !root.join("format").exists()
}

fn lock(root: &Path) -> Result<File> {
    let path = root.join("lock");
    let file = File::options().create(true).append(true).open(&path);
    let file = file.map_err(Error::file("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(root.into())),
        Err(TryLockError::Error(cause)) => Err(Error::file("lock", &path)(cause)),
    }
}
