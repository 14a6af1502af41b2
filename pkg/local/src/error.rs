use std::{
    io,
    path::{Path, PathBuf},
};

use crate::programs::MinorVersion;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is missing from the keys")]
    KeyMissing(String),
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the data directory {} is in use by another flotilla", .0.display())]
    InUse(PathBuf),
    #[error("the data directory {} has format {found:?}, which this version of Flotilla cannot open", path.display())]
    Format { path: PathBuf, found: String },
    #[error("{} is missing, and the stored Secrets cannot be read without it: restore it from a backup", .0.display())]
    KeyLost(PathBuf),
    #[error("{} exists, but not as part of a Flotilla data directory; choose another --data-dir", .0.display())]
    Foreign(PathBuf),
    #[error("the data was written by etcd {stored}, which {} cannot open, since it is etcd {found}; give etcd {stored} with --bin-dir", program.display())]
    EtcdVersion { stored: String, found: MinorVersion, program: PathBuf },
    #[error(
        "cannot upgrade etcd's data: {cause}; it is unchanged, and etcd {stored} in --bin-dir still opens it"
    )]
    EtcdUpgrade { stored: MinorVersion, cause: Box<Error> },
    #[error("{name} {version} is needed; put it on PATH or in --bin-dir")]
    EtcdMissing { name: &'static str, version: MinorVersion },
    #[error("a restore into {} has not finished; if it was killed, run it again", .0.display())]
    HalfRestored(PathBuf),
    #[error("the disk that holds {} is full, with {free_mib} MiB left of the {needed_mib} that etcd needs free; all that was stored is safe, and writes resume once there is room", path.display())]
    DiskFull { path: PathBuf, free_mib: u64, needed_mib: u64 },
    #[error("{} holds no hub's data (--data-dir)", .0.display())]
    NoData(PathBuf),
    #[error("{} is not empty, and a restore overwrites nothing; move it away, or choose another --data-dir", .0.display())]
    NotEmpty(PathBuf),
    #[error("{} already exists, and a backup overwrites nothing", .0.display())]
    BackupExists(PathBuf),
    #[error("{} is not a whole backup of Flotilla: {problem}", path.display())]
    NotABackup { path: PathBuf, problem: String },
    #[error("the backup {} has format {found}, which this version of Flotilla cannot restore", path.display())]
    BackupFormat { path: PathBuf, found: u64 },
    #[error("etcd's snapshot failed: {0}")]
    Snapshot(String),
    #[error("cannot make a certificate: {0}")]
    Certificate(rcgen::Error),
    #[error("{0:?} is neither a host name nor an IP address")]
    HostName(String),
    #[error("cannot listen on a loopback port: {0}")]
    Port(io::Error),
    #[error("{program} did not start: {reason} (see {})", log.display())]
    Start { program: &'static str, reason: String, log: PathBuf },
    #[error(
        "cannot install the Kubernetes programs: {0}; put etcd, kube-apiserver and kube-controller-manager on PATH or in --bin-dir"
    )]
    Install(String),
    #[error(transparent)]
    Route(#[from] flotilla_link::RouteError),
    #[error("the simulated kubelet's {0}")]
    Kubelet(flotilla_link::acceptor::Error),
    #[error("cannot set up the simulated node: {0}")]
    Node(flotilla_control::Error),
}

impl Error {
    pub(crate) fn file(
        action: &'static str,
        path: &Path,
    ) -> impl FnOnce(io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |cause| Self::File { action, path, cause }
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::Certificate(error)
    }
}
