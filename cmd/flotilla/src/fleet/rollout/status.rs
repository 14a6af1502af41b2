//! `flotilla rollout status`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flotilla_actions::rollout::{is_current, reread};
use flotilla_control::Error;
use flotilla_rollout::{Reason, Rollout};
use tokio::time::sleep;

use super::PolicyArgs;
use crate::{
    flags::{GoStyleBool, positive_duration},
    terminal::{note, one_line, say, table},
};

const POLL: Duration = Duration::from_millis(250);
/// Just after an edit, the status may still be that of the last rollout.
const MIN_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 0 once the rollout is complete. It is 1 if the revision failed or was undone, or the policy cannot work."
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Wait for the rollout's end. With --watch=false, show its stages and exit
    #[arg(short, long, go_switch = true)]
    watch: bool,
    /// Give up after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    timeout: Option<Duration>,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, mut policy) = args.policy.open().await?;
    for warning in &policy.status.warnings {
        note(one_line(&format!("warning: {warning}")));
    }
    if !args.watch {
        say(format_args!("{}\n", stages(&policy)));
        return has_ended(&policy).map(|_| say(message(&policy)));
    }
    let (start, mut shown) = (Instant::now(), String::new());
    loop {
        let ended = has_ended(&policy);
        if start.elapsed() >= MIN_WAIT && !matches!(ended, Ok(false)) {
            return ended.map(|_| say(message(&policy)));
        }
        if matches!(ended, Ok(false)) && shown != message(&policy) {
            shown = message(&policy);
            say(&shown);
        }
        if args.timeout.is_some_and(|limit| start.elapsed() >= limit.max(MIN_WAIT)) {
            bail!("the time is up: {shown}");
        }
        sleep(POLL).await;
        match reread(&hub.client, &policy).await {
            Ok(current) => policy = current,
            // A rollout outlasts a restart of the hub, and so does this.
            Err(flotilla_actions::Error::Request(error)) if is_transient(&error) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn is_transient(error: &Error) -> bool {
    error.code().is_none_or(|code| code >= 500)
}

/// True if it is complete, and an error if it will not be.
fn has_ended(policy: &Rollout) -> Result<bool> {
    let Some(ready) = policy.ready().filter(|_| is_current(policy)) else { return Ok(false) };
    let failures = [Reason::RolledBack, Reason::Failed, Reason::Invalid].map(Reason::as_str);
    if failures.contains(&ready.reason.as_str()) {
        bail!(message(policy));
    }
    Ok(ready.holds())
}

fn message(policy: &Rollout) -> String {
    let ready = policy.ready().filter(|_| is_current(policy));
    one_line(ready.map_or("the hub has yet to see the policy's last edit", |ready| &ready.message))
}

fn stages(policy: &Rollout) -> String {
    let mut rows =
        table(["STAGE", "REVISION", "PASSED-REVISION", "CLUSTERS", "UPDATED", "FAILED", "SKIPPED"]);
    for stage in &policy.status.stages {
        let counts = [stage.clusters, stage.updated, stage.failed, stage.skipped];
        let numbers = [stage.revision, stage.passed_revision].into_iter().chain(counts);
        rows.add_row([one_line(&stage.name)].into_iter().chain(numbers.map(|own| own.to_string())));
    }
    rows.trim_fmt()
}
