//! Chooses the hub's route to a member, since the one in a kubeconfig may suit only its user.

use std::time::Duration;

use flotilla_link::{Route, certificates, walk::GUARDED_PATH};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, sleep};

use crate::{Error, Result, apiserver::Apiserver};

/// Names that an apiserver's certificate has, even if it lacks the address at which it is reached.
const SERVICE_NAMES: [&str; 2] = ["kubernetes.default.svc", "kubernetes"];
/// How long a member may take to act on a new role.
const AUTHORIZATION_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// The route itself, unless it skips TLS verification. Then one that verifies by the member's own
/// authority or the system's. If none does, only `allow_insecure` lets it pass.
pub async fn verified(route: &Route, allow_insecure: bool) -> Result<Route> {
    if !route.config.accept_invalid_certs {
        return Ok(route.clone());
    }
    let member = Apiserver::member(route)?;
    let published = member.get::<ConfigMap>("kube-system", "kube-root-ca.crt").await?;
    let roots = published.and_then(|map| certificates(map.data?.get("ca.crt")?.as_bytes()));
    let own_name = &route.config.tls_server_name;
    let names = [own_name.clone()].into_iter().chain(SERVICE_NAMES.map(|name| Some(name.into())));
    let by_member = names.filter(|_| roots.is_some()).map(|name| (roots.clone(), name));
    let mut problem = None;
    for (roots, name) in by_member.chain([(None, own_name.clone())]) {
        let mut candidate = route.clone();
        candidate.config.accept_invalid_certs = false;
        candidate.config.root_cert = roots;
        candidate.config.tls_server_name = name;
        // A small image may have no system roots.
        let Ok(server) = Apiserver::member(&candidate.anonymous()) else { continue };
        match server.client.link().walk_hops("member").await.failed() {
            None => return Ok(candidate),
            Some((_, failure)) => problem.get_or_insert(failure.problem.clone()),
        };
    }
    let problem = problem.unwrap_or_else(|| "it publishes none".into());
    if allow_insecure { Ok(route.clone()) } else { Err(Error::Unverified(problem)) }
}

/// The first route on which the member takes `token`. One of `others` is shown the token only if it
/// leads to the cluster `id`.
pub async fn accepting(
    token: &str,
    route: &Route,
    others: &[Route],
    id: &str,
    allow_insecure: bool,
) -> Result<Route> {
    let refusal = match try_token(route, token).await {
        Err(error @ Error::TokenNotAccepted { .. }) => error,
        tried => return tried.map(|()| route.clone()),
    };
    for other in others {
        let attempt = async {
            let other = verified(other, allow_insecure).await.ok()?;
            Apiserver::member(&other).ok()?.cluster_id().await.ok().filter(|found| found == id)?;
            try_token(&other, token).await.ok().map(|()| other)
        };
        if let Some(other) = attempt.await {
            return Ok(other);
        }
    }
    Err(refusal)
}

async fn try_token(route: &Route, token: &str) -> Result<()> {
    let (member, started) = (Apiserver::member(&route.with_token(token))?, Instant::now());
    loop {
        let Err(cause) = member.client.get_text(GUARDED_PATH).await else { return Ok(()) };
        match cause.code() {
            Some(403) if started.elapsed() < AUTHORIZATION_TIMEOUT => sleep(POLL).await,
            Some(401 | 403) => {
                return Err(Error::TokenNotAccepted { endpoint: route.endpoint(), cause });
            }
            _ => return Err(member.failed("try the new token")(cause)),
        }
    }
}
