//! `explain`, as a page.

use flotilla_insight::{
    explain::{Autoscaler, ClusterPlacement, Explanation, policy::PolicyExplanation},
    phrases::describe,
    workloads::CopyState,
};
use maud::{Markup, html};

use crate::{
    urls,
    widgets::{
        Tone, badge, cluster_link, count, diff::names, empty, message, object_link, remainder,
        state_badge,
    },
};

const ROWS_SHOWN: usize = 50;

pub fn state_in(cluster: &ClusterPlacement) -> CopyState {
    CopyState::of(cluster.report.as_ref(), cluster.chosen)
}

/// The one in focus, and then the worst first.
pub fn holders<'a>(explanation: &'a Explanation, focus: &str) -> Vec<&'a ClusterPlacement> {
    let mut holders = Vec::from_iter(explanation.holders());
    holders.sort_by_key(|own| (own.name != focus, state_in(own)));
    holders
}

pub fn of_template(
    explanation: &Explanation,
    holders: &[&ClusterPlacement],
    graph: Markup,
) -> Markup {
    let refusals = explanation.refusals();
    let everywhere = [("text", &*explanation.object.name), ("kind", "all")];
    html! {
        @if explanation.policy.is_none() && holders.is_empty() { p .notice .warning { "No policy claims it." } }
        @for failed in explanation.failed_conditions() {
            p .notice .bad { strong { "Not " (failed.type_.to_lowercase()) ": " } (failed.message) }
        }
        @for warning in &explanation.warnings { p .notice .warning { (message(warning)) } }
        @for note in &explanation.notes { p .notice .muted .sentence { (message(note)) } }
        @if !explanation.unread.is_empty() {
            p .notice .muted { "The reasons are left out, because you may not list " (explanation.unread.join(", ")) "." }
        }
        (graph)
        h2 { "Why here" }
        @if let Some(group) = &explanation.affinity_group { p { "The clusters are from the group " strong { (group) } "." } }
        @if holders.is_empty() { (empty("It is in no cluster.")) } @else {
            ul .rows { @for cluster in holders.iter().take(ROWS_SHOWN) { (holder(cluster)) } }
        }
        @if holders.len() > ROWS_SHOWN {
            p { a href=(urls::with_query(urls::WORKLOADS, &everywhere)) { "Show all " (holders.len()) " clusters" } }
        }
        @if !refusals.is_empty() || !explanation.losers.is_empty() {
            h2 { "Why not there" }
            ul .rows {
                @for (why, clusters) in refusals.iter().take(ROWS_SHOWN) {
                    li { (badge(Tone::Muted, count(clusters.len(), "cluster"))) div { (names(clusters)) } .sentence { (why) } }
                }
                @for loser in &explanation.losers {
                    li { (badge(Tone::Muted, "Other policy")) div { (loser.policy) } .sentence { (loser.why) } }
                }
            }
        }
        @if !explanation.autoscalers.is_empty() {
            h2 { "Autoscaling" }
            ul .rows { @for own in &explanation.autoscalers { (autoscaler(own)) } }
        }
    }
}

fn holder(cluster: &ClusterPlacement) -> Markup {
    let overrides = (!cluster.overrides.is_empty()).then(|| cluster.overrides.join(", then "));
    let said = Some(cluster.report.as_ref().map_or("nothing yet".into(), describe));
    let facts = [
        ("Why", &cluster.why),
        ("Revision", &cluster.revision),
        ("Overrides", &overrides),
        ("Held", &cluster.fault),
        ("Drift", &cluster.drift),
        ("It says", &said),
        ("Cause", &cluster.cause),
    ];
    html! {
        li {
            (state_badge(state_in(cluster)))
            div {
                (cluster_link(&cluster.name))
                @if let Some(share) = cluster.replicas { span .hint { " " (count(share.unsigned_abs() as usize, "replica")) } }
            }
            dl .facts { @for (label, text) in facts { @if let Some(text) = text { dt { (label) } dd { (text) } } } }
        }
    }
}

fn autoscaler(Autoscaler { name, min_replicas, max_replicas, status }: &Autoscaler) -> Markup {
    let decision = status.as_ref().and_then(|status| status.last_decision.as_ref());
    html! {
        li {
            (badge(Tone::Muted, html! { (min_replicas) " to " (max_replicas) }))
            div { span .hint { "FederatedHPA " } (name) }
            dl .facts {
                @for proposal in decision.iter().flat_map(|own| &own.proposals) { dt { (proposal.metric) } dd { (proposal.calculation) } }
                @for limit in decision.iter().flat_map(|own| &own.limit) { dt { "Limit" } dd { (limit) } }
                dt { "Decision" }
                dd { @match status { Some(own) => { (own.desired_replicas) " replicas" }, None => "none yet" } }
            }
        }
    }
}

pub fn of_policy(policy: &PolicyExplanation) -> Markup {
    html! {
        @for condition in &policy.conditions {
            p .notice .(if condition.holds() { Tone::Good } else { Tone::Warning }) {
                strong { @if !condition.holds() { "Not " } (condition.type_) ": " } (condition.message)
            }
        }
        @for warning in &policy.warnings { p .notice .warning { (message(warning)) } }
        @if !policy.unread.is_empty() { p .notice .muted { "You may not list " (policy.unread.join(", ")) "." } }
        h2 { "Applies to" }
        @if policy.objects.is_empty() { (empty("It selects nothing.")) } @else {
            ul .rows {
                @for subject in policy.objects.iter().take(ROWS_SHOWN) {
                    li {
                        @if subject.why_not.is_some() { (badge(Tone::Muted, "Not applied")) } @else { (badge(Tone::Good, "Selected")) }
                        div { (object_link(&subject.object)) }
                        .sentence { (subject.why_not.as_deref().unwrap_or_default()) }
                    }
                }
            }
            (remainder(policy.objects.len(), ROWS_SHOWN))
        }
    }
}
