use flotilla_api::ObjectId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How many names a message gives.
const NAMES_SHOWN: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Request { action: String, cause: flotilla_control::Error },
    #[error("a migration needs an administrator's kubeconfig for the hub")]
    NotAdministrator,
    #[error("the source is not Karmada: it serves no Works")]
    NotKarmada,
    #[error("the source is a Flotilla hub; `flotilla backup` and `restore` move one of those")]
    SourceIsFlotilla,
    #[error("Karmada does not serve its Clusters; karmada-aggregated-apiserver must keep running")]
    NoClusters,
    #[error("{0} in Karmada cannot be read: {1}")]
    Undecodable(String, flotilla_control::Error),
    #[error(
        "not Ready in the hub: {}; `flotilla doctor NAME` says why. Run this again once that is mended, or with --allow-unready",
        some(.0)
    )]
    Unready(Vec<String>),
    #[error(
        "the hub's ClusterTaintPolicy {0} could empty the clusters that are not Ready; wait for those, or remove it and its taints"
    )]
    CouldEvict(String),
    #[error("the hub has yet to notice {0}; run this again, perhaps with a longer --wait")]
    Slow(String),
    #[error(
        "all is copied, and the hub keeps trying to apply these: {}; `flotilla status` follows that",
        some(.0)
    )]
    NotTakenOver(Vec<String>),
}

pub(crate) fn failed(action: impl ToString) -> impl FnOnce(flotilla_control::Error) -> Error {
    move |cause| Error::Request { action: action.to_string(), cause }
}

pub(crate) fn undecodable(id: &ObjectId) -> impl FnOnce(serde_json::Error) -> Error {
    |cause| Error::Undecodable(id.to_string(), cause.into())
}

fn some(names: &[String]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
