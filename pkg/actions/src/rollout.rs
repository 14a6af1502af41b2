//! Steering a staged rollout. Each action waits until the hub has acted, and says what it did.

use std::time::Duration;

use flotilla_api::{
    MetaExt,
    keys::annotation,
    rollout::{RevisionResult, RolloutAction, RolloutRequest},
};
use flotilla_control::Client;
use flotilla_insight::rollout::api;
use flotilla_rollout::Rollout;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{Error, Result, require};

const HUB_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// The policy as it is now.
pub async fn reread(hub: &Client, policy: &Rollout) -> Result<Rollout> {
    let found = api(hub, policy).get(policy.metadata.namespace(), policy.metadata.name()).await?;
    found.ok_or_else(|| Error::Invalid(format!("{policy} has been deleted")))
}

/// Whether the status reflects the policy's latest edit, and its latest request.
pub fn is_current(policy: &Rollout) -> bool {
    let request = policy.metadata.annotation(annotation::ROLLOUT_REQUEST);
    Some(policy.status.observed_generation) == policy.metadata.generation
        && (request.is_none() || request == policy.status.handled_request.as_deref())
}

/// With `wanted`, it approves only if that is the latest revision.
pub async fn approve(
    hub: &Client,
    policy: &Rollout,
    stage: Option<&str>,
    wanted: Option<u32>,
) -> Result<String> {
    let latest = policy.latest().filter(|own| own.result == RevisionResult::Progressing);
    let latest =
        latest.ok_or_else(|| Error::Invalid(format!("no revision of {policy} is on its way")))?;
    let revision = latest.revision;
    require(wanted.is_none_or(|wanted| wanted == revision), || {
        format!("the latest revision is {revision}")
    })?;
    let asking = Vec::from_iter(policy.stages().filter(|own| own.approval).map(|own| &*own.name));
    let stage = stage.or(policy.next_to_approve().map(|own| &*own.name)).ok_or_else(|| {
        Error::Invalid(format!("no stage needs an approval of revision {revision}"))
    })?;
    require(asking.contains(&stage), || {
        format!("no stage named {stage:?} asks for an approval; these do: {}", asking.join(", "))
    })?;
    // A retry, or a second approver, must not open the stage after it.
    if let Some(given) = latest.approvals.iter().find(|given| given.stage == stage) {
        let user = &given.user;
        return Ok(format!(
            "{user} has already approved revision {revision} for the stage {stage}"
        ));
    }
    let (key, user) = (format!("{}{stage}", annotation::APPROVAL_PREFIX), hub.username().await?);
    let patch = json!({"metadata": {"annotations": {key: format!("{revision}/{user}")}}});
    let has_acted = |current: &Rollout| {
        let record = current.latest().filter(|own| own.revision == revision);
        record.is_none_or(|own| own.approvals.iter().any(|given| given.stage == stage))
    };
    still_latest(policy.status.revision, &write(hub, policy, patch, has_acted).await?)?;
    Ok(format!("revision {revision} is approved for the stage {stage}"))
}

pub async fn pause(hub: &Client, policy: &Rollout) -> Result<String> {
    write(hub, policy, json!({"spec": {"paused": true}}), is_current).await?;
    Ok(format!("{policy} is paused"))
}

pub async fn resume(hub: &Client, policy: &Rollout) -> Result<String> {
    // Ending a pause must not bring back a revision that failed meanwhile.
    if policy.spec.paused {
        write(hub, policy, json!({"spec": {"paused": null}}), is_current).await?;
        return Ok(format!("{policy} is no longer paused"));
    }
    require(policy.has_failed(), || {
        format!("{policy} is not paused, and its latest revision has not failed")
    })?;
    request(hub, policy, RolloutAction::Resume, None).await?;
    Ok(format!("revision {} is tried again", policy.status.revision))
}

pub async fn undo(hub: &Client, policy: &Rollout, to_revision: Option<u32>) -> Result<String> {
    let target = policy.undo_target(to_revision);
    let target = target.map_err(|why| Error::Invalid(format!("cannot undo: {why}")))?;
    request(hub, policy, RolloutAction::Undo, Some(target)).await?;
    Ok(format!(
        "the clusters return to revision {target}; the templates stay as they are, and their next edit starts a new rollout"
    ))
}

async fn request(
    hub: &Client,
    policy: &Rollout,
    action: RolloutAction,
    to_revision: Option<u32>,
) -> Result<()> {
    let (revision, time) = (policy.status.revision, Some(MicroTime(Timestamp::now())));
    let request = json!(RolloutRequest { action, revision, to_revision, time }).to_string();
    let patch = json!({"metadata": {"annotations": {annotation::ROLLOUT_REQUEST: request}}});
    still_latest(revision, &write(hub, policy, patch, is_current).await?)
}

/// Fails if a revision has come since the user looked.
pub fn still_latest(seen: u32, current: &Rollout) -> Result<()> {
    let latest = current.status.revision;
    require(latest == seen, || {
        format!("revision {latest} came meanwhile; look at it, and try again")
    })
}

/// Patches the policy, and waits until the hub has acted on that.
async fn write(
    hub: &Client,
    policy: &Rollout,
    mut patch: Value,
    has_acted: impl Fn(&Rollout) -> bool,
) -> Result<Rollout> {
    // The status changes all the time, so only the UID is a precondition.
    patch["metadata"]["uid"] = json!(policy.metadata.uid);
    let any_version = ObjectMeta { resource_version: None, ..policy.metadata.clone() };
    api(hub, policy).patch(&any_version, patch).await?;
    let acted = async {
        loop {
            match reread(hub, policy).await {
                Ok(current) if !has_acted(&current) => sleep(POLL).await,
                current => return current,
            }
        }
    };
    let late = "the request is stored, but the hub has yet to act on it";
    timeout(HUB_TIMEOUT, acted).await.map_err(|_| Error::Invalid(late.into()))?
}
