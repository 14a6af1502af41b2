pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the hub")]
    Discovery(#[source] flotilla_control::Error),
    #[error("this cluster is not a hub; give the hub's --kubeconfig")]
    NotAHub,
    #[error("cannot list {0}")]
    List(String, #[source] flotilla_control::Error),
    #[error(transparent)]
    Request(#[from] flotilla_control::Error),
    #[error(transparent)]
    Decode(#[from] serde_json::Error),
    #[error("{origin}")]
    Input { origin: String, source: serde_json::Error },
    #[error("the hub has no single type named {0:?}")]
    UnknownKind(String),
    #[error("the hub has no {0}")]
    NotFound(String),
    #[error("cannot find what the autoscaler's scaleTargetRef names")]
    ScaleTarget(#[source] Box<Error>),
    #[error("{report} needs the right to list these in every namespace: {resources}")]
    Forbidden { report: &'static str, resources: String },
    #[error(
        "drift is recorded on Works, which you may not list; name your Tenant's namespace with -n, or read a binding's InSync condition"
    )]
    WorksForbidden,
    #[error("a team's report covers only the workloads and policies in its namespace {0}")]
    OutsideNamespace(String),
    #[error("the kubeconfig must lead to Flotilla's gateway, not straight to the apiserver")]
    NotAGateway,
    #[error(transparent)]
    Route(#[from] flotilla_link::RouteError),
}

impl Error {
    /// The request that failed, if that is the cause.
    pub fn request(&self) -> Option<&flotilla_control::Error> {
        match self {
            Self::Discovery(error) | Self::List(_, error) | Self::Request(error) => Some(error),
            Self::ScaleTarget(error) => error.request(),
            _ => None,
        }
    }
}
