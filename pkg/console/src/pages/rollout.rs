//! One rollout: how far it is, what it waits for, its history, and how its revisions differ.

pub mod actions;
mod stages;

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, Query},
    response::Response,
};
use flotilla_api::{
    MetaExt,
    rollout::{RevisionRecord, RevisionResult},
};
use flotilla_insight::{phrases::ago, rollout};
use flotilla_rollout::Rollout;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use self::actions::Action;
use super::rollouts::phase_of;
use crate::{
    context::Context,
    error::{Error, Kind, Result},
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{Tone, badge, command, diff, empty, message, object_link, remainder, select, table},
};

const DIFFS_SHOWN: usize = 50;

/// A policy, as a URL names it.
#[derive(Clone)]
struct Name {
    /// Empty for a ClusterRolloutPolicy.
    namespace: String,
    name: String,
}

impl Name {
    fn new(namespace: &str, name: String) -> Self {
        Self { namespace: urls::namespace_in(namespace).into(), name }
    }

    fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name).trim_start_matches('/').into()
    }

    fn is(&self, policy: &Rollout) -> bool {
        (policy.metadata.namespace(), policy.metadata.name()) == (&self.namespace, &self.name)
    }

    async fn find(&self, context: &Context) -> Result<Arc<Rollout>> {
        let found = context.rollouts(&self.namespace).await?.into_iter().find(|own| self.is(own));
        found.ok_or_else(|| {
            Kind::NotFound.error(format!("you have no rollout policy named {}", self.title()))
        })
    }
}

/// The policy as a command takes it.
fn arguments(policy: &Rollout) -> String {
    match policy.metadata.namespace() {
        "" => format!("crp/{}", policy.metadata.name()),
        namespace => format!("-n {namespace} {}", policy.metadata.name()),
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Revisions {
    from: Option<u32>,
    to: Option<u32>,
}

pub async fn show(
    Extension(visit): Extension<Visit>,
    Path((namespace, name)): Path<(String, String)>,
    Query(revisions): Query<Revisions>,
) -> Response {
    let name = Name::new(&namespace, name);
    let sections = [
        Section::new("progress", &name, progress),
        Section::new("changes", &(name.clone(), revisions), comparison).titled("Changes"),
        Section::new("history", &name, history).titled("History"),
    ];
    visit.show(Page::new(Tab::Rollouts, format!("Rollout {}", name.title()), sections)).await
}

async fn progress(context: Context, name: Name) -> Result<Markup> {
    let policy = name.find(&context).await?;
    let mut offered = Vec::new();
    for action in Action::ALL {
        if action.applies_to(&policy) && action.is_allowed(&context, &policy).await? {
            offered.push(action);
        }
    }
    let ((tone, phase), url) = (phase_of(policy.status.phase), urls::rollout(&policy));
    Ok(html! {
        .heading {
            p { (badge(tone, phase)) " Revision " strong { (policy.status.revision) } span .hint { " · stable: " (policy.status.stable_revision) } }
            .actions {
                @for action in offered {
                    a .button .primary[action == Action::Approve] href={ (url) "/" (action.word()) } { (action.label(&policy)) "…" }
                }
            }
        }
        @if let Some(ready) = policy.ready() { p .notice .sentence .(tone) { (message(&ready.message)) } }
        @for warning in &policy.status.warnings { p .notice .warning { (message(warning)) } }
        (stages::draw(&policy))
        (command(format!("flotilla rollout status {}", arguments(&policy))))
    })
}

async fn comparison(context: Context, (name, revisions): (Name, Revisions)) -> Result<Markup> {
    let policy = name.find(&context).await?;
    let to = revisions.to.unwrap_or(policy.status.revision);
    let from = revisions.from.unwrap_or_else(|| rollout::predecessor(&policy, to));
    let numbers = policy
        .status
        .history
        .iter()
        .map(|own| (own.revision.to_string(), format!("Revision {}", own.revision)));
    let options = Vec::from_iter([("0".into(), "Nothing".into())].into_iter().chain(numbers));
    let changes = changes(&context, &policy, from, to).await;
    if let Err(error) = &changes
        && error.kind != Kind::NotFound
    {
        return changes;
    }
    Ok(html! {
        form .filters action={ (urls::rollout(&policy)) "#changes" } {
            (select("From", "from", &from.to_string(), &options))
            (select("To", "to", &to.to_string(), &options))
            button .button { "Compare" }
        }
        (changes.unwrap_or_else(|error| html! { (error) }))
    })
}

async fn changes(context: &Context, policy: &Rollout, from: u32, to: u32) -> Result<Markup> {
    let found =
        rollout::diff(context.hub(), policy, from, to).await.map_err(|error| match Error::from(
            error,
        ) {
            Error { kind: Kind::Forbidden, .. } => Kind::Forbidden
                .error("what a revision contains is shown to those who may edit the namespace."),
            other => other,
        })?;
    Ok(html! {
        @for change in found.changes.iter().take(DIFFS_SHOWN) { (diff::diff(object_link(&change.object), &change.before, &change.after)) }
        (remainder(found.changes.len(), DIFFS_SHOWN))
        @if found.unread > 0 { p .notice .muted { "Cluster-wide overrides differ, which you may not read." } }
        @else if found.changes.is_empty() { (empty("These revisions do not differ.")) }
    })
}

async fn history(context: Context, name: Name) -> Result<Markup> {
    let policy = name.find(&context).await?;
    if policy.status.history.is_empty() {
        return Ok(empty("It has no revision yet."));
    }
    let may_undo = Action::Undo.is_allowed(&context, &policy).await?;
    let rows = html! { @for record in policy.status.history.iter().rev() { (revision(&policy, record, may_undo)) } };
    Ok(table("Revisions", &["Revision", "Result", "Created", "Clusters", "Notes"], rows))
}

fn revision(policy: &Rollout, record: &RevisionRecord, may_undo: bool) -> Markup {
    let tone = match record.result {
        RevisionResult::Progressing => Tone::Busy,
        RevisionResult::Complete => Tone::Good,
        RevisionResult::Failed | RevisionResult::RolledBack => Tone::Bad,
        RevisionResult::Superseded => Tone::Muted,
    };
    let (number, url) = (record.revision, urls::rollout(policy));
    let is_everywhere = policy.status.clusters.iter().all(|own| own.revision == number);
    let is_earlier = !is_everywhere
        && number != policy.status.revision
        && policy.undo_target(Some(number)).is_ok();
    html! {
        tr {
            th scope="row" {
                a href={ (url) "?to=" (number) "#changes" } { "Revision " (number) }
                @if number == policy.status.stable_revision { span .hint { " stable" } }
            }
            td { (badge(tone, format!("{:?}", record.result).replace("RolledBack", "Rolled back"))) }
            td { (record.creation_time.as_ref().map(|time| ago(time.0)).unwrap_or_default()) }
            td { (policy.status.clusters.iter().filter(|own| own.revision == number).count()) }
            td .wide {
                @for text in record.change_cause.iter().chain(&record.message) { div { (text) } }
                @for own in &record.approvals { .hint { (own.user) " approved " (own.stage) } }
                @if may_undo && is_earlier { a href={ (url) "/undo?to=" (number) } { "Return to this revision…" } }
            }
        }
    }
}
