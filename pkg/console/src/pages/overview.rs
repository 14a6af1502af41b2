//! Is anything wrong? What needs attention, and then every cluster as a tile.

use std::collections::{BTreeSet, HashMap};

use axum::{Extension, extract::Query, response::Response};
use flotilla_api::rollout::RolloutPhase;
use flotilla_insight::status::{ClusterSummary, FleetStatus, RolloutSummary};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{cluster::state_of, rollouts, workloads::namespace_choice};
use crate::{
    context::Context,
    error::Result,
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{
        Tone, badge, command, count, empty, groups, message, object_link, percent, problems,
        remainder, usage_bar,
    },
};

const ROWS_SHOWN: usize = 6;
const MAX_ROWS: usize = 1000;
/// A larger fleet gets small tiles.
const MAX_LARGE_TILES: usize = 36;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    namespace: String,
    /// What the clusters are grouped by, if not by region.
    label: String,
    /// Whether long lists are shown whole.
    all: Option<bool>,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(filter): Query<Filter>) -> Response {
    visit.show(Page::new(Tab::Overview, "Overview", [Section::new("fleet", &filter, fleet)])).await
}

async fn fleet(context: Context, filter: Filter) -> Result<Markup> {
    let (fleet, unread) = context.status(&filter.namespace).await?;
    let omission = context.omission(&filter.namespace).await?;
    let namespaces = namespace_choice(&context, &filter.namespace).await?;
    let (waiting, under_way): (Vec<_>, Vec<_>) =
        (fleet.rollouts.iter().filter(|own| !own.is_settled()))
            .partition(|own| own.phase == Some(RolloutPhase::WaitingForApproval));
    let under_way = Vec::from_iter(
        under_way.into_iter().filter(|own| own.phase != Some(RolloutPhase::RolledBack)),
    );
    let limit = if filter.all.is_some() { MAX_ROWS } else { ROWS_SHOWN };
    let more = |total: usize| {
        html! {
            @if total > limit && filter.all.is_none() {
                p { a href=(urls::with_query(urls::OVERVIEW, &Filter { all: Some(true), ..filter.clone() })) { "Show all " (total) } }
            } @else { (remainder(total, limit)) }
        }
    };
    Ok(html! {
        (figures(&fleet, waiting.len() + under_way.len()))
        h2 { "Needs attention" }
        (left_out(&unread)) (omission)
        @if fleet.problems.is_empty() && waiting.is_empty() {
            p .notice .good { "Nothing needs attention." }
        } @else {
            ul #attention .rows {
                @for problem in fleet.problems.iter().take(limit) { (problems::row(problem)) }
                @for rollout in waiting.iter().take(limit) { (approval(rollout)) }
            }
            (more(fleet.problems.len().max(waiting.len())))
        }
        @if !under_way.is_empty() {
            h2 { "Rollouts under way" }
            ul .rows { @for rollout in under_way.iter().take(limit) { (rollouts::row(rollout)) } }
            (more(under_way.len()))
        }
        .heading {
            h2 { "Clusters" }
            form .filters {
                (namespaces)
                (groups::choice(&fleet.clusters, &filter.label))
                button .button { "Show" }
            }
        }
        (tiles(&fleet, &filter.label))
        (command(html! { "flotilla status" @if !filter.namespace.is_empty() { " -n " (flotilla_insight::phrases::shell_word(&filter.namespace)) } }))
    })
}

fn left_out(unread: &BTreeSet<String>) -> Markup {
    let names = Vec::from_iter(unread.iter().map(String::as_str)).join(", ");
    html! { @if !unread.is_empty() { p .notice .muted { "This leaves out " (names) ", which you may not list." } } }
}

fn figures(fleet: &FleetStatus, rollouts: usize) -> Markup {
    let (ready, all) =
        (fleet.clusters.iter().filter(|own| own.ready).count(), fleet.clusters.len());
    html! {
        dl .figures {
            div { dt { "Clusters ready" } dd { (ready) span .hint { " of " (all) } } }
            div { dt { "Objects placed" } dd { (fleet.objects) } }
            div { dt { "Problems" } dd { (fleet.problems.len()) } }
            div { dt { "Rollouts under way" } dd { (rollouts) } }
        }
    }
}

fn approval(rollout: &RolloutSummary) -> Markup {
    html! {
        li { (badge(Tone::Warning, "Approval")) div { (object_link(&rollout.object)) } .sentence { (message(&rollout.message)) } }
    }
}

fn tiles(fleet: &FleetStatus, label: &str) -> Markup {
    if fleet.clusters.is_empty() {
        return empty(
            html! { "There is no cluster to show. An administrator adds one with " code { "flotilla join" } "." },
        );
    }
    let mut troubles = HashMap::<&str, usize>::new();
    for cluster in fleet.problems.iter().filter_map(|problem| problem.cluster.as_deref()) {
        *troubles.entry(cluster).or_default() += 1;
    }
    let is_large = fleet.clusters.len() <= MAX_LARGE_TILES;
    html! {
        .groups .small[!is_large] {
            @for (group, clusters) in groups::grouped(&fleet.clusters, label) {
                div {
                    h3 {
                        (group)
                        span .hint { " " (clusters.iter().filter(|own| own.ready).count()) " of " (clusters.len()) " ready" }
                    }
                    .tiles {
                        @for cluster in clusters {
                            (tile(cluster, troubles.get(&*cluster.name).copied().unwrap_or(0), is_large))
                        }
                    }
                }
            }
        }
    }
}

fn tile(cluster: &ClusterSummary, troubles: usize, is_large: bool) -> Markup {
    let (tone, state) = match state_of(cluster) {
        (Tone::Good, _) if troubles > 0 => (Tone::Warning, count(troubles, "problem")),
        own => own,
    };
    let loads = [("CPU", &cluster.cpu), ("Memory", &cluster.memory), ("Pods", &cluster.pods)];
    let url = urls::cluster(&cluster.name);
    if !is_large {
        let (name, highest) =
            loads.into_iter().max_by_key(|(_, usage)| usage.percent).unwrap_or(loads[0]);
        let summary = format!("{}: {state}, {name} {}", cluster.name, percent(highest));
        return html! { a .tile .(tone) href=(url) title=(summary) aria-label=(summary) { (cluster.name) (usage_bar(highest)) } };
    }
    html! {
        a .tile .(tone) href=(url) {
            .heading { strong { (cluster.name) } (badge(tone, state)) }
            .hint { (count(cluster.objects, "object")) " · " (cluster.ready_nodes) "/" (cluster.nodes) " nodes" br; "Reached " (cluster.reached) }
            .loads { @for (name, usage) in loads { span { (name) } (usage_bar(usage)) span { (percent(usage)) } } }
        }
    }
}
