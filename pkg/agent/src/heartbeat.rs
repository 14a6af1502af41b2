//! Renews the Lease, which also shows whether the hub is reachable and still accepts this agent.

use std::{convert::Infallible, time::Duration};

use flotilla_api::names::CLUSTER_NAMESPACE;
use flotilla_control::{Client, Error};
use flotilla_link::LinkError;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::RETRY;

const RENEWALS_PER_LEASE: u32 = 4;
const USUAL_LEASE_SECONDS: u64 = 40;

/// The outcome of a heartbeat.
#[derive(Clone, Copy, PartialEq)]
pub enum HubContact {
    InContact,
    CutOff,
    /// The hub answers, and no longer knows this agent.
    Dismissed,
}

pub async fn run(hub: &Client, cluster: &str, report: impl Fn(HubContact)) -> Infallible {
    let (mut failures, mut last_problem) = (0, Some(String::new()));
    loop {
        let pause = match renew(hub, cluster).await {
            Ok(lasts) => {
                if last_problem.take().is_some() {
                    info!("in contact with the hub");
                }
                report(HubContact::InContact);
                failures = 0;
                lasts / RENEWALS_PER_LEASE
            }
            Err(error) => {
                let is_dismissed = matches!(error.code(), Some(401 | 403));
                report(if is_dismissed { HubContact::Dismissed } else { HubContact::CutOff });
                let problem = Some(error.to_string());
                if last_problem != problem && is_dismissed {
                    warn!(%error, "the hub refuses this agent, so syncing has stopped; register the cluster again")
                } else if last_problem != problem {
                    warn!(%error, "cut off from the hub; repairing drift and deleting nothing until it is back")
                }
                (last_problem, failures) = (problem, u32::saturating_add(failures, 1));
                RETRY.delay(failures - 1)
            }
        };
        sleep(pause).await;
    }
}

/// Returns how long the hub lets the Lease last.
async fn renew(hub: &Client, cluster: &str) -> Result<Duration, Error> {
    let (namespace, name) = (Some(CLUSTER_NAMESPACE.into()), Some(cluster.into()));
    let lease = ObjectMeta { namespace, name, ..ObjectMeta::default() };
    let (leases, limit) = (hub.of::<Lease>(), hub.link().timeout());
    let patch = json!({"spec": {"renewTime": MicroTime(Timestamp::now())}});
    let silent = |_| Error::Unreachable(LinkError::Silence(limit).to_string());
    let renewed = timeout(limit, leases.patch(&lease, patch)).await.map_err(silent)??;
    let seconds = renewed["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(USUAL_LEASE_SECONDS);
    Ok(Duration::from_secs(seconds.max(1)))
}
