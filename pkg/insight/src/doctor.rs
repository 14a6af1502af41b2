//! Tests the route from the hub to a member, step by step.

use std::time::{Duration, Instant};

use flotilla_api::{Cluster, names};
use flotilla_control::Client;
use flotilla_link::{
    Route, one_line,
    walk::{Failure, Walk},
};

use crate::{Error, Result};

/// The hub limits each step by the member's own timeout, which may be long.
const TIMEOUT: Duration = Duration::from_secs(600);
/// The last step, which the caller takes itself.
pub const PROXY_STEP: &str = "cluster proxy";

pub struct Diagnosis {
    pub walk: Walk,
    /// Whether every step up to the member's apiserver passed.
    pub is_linked: bool,
    /// Why this user may not use the cluster proxy. That depends on who asks, so it is no failure.
    pub proxy_refusal: Option<String>,
}

pub async fn diagnose(hub: &Route, cluster: &str) -> Result<Diagnosis> {
    let patient = Client::new(&Route { timeout: Some(TIMEOUT), ..hub.clone() })?;
    let path = names::cluster_path(cluster, "doctor");
    let mut walk: Walk = match patient.get_json(&path, "application/json").await {
        Err(error) if error.code() == Some(404) => return Err(Error::NotAGateway),
        walk => walk?,
    };
    let (is_linked, mut proxy_refusal) = (walk.failed().is_none(), None);
    if is_linked {
        let (member, started) = (Client::new(hub)?.through_proxy(cluster), Instant::now());
        match member.get_text("/version").await.err() {
            Some(refusal) if refusal.code() == Some(403) => {
                proxy_refusal = Some(refusal.to_string())
            }
            error => {
                let advice = "restore the account that acts for users in the member";
                let failure = error.map(|error| Failure::new(error, advice));
                walk.push(PROXY_STEP, started.elapsed(), failure);
            }
        }
    }
    Ok(Diagnosis { walk, is_linked, proxy_refusal })
}

/// How the Ready condition stands to a walk, which is more recent.
pub fn readiness(cluster: &Cluster, is_linked: bool) -> String {
    let Some(ready) = cluster.ready_condition() else {
        return "The cluster has not been probed yet.".into();
    };
    let since = ready.last_transition_time.0;
    match (ready.holds(), is_linked) {
        (true, true) => "The cluster is Ready.".into(),
        (true, false) => "The cluster is still Ready, until the failure has lasted.".into(),
        (false, false) => format!("The cluster has not been Ready since {since}."),
        (false, true) => {
            format!(
                "The cluster is not Ready yet, until it has passed its probes for a while. It last said: {}",
                one_line(&ready.message)
            )
        }
    }
}
