//! One cluster: whether it can be reached, its capacity, what runs there, and its events.

pub mod actions;
mod hops;

use axum::{
    Extension,
    extract::{Path, Query},
    response::Response,
};
use flotilla_api::{
    Cluster,
    cluster::TaintEffect,
    condition::{self, SETTLED},
    keys::taint::UNSCHEDULABLE,
};
use flotilla_control::Resource;
use flotilla_insight::{
    phrases::describe,
    status::ClusterSummary,
    workloads::{self, Copy},
};
use flotilla_planner::Binding;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::{
    context::Context,
    error::{Kind, Result},
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{
        Tone, badge, bar, count, empty, events, message, meter, object_link, problems, state_badge,
    },
};

const OBJECTS_SHOWN: usize = 50;

/// What the preview of a drain found, by which its progress is measured.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    /// How many objects were there.
    had: Option<usize>,
    /// How many of them were to leave.
    leaving: Option<usize>,
}

pub async fn show(
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
    Query(drain): Query<Drain>,
) -> Response {
    let sections = [
        Section::new("summary", &(name.clone(), drain), summary),
        Section::new("hops", &name, hops::walk).titled("The way there"),
        Section::new("objects", &name, objects).titled("What runs here"),
        Section::new("events", &name, recent_events).titled("Events"),
    ];
    visit.show(Page::new(Tab::Overview, format!("Cluster {name}"), sections)).await
}

fn has_cordon(cluster: &ClusterSummary, effect: TaintEffect) -> bool {
    cluster.taints.iter().any(|taint| taint.key == UNSCHEDULABLE && taint.effect == effect)
}

pub fn state_of(cluster: &ClusterSummary) -> (Tone, String) {
    let tone = match cluster.state.as_str() {
        _ if !cluster.ready => Tone::Bad,
        "Ready" => Tone::Good,
        _ => Tone::Muted,
    };
    (tone, cluster.state.replace(',', ", "))
}

/// Each binding that has a copy in the cluster, the worst first.
fn copies_in<'a>(
    bindings: &'a [std::sync::Arc<Binding>],
    name: &str,
) -> Vec<(&'a Binding, Copy<'a>)> {
    let here = |binding: &'a std::sync::Arc<Binding>| {
        Some((&**binding, workloads::copies(binding).into_iter().find(|own| own.cluster == name)?))
    };
    let mut copies = Vec::from_iter(bindings.iter().filter_map(here));
    copies.sort_by_key(|(_, copy)| copy.state);
    copies
}

async fn summary(context: Context, (name, drain): (String, Drain)) -> Result<Markup> {
    let (fleet, _) = context.status("").await?;
    let unknown = || Kind::NotFound.error(format!("you have no cluster named {name}"));
    let cluster = fleet.clusters.iter().find(|own| own.name == name).ok_or_else(unknown)?;
    let may_edit = context.may("patch", &Resource::of::<Cluster>(), "", &name).await?;
    let is_draining = has_cordon(cluster, TaintEffect::NoExecute);
    let is_cordoned = is_draining || has_cordon(cluster, TaintEffect::NoSchedule);
    let progress = match is_draining {
        true => drain_progress(&copies_in(&context.bindings("").await?, &name), drain),
        false => html! {},
    };
    let own_problems =
        fleet.problems.iter().filter(|own| own.object.kind == "Cluster" && own.object.name == name);
    let ((tone, state), url) = (state_of(cluster), urls::cluster(&name));
    Ok(html! {
        .heading {
            (badge(tone, state))
            @if may_edit {
                .actions {
                    @if is_cordoned { a .button href={ (url) "/uncordon" } { "Uncordon…" } }
                    @else { a .button href={ (url) "/cordon" } { "Cordon…" } }
                    @if !is_draining { a .button href={ (url) "/drain" } { "Drain…" } }
                }
            }
        }
        @for problem in own_problems { p .notice .sentence .(problems::tone_of(problem.state)) { (message(&problem.detail)) } }
        (progress)
        .columns {
            (facts(cluster))
            .card {
                h2 { "Requested of capacity" }
                (meter("cpu", &cluster.cpu)) (meter("memory", &cluster.memory)) (meter("pods", &cluster.pods))
            }
        }
    })
}

fn facts(cluster: &ClusterSummary) -> Markup {
    html! {
        dl .card .facts {
            dt { "Reached" } dd { (cluster.reached) }
            dt { "Region" } dd { (cluster.region.as_deref().unwrap_or("none")) }
            dt { "Kubernetes" } dd { (cluster.version.as_deref().unwrap_or("unknown")) }
            dt { "Nodes" } dd { (cluster.ready_nodes) " of " (cluster.nodes) " ready" }
            dt { "Labels" }
            dd {
                @for (key, value) in &cluster.labels { code .tag { (key) "=" (value) } " " }
                @if cluster.labels.is_empty() { "none" }
            }
            dt { "Taints" }
            dd {
                @for taint in &cluster.taints {
                    code .tag { (taint.key) @if let Some(value) = &taint.value { "=" (value) } ":" (taint.effect.as_str()) } " "
                }
                @if cluster.taints.is_empty() { "none" }
            }
        }
    }
}

fn drain_progress(remaining: &[(&Binding, Copy)], Drain { had, leaving }: Drain) -> Markup {
    let remain = count(remaining.len(), "object");
    html! {
        .card #drain {
            h2 { "Drain" }
            @if let Some((had, leaving)) = had.zip(leaving) {
                @let gone = had.saturating_sub(remaining.len()).min(leaving);
                @let tone = if gone == leaving { Tone::Good } else { Tone::Busy };
                p { (badge(tone, html! { (gone) " of " (leaving) " have left" })) " " (remain) " still here." }
                (bar(tone, if leaving == 0 { 1 } else { gone }, leaving.max(1)))
            } @else {
                p { "All that can leave is moved away. " (remain) " still here." }
            }
        }
    }
}

async fn objects(context: Context, name: String) -> Result<Markup> {
    let omission = context.omission("").await?;
    let bindings = context.bindings("").await?;
    let copies = copies_in(&bindings, &name);
    if copies.is_empty() {
        return Ok(html! { (omission) (empty("Nothing is placed here.")) });
    }
    let all = urls::with_query(urls::WORKLOADS, &[("cluster", &*name), ("kind", "all")]);
    Ok(html! {
        (omission)
        ul .rows {
            @for (binding, copy) in copies.iter().take(OBJECTS_SHOWN) {
                @let moving = condition::find(&binding.status.conditions, SETTLED).filter(|own| !own.holds());
                li {
                    (state_badge(copy.state))
                    div { (object_link(&binding.subject())) }
                    .sentence {
                        (copy.report.map_or("the member has not reported on it".into(), describe))
                        @if let Some(moving) = moving { "; " (moving.message) }
                    }
                }
            }
        }
        @if copies.len() > OBJECTS_SHOWN { p { a href=(all) { "Show all " (copies.len()) } } }
    })
}

/// The hub's events about the Cluster, and the member's warnings.
async fn recent_events(context: Context, name: String) -> Result<Markup> {
    let query = |namespace: &str, fields: &str| flotilla_control::Query {
        fields: fields.into(),
        ..flotilla_control::Query::namespace(namespace)
    };
    let mut sources = Vec::new();
    for scope in context.scopes("").await? {
        sources.push((Some(&*name), query(scope.as_deref().unwrap_or_default(), "type=Warning")));
        sources.extend(scope.is_none().then(|| {
            (None, query("", &format!("involvedObject.kind=Cluster,involvedObject.name={name}")))
        }));
    }
    events::list(&context, &sources, &|_| true).await
}
