//! Approving, pausing, resuming and undoing a rollout.

use axum::{
    Extension, Form,
    extract::{Path, Query},
    response::Response,
};
use flotilla_actions::rollout as steer;
use flotilla_api::{
    MetaExt,
    rollout::{RevisionResult, Stage},
};
use flotilla_control::Client;
use flotilla_insight::rollout;
use flotilla_rollout::Rollout;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Name, Revisions, arguments, changes};
use crate::{
    context::Context,
    error::{Kind, Result},
    layout::Tab,
    page::{Visit, conclude},
    section::Section,
    urls,
    widgets::{Tone, confirmation, diff::names},
};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Approve,
    Pause,
    Resume,
    Undo,
}

/// What the preview showed. The action is taken only while that still holds.
#[derive(Deserialize)]
pub struct Seen {
    uid: String,
    revision: u32,
    paused: bool,
    stage: Option<String>,
    to: Option<u32>,
}

/// The stage that the latest revision still needs an approval for.
fn unapproved(policy: &Rollout) -> Option<&Stage> {
    let latest = policy.latest().filter(|own| own.result == RevisionResult::Progressing)?;
    policy
        .next_to_approve()
        .filter(|stage| latest.approvals.iter().all(|own| own.stage != stage.name))
}

impl Action {
    pub const ALL: [Self; 4] = [Self::Approve, Self::Pause, Self::Resume, Self::Undo];

    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Without a pause, `resume` tries a revision again.
    pub fn label(self, policy: &Rollout) -> String {
        if self == Self::Resume && !policy.spec.paused {
            "Retry".into()
        } else {
            format!("{self:?}")
        }
    }

    pub fn applies_to(self, policy: &Rollout) -> bool {
        match self {
            Self::Approve => unapproved(policy).is_some(),
            Self::Pause => !policy.spec.paused,
            Self::Resume => policy.spec.paused || policy.has_failed(),
            Self::Undo => policy.undo_target(None).is_ok(),
        }
    }

    pub async fn is_allowed(self, context: &Context, policy: &Rollout) -> Result<bool> {
        let (api, metadata) = (rollout::api(context.hub(), policy), &policy.metadata);
        let may = |verb| context.may(verb, api.resource(), metadata.namespace(), metadata.name());
        Ok(may("patch").await? && (self != Self::Approve || may("approve").await?))
    }
}

type Target = Path<(String, String, Action)>;

pub async fn preview(
    Extension(visit): Extension<Visit>,
    Path((namespace, name, action)): Target,
    Query(revisions): Query<Revisions>,
) -> Response {
    let name = Name::new(&namespace, name);
    let title = format!("{action:?} {}?", name.title());
    visit.show_once(
        Tab::Rollouts,
        title,
        Section::new("preview", &(name, action, revisions.to), effect),
    )
}

/// From the apiserver, since a watch may trail.
async fn read(hub: &Client, name: &Name) -> Result<Rollout> {
    let namespace = Some(&*name.namespace).filter(|own| !own.is_empty());
    let found = Some(rollout::find(hub, namespace, &name.name).await?).filter(|own| name.is(own));
    found
        .ok_or_else(|| Kind::NotFound.error(format!("no rollout policy is named {}", name.title())))
}

async fn effect(
    context: Context,
    (name, action, to): (Name, Action, Option<u32>),
) -> Result<Markup> {
    let policy = read(context.hub(), &name).await?;
    if !action.is_allowed(&context, &policy).await? {
        return Err(Kind::Forbidden.error(format!("you may not {} {policy}", action.word())));
    }
    let (latest, back) = (policy.status.revision, urls::rollout(&policy));
    let mut fields = vec![
        ("uid", policy.metadata.uid().into()),
        ("revision", latest.to_string()),
        ("paused", policy.spec.paused.to_string()),
    ];
    let (mut line, mut compared) =
        (format!("flotilla rollout {} {}", action.word(), arguments(&policy)), None);
    let effect = match action {
        Action::Approve if let Some(Stage { name: stage, .. }) = unapproved(&policy) => {
            let clusters = policy.status.clusters.iter().filter(|own| own.stage == *stage);
            fields.push(("stage", stage.clone()));
            line += &format!(" --stage {stage} --revision {latest}");
            compared = Some((rollout::predecessor(&policy, latest), latest));
            html! {
                "The stage " strong { (stage) } " may begin with revision " strong { (latest) } ". Its clusters are "
                (names(&Vec::from_iter(clusters.map(|own| &own.name)))) "."
            }
        }
        Action::Undo => {
            let target = policy.undo_target(to).map_err(|why| Kind::Invalid.error(why))?;
            fields.push(("to", target.to_string()));
            line += &format!(" --to-revision {target}");
            compared = Some((latest, target));
            html! {
                "Every cluster returns to revision " strong { (target) } " at once, with no stages. "
                "The templates stay as they are, and their next edit starts a new rollout."
            }
        }
        _ if !action.applies_to(&policy) => {
            let message = format!("{policy} has nothing to {} now.", action.word());
            return Ok(
                html! { p .notice .muted { (message) } p { a .button href=(back) { "Go back" } } },
            );
        }
        Action::Resume if policy.spec.paused => {
            html! { "The pause ends, and revision " (latest) " goes on through its stages." }
        }
        Action::Resume => {
            compared = Some((rollout::predecessor(&policy, latest), latest));
            html! { "Revision " strong { (latest) } ", which failed or was taken back, is tried again." }
        }
        Action::Pause | Action::Approve => {
            html! { "No further cluster gets a new revision until you resume. A failure is still rolled back." }
        }
    };
    let diff = match compared {
        Some((from, to)) => {
            changes(&context, &policy, from, to).await.unwrap_or_else(|error| html! { (error) })
        }
        None => html! {},
    };
    let tone = if action == Action::Undo { Tone::Bad } else { Tone::Busy };
    Ok(
        html! { p { (effect) } (diff) (confirmation(tone, &action.label(&policy), &line, &back, &fields)) },
    )
}

pub async fn confirm(
    Extension(visit): Extension<Visit>,
    Path((namespace, name, action)): Target,
    Form(seen): Form<Seen>,
) -> Response {
    let name = Name::new(&namespace, name);
    let back = urls::rollout_named(&name.namespace, &name.name);
    conclude(take(&visit.session.client, &name, action, seen).await, &back)
}

async fn take(hub: &Client, name: &Name, action: Action, seen: Seen) -> Result<()> {
    let policy = read(hub, name).await?;
    steer::still_latest(seen.revision, &policy)?;
    if (policy.metadata.uid(), policy.spec.paused) != (&seen.uid, seen.paused) {
        return Err(
            Kind::Invalid.error(format!("{policy} changed meanwhile; look at it, and try again"))
        );
    }
    match action {
        Action::Approve => {
            steer::approve(hub, &policy, seen.stage.as_deref(), Some(seen.revision)).await
        }
        Action::Pause => steer::pause(hub, &policy).await,
        Action::Resume => steer::resume(hub, &policy).await,
        Action::Undo => steer::undo(hub, &policy, seen.to).await,
    }?;
    Ok(())
}
