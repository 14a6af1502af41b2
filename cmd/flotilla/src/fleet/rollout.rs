//! `flotilla rollout`: following and steering a staged rollout.

mod status;

use anyhow::{Result, bail};
use flotilla_actions::rollout::{approve, pause, resume, undo};
use flotilla_api::rollout::RevisionRecord;
use flotilla_control::Client;
use flotilla_insight::{phrases::ago, rollout};
use flotilla_rollout::Rollout;

use super::{Hub, plan::print};
use crate::{
    flags::HubArgs,
    terminal::{Format, note, one_line, say, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a rollout's progress, and wait for its end
    Status(status::Args),
    /// List the revisions that are kept, and what became of each
    History {
        #[command(flatten)]
        policy: PolicyArgs,
        /// Print them as data
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Show how two revisions differ, with secret values masked
    Diff {
        #[command(flatten)]
        policy: PolicyArgs,
        /// The older revision [default: the last before --to that was complete]
        #[arg(long, value_name = "REVISION")]
        from: Option<u32>,
        /// The newer revision [default: the latest]
        #[arg(long, value_name = "REVISION")]
        to: Option<u32>,
        /// Print the difference as data
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Let a stage begin with the latest revision
    Approve {
        #[command(flatten)]
        policy: PolicyArgs,
        /// The stage [default: the next one that asks for an approval, even if it has one]
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,
        /// Approve only if this is still the latest revision
        #[arg(long, value_name = "REVISION")]
        revision: Option<u32>,
    },
    /// Give no further cluster a new revision until `resume`
    Pause(PolicyArgs),
    /// End a pause or, if there is none, try a revision that failed again
    Resume(PolicyArgs),
    /// Return every cluster to an earlier revision at once, and leave the templates as they are
    #[command(aliases = ["rollback", "abort"])]
    Undo {
        #[command(flatten)]
        policy: PolicyArgs,
        /// A revision that was complete [default: the last one]
        #[arg(long, value_name = "REVISION")]
        to_revision: Option<u32>,
    },
}

#[derive(clap::Args)]
pub struct PolicyArgs {
    /// A RolloutPolicy or, if there is none of that name, a ClusterRolloutPolicy; crp/NAME is always the latter
    name: String,
    /// The policy's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

impl PolicyArgs {
    async fn open(&self) -> Result<(Hub, Rollout)> {
        let hub = Hub::connect(&self.hub).await?;
        let namespace = self.namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
        let (is_namespaced, name) = match self.name.split_once('/') {
            None => (true, self.name.as_str()),
            Some((kind, name)) => match &*hub.reader().await?.resolve(kind)?.kind {
                "RolloutPolicy" => (true, name),
                "ClusterRolloutPolicy" => (false, name),
                _ => bail!(
                    "give the name of a rollout policy; `flotilla get rolloutpolicies` lists them"
                ),
            },
        };
        let found = rollout::find(&hub.client, is_namespaced.then_some(namespace), name).await?;
        Ok((hub, found))
    }
}

async fn steer(
    args: &PolicyArgs,
    action: impl AsyncFnOnce(&Client, &Rollout) -> flotilla_actions::Result<String>,
) -> Result<()> {
    let (hub, policy) = args.open().await?;
    say(one_line(&action(&hub.client, &policy).await?));
    Ok(())
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Status(args) => status::run(args).await,
            Self::History { policy, output } => {
                let (_, found) = policy.open().await?;
                match output {
                    Some(format) => format.print(&found.status.history)?,
                    None => say(history(&found)),
                }
                Ok(())
            }
            Self::Diff { policy, from, to, output } => diff(&policy, from, to, output).await,
            Self::Approve { policy, stage, revision } => {
                steer(&policy, async |hub, own| approve(hub, own, stage.as_deref(), revision).await)
                    .await
            }
            Self::Pause(policy) => steer(&policy, pause).await,
            Self::Resume(policy) => steer(&policy, resume).await,
            Self::Undo { policy, to_revision } => {
                steer(&policy, async |hub, own| undo(hub, own, to_revision).await).await
            }
        }
    }
}

fn history(policy: &Rollout) -> String {
    let mut rows =
        table(["REVISION", "RESULT", "CREATED", "CLUSTERS", "APPROVED", "CHANGE-CAUSE", "MESSAGE"]);
    for record in &policy.status.history {
        let RevisionRecord { revision, result, creation_time, approvals, .. } = record;
        let mark = if *revision == policy.status.stable_revision { " (stable)" } else { "" };
        let holders = policy.status.clusters.iter().filter(|own| own.revision == *revision);
        let approvals = approvals.iter().map(|own| format!("{} by {}", own.stage, own.user));
        let cells = [
            format!("{revision}{mark}"),
            format!("{result:?}"),
            creation_time.as_ref().map(|time| ago(time.0)).unwrap_or_default(),
            holders.count().to_string(),
            Vec::from_iter(approvals).join(", "),
            record.change_cause.clone().unwrap_or_default(),
            record.message.clone().unwrap_or_default(),
        ];
        rows.add_row(cells.map(|cell| one_line(&cell)));
    }
    rows.trim_fmt()
}

async fn diff(
    policy: &PolicyArgs,
    from: Option<u32>,
    to: Option<u32>,
    output: Option<Format>,
) -> Result<()> {
    let (hub, policy) = policy.open().await?;
    let to = to.unwrap_or(policy.status.revision);
    let from = from.unwrap_or_else(|| rollout::predecessor(&policy, to));
    let diff = rollout::diff(&hub.client, &policy, from, to).await?;
    if let Some(format) = output {
        return format.print(&diff);
    }
    say(format_args!("From revision {from} to {to}, objects that differ: {}.", diff.changes.len()));
    for change in &diff.changes {
        say(format_args!("\n{}", one_line(&change.object.to_string())));
        print::diff(&change.before, &change.after)?
            .iter()
            .for_each(|line| say(format_args!("  {line}")));
    }
    if diff.unread > 0 {
        note("warning: cluster-wide overrides differ too, which you may not read");
    }
    Ok(())
}
