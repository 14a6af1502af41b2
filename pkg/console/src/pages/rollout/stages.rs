//! A rollout's stages, side by side.

use flotilla_api::rollout::{ClusterProgress, ClusterState, RolloutPhase, Stage, StageStatus};
use flotilla_insight::phrases::steps_of;
use flotilla_rollout::Rollout;
use maud::{Markup, html};

use crate::widgets::{Tone, badge, bar, cluster_link, remainder};

const CLUSTERS_SHOWN: usize = 8;

fn state_of(policy: &Rollout, stage: &StageStatus) -> (Tone, &'static str) {
    let (latest, phase) = (policy.status.revision, policy.status.phase);
    let is_gate = policy.next_to_approve().is_some_and(|own| own.name == stage.name);
    match stage {
        _ if stage.failed > 0 => (Tone::Bad, "Failed"),
        _ if policy.has_failed() => (Tone::Muted, "Stopped"),
        _ if stage.passed_revision == latest => (Tone::Good, "Passed"),
        _ if is_gate && phase == Some(RolloutPhase::WaitingForApproval) => {
            (Tone::Warning, "Awaits approval")
        }
        _ if stage.revision != latest => (Tone::Muted, "Not begun"),
        _ if stage.soak_start_time.is_some() => (Tone::Busy, "Soaking"),
        _ => (Tone::Busy, "Updating"),
    }
}

fn tone_of(policy: &Rollout, cluster: &ClusterProgress) -> Tone {
    match cluster.state {
        ClusterState::Failed => Tone::Bad,
        ClusterState::Skipped => Tone::Warning,
        ClusterState::Updating | ClusterState::Checking => Tone::Busy,
        ClusterState::Updated if cluster.revision == policy.status.revision => Tone::Good,
        ClusterState::Updated => Tone::Muted,
    }
}

pub fn draw(policy: &Rollout) -> Markup {
    let known =
        policy.stages().filter_map(|stage| Some((stage, policy.stage_status(&stage.name)?)));
    // The implied last stage is often empty.
    let is_shown = |(stage, status): &(&Stage, &StageStatus)| {
        status.clusters > 0 || policy.spec.stages.contains(stage)
    };
    html! { ol .stages { @for (stage, status) in known.filter(is_shown) { (card(policy, stage, status)) } } }
}

fn card(policy: &Rollout, stage: &Stage, status: &StageStatus) -> Markup {
    let (tone, state) = state_of(policy, status);
    let mut clusters =
        Vec::from_iter(policy.status.clusters.iter().filter(|own| own.stage == stage.name));
    clusters.sort_by_key(|own| tone_of(policy, own));
    let updated = clusters.iter().filter(|own| tone_of(policy, own) == Tone::Good).count();
    let steps = steps_of(stage).join(", ");
    html! {
        li .card .(tone) {
            .heading { h2 { (stage.name) } (badge(tone, state)) }
            p .hint .sentence { (if steps.is_empty() { "all at once" } else { steps.trim_start_matches("then ") }) }
            (bar(Tone::Good, updated, clusters.len()))
            p .hint { (updated) " of " (clusters.len()) " healthy on revision " (policy.status.revision) }
            ul .plain {
                @for own in clusters.iter().take(CLUSTERS_SHOWN) {
                    li title=[policy.explain(&own.name)] {
                        .heading { (cluster_link(&own.name)) (badge(tone_of(policy, own), html! { "Revision " (own.revision) })) }
                        @if let Some(message) = &own.message { p .hint .sentence { (message) } }
                    }
                }
            }
            (remainder(clusters.len(), CLUSTERS_SHOWN))
        }
    }
}
