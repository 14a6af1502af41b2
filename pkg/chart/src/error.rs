use std::{io, process::Output};

use flotilla_local::programs::MinorVersion;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} in the host cluster: {cause}")]
    Request { action: String, cause: flotilla_control::Error },
    #[error("the host cluster has no {0}; check the release's name, --namespace and --kubeconfig")]
    NoHub(String),
    #[error("cannot install {name}: {cause}; put it on PATH or in --bin-dir")]
    Program { name: &'static str, cause: String },
    #[error("{program} failed: {message}")]
    Failed { program: &'static str, message: String },
    #[error("no etcd Pod of the hub is ready")]
    NoEtcd,
    #[error("give --image: none is published, and hack/image.sh builds one")]
    NoImage,
    #[error(
        "the host cluster has no default StorageClass for etcd's data; name a class with --storage-classes-name"
    )]
    NoStorageClass,
    #[error("the host cluster has no StorageClass {0}, and no volume of that class")]
    UnknownStorageClass(String),
    #[error(
        "the host cluster's nodes have no address; give --cert-external-dns or --cert-external-ip"
    )]
    NoAddress,
    #[error(
        "the release is not waiting for a restore; install the chart with --set restoring=true, in a namespace with no hub"
    )]
    NotRestoring,
    #[error(
        "the {0} exists, and a restore overwrites nothing; use a namespace with no keys or volumes of an earlier hub"
    )]
    Exists(String),
    #[error("the backup is of etcd {backup}, which the chart's etcd {chart} cannot open; set etcd.image to {backup} or {}", backup.next())]
    EtcdVersion { backup: MinorVersion, chart: MinorVersion },
    #[error("the Pod {name} did not fill its volume: {problem}; run this again")]
    Volume { name: String, problem: String },
    #[error("cannot use a temporary file or run a program: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Local(#[from] flotilla_local::Error),
}

impl Error {
    pub(crate) fn request(
        action: impl Into<String>,
    ) -> impl FnOnce(flotilla_control::Error) -> Self {
        move |cause| Self::Request { action: action.into(), cause }
    }

    /// Turns a program's failure into one line.
    pub(crate) fn check(program: &'static str, output: Output) -> Result<Vec<u8>> {
        if output.status.success() {
            return Ok(output.stdout);
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        let message = errors.split_once("Error: ").map_or(&*errors, |(_, message)| message);
        Err(Self::Failed { program, message: flotilla_link::one_line(message) })
    }
}
