use flotilla_api::names::{self, CLUSTER_RULE};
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
    #[error(
        "a hub already administers all of this member as {0}; to lend only some namespaces, first unjoin or unregister it, with --keep-resources and --cluster-kubeconfig"
    )]
    AlreadyAdministered(String),
    #[error("the namespace {0} holds the federation's own credentials, so it cannot be lent")]
    LendsOwnNamespace(String),
    #[error("this member lends only some namespaces, and this account has none; give --namespaces")]
    LentNamespacesUnknown,
    #[error(
        "another hub uses this account with other namespaces; give this one its own, with --cluster-namespace"
    )]
    LentToAnotherHub,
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
        "the hub's Secret {0} is in use for something else; choose another name or --cluster-namespace"
    )]
    SecretTaken(String),
    #[error(
        "the kubeconfig skips TLS verification, and the member's own authority cannot stand in: {0}; give the right certificate-authority in the kubeconfig, or let the hub send its token unverified with --insecure-skip-tls-verification"
    )]
    Unverified(String),
    #[error(
        "{endpoint} does not take the member's own tokens, as a front end such as Rancher's may not: {cause}; give a kubeconfig that leads straight to the apiserver, or use Pull mode (`flotilla token create`)"
    )]
    TokenNotAccepted { endpoint: String, cause: flotilla_control::Error },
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
    #[error("{0} is in Pull mode; `flotilla unregister` takes it out")]
    IsPull(String),
    #[error("{0} is in Push mode; `flotilla unjoin` takes it out")]
    IsPush(String),
    #[error("a token looks like abcdef.0123456789abcdef")]
    TokenMalformed,
    #[error("--ttl is too long")]
    TokenLifetime,
    #[error(
        "the hub does not accept the token: it has expired, was deleted or is another hub's; make a new one with `flotilla token create`"
    )]
    TokenRefused,
    #[error(
        "the hub's apiserver does not accept the new token; start it with --enable-bootstrap-token-auth"
    )]
    TokensDisabled,
    #[error("no token has the ID {0}")]
    NoToken(String),
    #[error("the system gives no random numbers")]
    Random,
    #[error("a hash is sha256: and 64 hexadecimal digits")]
    HashMalformed,
    #[error(
        "the hub's authority does not have the given hash, so the token was not sent; check the hash and the address"
    )]
    HashMismatch,
    #[error("cannot fetch the hub's authority: {0}")]
    NoAuthority(String),
    #[error(transparent)]
    Certificate(flotilla_agent::certificate::Error),
    #[error("installing the agent takes an administrator of the member")]
    NotAdministrator,
    #[error("the agent's image needs a name without spaces")]
    Image,
    #[error(
        "the member's Namespace {namespace} holds the agent of {cluster} at {hub}; choose another --namespace, or remove just that agent with `flotilla unregister {cluster} --agent-only`"
    )]
    OtherAgent { namespace: String, cluster: String, hub: String },
    #[error("the member's Secret {0} is in use for something else; choose another --namespace")]
    AgentSecretTaken(String),
    #[error("the member has no agent in the Namespace {0}")]
    NoAgent(String),
    #[error(
        "{0}; the token may be spent and any earlier agent dismissed, so mend that and register again with a new token"
    )]
    HalfRegistered(Box<Error>),
}

impl Error {
    pub(crate) fn check_name(name: &str) -> Result<()> {
        if names::is_valid_cluster(name) { Ok(()) } else { Err(Self::NameInvalid(name.into())) }
    }
}
