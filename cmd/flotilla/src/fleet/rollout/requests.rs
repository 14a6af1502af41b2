//! The `flotilla rollout` commands that write to the policy.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_api::{
    keys::annotation,
    rollout::{RevisionResult, RolloutAction, RolloutRequest},
};
use flotilla_insight::rollout;
use flotilla_rollout::Rollout;
use k8s_openapi::{
    api::authentication::v1::SelfSubjectReview,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Hub, PolicyArgs, reread, status::is_current};
use crate::terminal::{one_line, say};

const HUB_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

pub async fn approve(args: &PolicyArgs, stage: Option<&str>, wanted: Option<u32>) -> Result<()> {
    let (hub, policy) = args.open().await?;
    let latest = policy.latest().filter(|own| own.result == RevisionResult::Progressing);
    let latest = latest.with_context(|| format!("no revision of {policy} is on its way"))?;
    let revision = latest.revision;
    ensure!(wanted.is_none_or(|wanted| wanted == revision), "the latest revision is {revision}");
    let asking = Vec::from_iter(policy.stages().filter(|own| own.approval).map(|own| &*own.name));
    let stage = stage.or(policy.next_to_approve().map(|own| &*own.name));
    let stage =
        stage.with_context(|| format!("no stage needs an approval of revision {revision}"))?;
    ensure!(
        asking.contains(&stage),
        "no stage named {stage:?} asks for an approval; these do: {}",
        asking.join(", ")
    );
    // A retry, or a second approver, must not open the stage after it.
    if let Some(given) = latest.approvals.iter().find(|given| given.stage == stage) {
        say(one_line(&format!(
            "{} has already approved revision {revision} for the stage {stage}",
            given.user
        )));
        return Ok(());
    }
    let review = hub.client.of::<SelfSubjectReview>().create(&SelfSubjectReview::default()).await?;
    let user = review["status"]["userInfo"]["username"].as_str().unwrap_or_default();
    let key = format!("{}{stage}", annotation::APPROVAL_PREFIX);
    let patch = json!({"metadata": {"annotations": {key: format!("{revision}/{user}")}}});
    write(&hub, &policy, patch, |current| {
        let record = current.latest().filter(|own| own.revision == revision);
        record.is_none_or(|own| own.approvals.iter().any(|given| given.stage == stage))
    })
    .await
    .and_then(|current| still_latest(&policy, &current))?;
    say(one_line(&format!("revision {revision} is approved for the stage {stage}")));
    Ok(())
}

pub async fn pause(args: &PolicyArgs) -> Result<()> {
    let (hub, policy) = args.open().await?;
    write(&hub, &policy, json!({"spec": {"paused": true}}), is_current).await?;
    say(format_args!("{policy} is paused"));
    Ok(())
}

pub async fn resume(args: &PolicyArgs) -> Result<()> {
    let (hub, policy) = args.open().await?;
    // Ending a pause must not bring back a revision that failed meanwhile.
    if policy.spec.paused {
        write(&hub, &policy, json!({"spec": {"paused": null}}), is_current).await?;
        say(format_args!("{policy} is no longer paused"));
        return Ok(());
    }
    ensure!(policy.has_failed(), "{policy} is not paused, and its latest revision has not failed");
    request(&hub, &policy, RolloutAction::Resume, None).await?;
    say(format_args!("revision {} is tried again", policy.status.revision));
    Ok(())
}

pub async fn undo(args: &PolicyArgs, to_revision: Option<u32>) -> Result<()> {
    let (hub, policy) = args.open().await?;
    let target = policy.undo_target(to_revision).map_err(|why| anyhow!("cannot undo: {why}"))?;
    request(&hub, &policy, RolloutAction::Undo, Some(target)).await?;
    say(format_args!(
        "the clusters return to revision {target}; the templates stay as they are, and their next edit starts a new rollout"
    ));
    Ok(())
}

async fn request(
    hub: &Hub,
    policy: &Rollout,
    action: RolloutAction,
    to_revision: Option<u32>,
) -> Result<()> {
    let (revision, time) = (policy.status.revision, Some(MicroTime(Timestamp::now())));
    let request = json!(RolloutRequest { action, revision, to_revision, time }).to_string();
    let patch = json!({"metadata": {"annotations": {annotation::ROLLOUT_REQUEST: request}}});
    still_latest(policy, &write(hub, policy, patch, is_current).await?)
}

fn still_latest(before: &Rollout, after: &Rollout) -> Result<()> {
    let latest = after.status.revision;
    ensure!(
        latest == before.status.revision,
        "revision {latest} came meanwhile; look at it, and try again"
    );
    Ok(())
}

/// Patches the policy, and waits until the hub has acted on that.
async fn write(
    hub: &Hub,
    policy: &Rollout,
    mut patch: Value,
    has_acted: impl Fn(&Rollout) -> bool,
) -> Result<Rollout> {
    // The status changes all the time, so only the UID is a precondition.
    patch["metadata"]["uid"] = json!(policy.metadata.uid);
    let any_version = ObjectMeta { resource_version: None, ..policy.metadata.clone() };
    rollout::api(&hub.client, policy).patch(&any_version, patch).await?;
    let acted = async {
        loop {
            match reread(hub, policy).await {
                Ok(current) if !has_acted(&current) => sleep(POLL).await,
                current => return current,
            }
        }
    };
    timeout(HUB_TIMEOUT, acted)
        .await
        .context("the request is stored, but the hub has yet to act on it")?
}
