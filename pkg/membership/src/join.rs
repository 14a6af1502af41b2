use std::time::Duration;

use flotilla_api::{Cluster, MetaExt, condition::Condition, names};
use flotilla_control::token::Token;
use flotilla_link::{Route, SecretData};

use crate::{
    Error, Progress, Result,
    account::Account,
    apiserver::{Apiserver, poll},
    endpoint,
    hub_objects::HubObjects,
};

/// A request to add a cluster in Push mode.
pub struct Join {
    pub name: String,
    pub hub: Route,
    /// The hub's route to the member takes this endpoint, CA and proxy, but not this user.
    pub member: Route,
    /// Other routes to try, if `member` does not accept the member's own tokens.
    pub other_routes: Vec<Route>,
    /// Whether the hub may skip TLS verification, if the route does and nothing else verifies.
    pub allow_insecure: bool,
    /// Where the credentials live, on both sides. By default, where they are already.
    pub namespace: Option<String>,
    pub provider: Option<String>,
    pub region: Option<String>,
    pub zones: Vec<String>,
    /// The only namespaces that the hub may use. With none, as many as before, or else all.
    pub lent_namespaces: Vec<String>,
    /// How long to wait for Ready. Zero does not wait.
    pub wait: Duration,
    pub dry_run: bool,
}

pub async fn join(request: &Join, progress: Progress<'_>) -> Result<()> {
    Error::check_name(&request.name)?;
    let (hub, name) = (Apiserver::hub(&request.hub)?, &request.name);
    let clusters = hub.clusters().await?;
    let route = endpoint::verified(&request.member, request.allow_insecure).await?;
    let member = Apiserver::member(&route)?;
    let id = member.cluster_id().await?;
    // A joining user need not be allowed to read the hub's kube-system.
    if hub.cluster_id().await.is_ok_and(|hub_id| hub_id == id) {
        return Err(Error::MemberIsHub);
    }
    let existing = find_own(&clusters, name, &id)?;
    let recorded =
        existing.and_then(|cluster| Some(cluster.spec.secret_ref.as_ref()?.namespace.as_str()));
    let namespace = request.namespace.as_deref().or(recorded).unwrap_or(names::CLUSTER_NAMESPACE);
    let hub_id = hub.hub_id().await?;
    let account =
        Account { member: &member, cluster: name, namespace: namespace.into(), hub: &hub_id };
    if account.name() == names::IMPERSONATOR {
        return Err(Error::NameReserved(name.clone()));
    }
    let mut objects = HubObjects {
        request,
        lent: &request.lent_namespaces,
        route: route.clone(),
        hub: &hub,
        namespace,
        id: &id,
        existing,
        made_namespace: false,
        made_cluster: None,
    };
    let leftovers = objects.check(&clusters).await?;
    let lent = &account
        .lent_namespaces(&request.lent_namespaces, existing.and_then(Cluster::lent_namespaces))
        .await?;
    objects.lent = lent;
    if request.dry_run {
        progress(&format!("{name} can join (dry run: nothing was written)"));
        return Ok(());
    }

    let written = async {
        account.create(existing.is_some(), lent).await?;
        let [impersonator, main] = objects.stored().await?;
        let impersonator = match lent.is_empty() {
            true => account.token_data(names::IMPERSONATOR, impersonator, &route).await?,
            false => SecretData::new(),
        };
        let main = account.token_data(&account.name(), main, &route).await?;
        let token = Token::read(&main).map(|token| token.value).unwrap_or_default();
        let others = &request.other_routes;
        objects.route =
            endpoint::accepting(&token, &route, others, &id, request.allow_insecure).await?;
        if objects.route.endpoint() != route.endpoint() {
            let (refusing, direct) = (route.endpoint(), objects.route.endpoint());
            progress(&format!(
                "{refusing} does not take the member's own tokens, so the hub will dial {direct}"
            ));
        }
        objects.write(&leftovers, [impersonator, main], progress).await
    };
    if let Err(error) = written.await {
        if existing.is_none()
            && let Err(error) = objects.undo(&account, progress).await
        {
            progress(&format!(
                "could not undo the join ({error}); running it again will reuse what is left"
            ));
        }
        return Err(error);
    }
    account.revoke_legacy_tokens(progress).await?;
    if !lent.is_empty() {
        progress(&format!("the hub may use only these namespaces of {name}: {}", lent.join(", ")));
    }
    if request.wait.is_zero() {
        progress(&format!("{name} has joined"));
    } else {
        let version = await_ready(&hub, name, request.wait).await?;
        progress(&format!("{name} has joined and is Ready (Kubernetes {version})"));
    }
    Ok(())
}

/// This member's Cluster, if an earlier run made it.
fn find_own<'a>(clusters: &'a [Cluster], name: &str, id: &str) -> Result<Option<&'a Cluster>> {
    let has_id = |cluster: &Cluster| cluster.spec.id.as_deref() == Some(id);
    let by_name = clusters.iter().find(|cluster| cluster.metadata.name() == name);
    match (by_name, clusters.iter().find(|cluster| has_id(cluster))) {
        (Some(cluster), _) | (None, Some(cluster)) if cluster.is_leaving() => {
            Err(Error::Leaving(cluster.metadata.name().into()))
        }
        (Some(named), _) if named.is_pull() => Err(Error::IsPull(name.into())),
        (Some(named), _) if has_id(named) => Ok(Some(named)),
        (Some(_), _) => Err(Error::NameTaken(name.into())),
        (None, Some(other)) => {
            Err(Error::IdTaken { name: other.metadata.name().into(), id: id.into() })
        }
        (None, None) => Ok(None),
    }
}

/// Returns the member's Kubernetes version.
async fn await_ready(hub: &Apiserver, name: &str, wait: Duration) -> Result<String> {
    let not_joined = || Error::NotJoined(name.into());
    let read = || async { hub.get::<Cluster>("", name).await?.ok_or_else(not_joined) };
    let is_ready = |cluster: &Cluster| current_readiness(cluster).is_some_and(Condition::holds);
    if let Some(ready) = poll(wait, || async { Ok(Some(read().await?).filter(is_ready)) }).await? {
        return Ok(ready.status.and_then(|status| status.kubernetes_version).unwrap_or_default());
    }
    let wait = humantime::format_duration(wait);
    let reason = match current_readiness(&read().await?) {
        Some(ready) => ready.message.clone(),
        None => format!("the hub reported nothing within {wait}; is `flotilla serve` running?"),
    };
    Err(Error::NotReady { name: name.into(), reason })
}

/// The Ready condition, unless it was probed over a route that the spec no longer gives.
fn current_readiness(cluster: &Cluster) -> Option<&Condition> {
    cluster.ready_condition().filter(|ready| {
        ready.observed_generation.is_none_or(|seen| Some(seen) >= cluster.metadata.generation)
    })
}
