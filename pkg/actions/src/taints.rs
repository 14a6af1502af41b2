//! Editing a Cluster's taints, which is how it is cordoned and drained.

use flotilla_api::{Cluster, cluster::Taint};
use flotilla_control::Client;
use serde_json::json;

use crate::{Error, Result};

/// A Cluster's status changes often, and each change is a conflict.
const TRIES: u32 = 10;

/// Returns whether that changed the taints. `edit` may refuse, with a reason.
pub async fn edit(
    hub: &Client,
    name: &str,
    is_dry_run: bool,
    edit: impl Fn(Vec<Taint>) -> Result<Vec<Taint>, String>,
) -> Result<bool> {
    let (api, query) = (hub.of::<Cluster>(), if is_dry_run { "?dryRun=All" } else { "" });
    for _ in 0..TRIES {
        let Cluster { metadata, spec, .. } = find(hub, name).await?;
        let taints = edit(spec.taints.clone()).map_err(Error::Invalid)?;
        if taints == spec.taints {
            return Ok(false);
        }
        let patch = json!({"spec": {"taints": (!taints.is_empty()).then_some(taints)}});
        match api.patch_at(&metadata, query, patch).await {
            Err(error) if error.is_conflict() => {}
            patched => return Ok(patched.map(|_| true)?),
        }
    }
    Err(Error::Invalid(format!("the Cluster {name} keeps changing; try again")))
}

pub async fn find(hub: &Client, name: &str) -> Result<Cluster> {
    let subject = format!("cannot read the Cluster {name}");
    let found = hub.of::<Cluster>().get("", name).await;
    found.map_err(|source| Error::About { subject, source })?.ok_or_else(|| unknown(name))
}

pub fn unknown(name: &str) -> Error {
    Error::Invalid(format!("no cluster is named {name}; `flotilla get clusters` lists them"))
}
