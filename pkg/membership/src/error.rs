use flotilla_api::names::CLUSTER_RULE;
use flotilla_link::RouteError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{side}: {cause}")]
    Route { side: &'static str, cause: RouteError },
    #[error("cannot {action} in {side}: {cause}")]
    Request { action: String, side: &'static str, cause: flotilla_control::Error },
    #[error("cannot reach {side}: {cause}")]
    Unreachable { side: &'static str, cause: flotilla_control::Error },
    #[error(
        "the kubeconfig does not lead to a federation's hub: that apiserver serves no Clusters"
    )]
    NotAHub,
    #[error(
        "the member's kubeconfig leads to the hub itself; name the member with --cluster-kubeconfig"
    )]
    MemberIsHub,
    #[error("the name {0} is taken by another cluster")]
    NameTaken(String),
    #[error("{0:?} cannot be a cluster's name: use {CLUSTER_RULE}")]
    NameInvalid(String),
    #[error("the name {0} is reserved")]
    NameReserved(String),
    #[error(
        "no cluster is named {0}, and the member's account for it may be another hub's; --force removes it unless it names one"
    )]
    UnclaimedAccount(String),
    #[error(
        "no cluster is named {0}, so nothing shows that the current context is that member; name it with --cluster-context"
    )]
    MemberUnconfirmed(String),
    #[error("this cluster has already joined as {name} (its ID is {id})")]
    IdTaken { name: String, id: String },
    #[error("the cluster {0} is still leaving; join it again once it has gone")]
    Leaving(String),
    #[error(
        "the {side}'s Secret {secret} is in use for something else; choose another name or --cluster-namespace"
    )]
    SecretTaken { side: &'static str, secret: String },
    #[error("no cluster is named {0}")]
    NotJoined(String),
    #[error("the member's kubeconfig leads to another cluster than {0}")]
    WrongMember(String),
    #[error("gave up waiting for {0}")]
    Timeout(String),
    #[error(
        "{name} has joined but is not Ready: {reason}; once that is mended it becomes Ready, or undo this with `flotilla unjoin {name}`"
    )]
    NotReady { name: String, reason: String },
    #[error(
        "{name} is still leaving: {reason}; run this again to keep waiting, or add --force to leave the rest behind"
    )]
    StillLeaving { name: String, reason: String },
}
