//! Every rollout policy, with those that are under way first.

use axum::{Extension, response::Response};
use flotilla_api::rollout::RolloutPhase;
use flotilla_insight::status::RolloutSummary;
use maud::{Markup, html};

use crate::{
    context::Context,
    error::Result,
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    widgets::{Tone, badge, bar, empty, message, object_link, remainder},
};

const ROWS_SHOWN: usize = 500;

pub async fn show(Extension(visit): Extension<Visit>) -> Response {
    visit.show(Page::new(Tab::Rollouts, "Rollouts", [Section::new("rollouts", &(), list)])).await
}

async fn list(context: Context, (): ()) -> Result<Markup> {
    let omission = context.omission("").await?;
    let mut all =
        Vec::from_iter(context.rollouts("").await?.iter().map(|own| RolloutSummary::new(own)));
    all.sort_by_key(|own| phase_of(own.phase).0);
    if all.is_empty() {
        return Ok(
            html! { (omission) (empty("There is no RolloutPolicy, so each change goes to all of its clusters at once.")) },
        );
    }
    Ok(html! {
        (omission)
        ul .rows { @for rollout in all.iter().take(ROWS_SHOWN) { (row(rollout)) } }
        (remainder(all.len(), ROWS_SHOWN))
    })
}

pub fn phase_of(phase: Option<RolloutPhase>) -> (Tone, &'static str) {
    match phase {
        None => (Tone::Muted, "Not begun"),
        Some(RolloutPhase::Progressing) => (Tone::Busy, "Progressing"),
        Some(RolloutPhase::WaitingForApproval) => (Tone::Warning, "Awaits approval"),
        Some(RolloutPhase::Paused) => (Tone::Warning, "Paused"),
        Some(RolloutPhase::Complete) => (Tone::Good, "Complete"),
        Some(RolloutPhase::RolledBack) => (Tone::Bad, "Rolled back"),
    }
}

/// An item of a list of the class `rows`.
pub fn row(rollout: &RolloutSummary) -> Markup {
    let (tone, phase) = phase_of(rollout.phase);
    let reached = rollout.clusters.iter().filter(|own| own.revision == rollout.revision).count();
    html! {
        li {
            (badge(tone, phase))
            div {
                (object_link(&rollout.object))
                .hint { "Revision " (rollout.revision) " is in " (reached) " of " (rollout.clusters.len()) " clusters" }
                (bar(tone, reached, rollout.clusters.len()))
            }
            .sentence { (message(&rollout.message)) }
        }
    }
}
