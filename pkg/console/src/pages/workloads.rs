//! What runs where, at which version?

pub mod matrix;

use std::{collections::BTreeSet, sync::Arc};

use axum::{Extension, extract::Query, response::Response};
use flotilla_api::MetaExt;
use flotilla_insight::workloads::{CopyState, copies, is_workload};
use flotilla_planner::Binding;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::{
    context::Context,
    error::Result,
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{empty, groups, select},
};

const ROWS_PER_PAGE: usize = 30;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of a name.
    text: String,
    namespace: String,
    /// `all`, or empty for the kinds that run Pods.
    kind: String,
    /// `unhealthy`, or empty.
    state: String,
    /// What the clusters are grouped by, if not by region.
    label: String,
    /// Only the clusters of this group.
    group: String,
    cluster: String,
    /// The first row and column that are shown.
    row: Option<usize>,
    column: Option<usize>,
}

impl Filter {
    fn url(&self) -> String {
        urls::with_query(urls::WORKLOADS, self)
    }

    /// `clusters` is `None` for all.
    fn admits(&self, binding: &Binding, clusters: Option<&BTreeSet<&str>>) -> bool {
        let is_named = binding.spec.resource.name.contains(&self.text.trim().to_lowercase());
        if !is_named || !(self.kind == "all" || is_workload(binding)) {
            return false;
        }
        if clusters.is_none() && self.state.is_empty() {
            return true;
        }
        let mut copies = copies(binding);
        copies.retain(|copy| clusters.is_none_or(|names| names.contains(copy.cluster)));
        match self.state.is_empty() {
            _ if copies.is_empty() => clusters.is_none(),
            true => true,
            false => copies.iter().any(|copy| copy.state != CopyState::Healthy),
        }
    }
}

pub async fn show(Extension(visit): Extension<Visit>, Query(filter): Query<Filter>) -> Response {
    visit
        .show(Page::new(Tab::Workloads, "Workloads", [Section::new("matrix", &filter, workloads)]))
        .await
}

pub async fn namespace_choice(context: &Context, chosen: &str) -> Result<Markup> {
    let (all, names) = match context.own_namespaces().await? {
        Some(own) => ("Mine".into(), own),
        None => {
            let bindings = context.bindings("").await?;
            let names =
                BTreeSet::from_iter(bindings.iter().flat_map(|own| &own.metadata.namespace));
            ("All".into(), names.into_iter().cloned().collect())
        }
    };
    let options =
        [(String::new(), all)].into_iter().chain(names.into_iter().map(|own| (own.clone(), own)));
    Ok(select("Namespace", "namespace", chosen, &Vec::from_iter(options)))
}

async fn workloads(context: Context, filter: Filter) -> Result<Markup> {
    let mut clusters = context.status("").await?.0.clusters;
    let group_by = groups::choice(&clusters, &filter.label);
    clusters.sort_by(|a, b| a.name.cmp(&b.name));
    clusters.retain(|own| ["", groups::group_of(own, &filter.label)].contains(&&*filter.group));
    clusters.retain(|own| ["", &own.name].contains(&&*filter.cluster));
    let place = [&filter.cluster, &filter.group].into_iter().find(|name| !name.is_empty());
    let names = place.map(|_| BTreeSet::from_iter(clusters.iter().map(|own| &*own.name)));

    let mut bindings = context.bindings(&filter.namespace).await?;
    let is_filtered = !bindings.is_empty() || !filter.namespace.is_empty();
    bindings.retain(|binding| filter.admits(binding, names.as_ref()));
    let order =
        |own: &Arc<Binding>| (own.metadata.namespace().to_owned(), own.spec.resource.name.clone());
    bindings.sort_by_cached_key(order);
    let last_page = bindings.len().saturating_sub(1) / ROWS_PER_PAGE * ROWS_PER_PAGE;
    let first = filter.row.unwrap_or(0).min(last_page);
    let rows = &bindings[first..bindings.len().min(first + ROWS_PER_PAGE)];
    let matrix = match rows {
        [] if is_filtered => empty("Nothing matches these filters."),
        [] => {
            empty("Nothing is placed yet. Apply a workload and a PropagationPolicy to see it here.")
        }
        rows => matrix::render(&context, rows, &clusters, &filter).await?,
    };
    let omission = context.omission(&filter.namespace).await?;
    let namespaces = namespace_choice(&context, &filter.namespace).await?;
    let options =
        |all: [(&str, &str); 2]| all.map(|(value, text)| (value.to_owned(), text.to_owned()));
    let everywhere = Filter {
        group: String::new(),
        cluster: String::new(),
        row: None,
        column: None,
        ..filter.clone()
    };
    Ok(html! {
        form .filters {
            label { "Name" input type="search" name="text" value=(filter.text); }
            (namespaces)
            (select("Kinds", "kind", &filter.kind, &options([("", "Workloads"), ("all", "All")])))
            (select("State", "state", &filter.state, &options([("", "Any"), ("unhealthy", "Not healthy")])))
            @if place.is_none() { (group_by) } @else {
                @for (name, value) in [("label", &filter.label), ("group", &filter.group), ("cluster", &filter.cluster)] {
                    input type="hidden" name=(name) value=(value);
                }
            }
            button .button { "Show" }
        }
        @if let Some(place) = place { p { "Only in " strong { (place) } ". " a href=(everywhere.url()) { "Show the whole fleet" } } }
        (omission) (matrix)
        (pager("objects", first, ROWS_PER_PAGE, bindings.len(), |row| Filter { row: Some(row), column: None, ..filter.clone() }))
    })
}

fn pager(
    noun: &str,
    first: usize,
    size: usize,
    total: usize,
    from: impl Fn(usize) -> Filter,
) -> Markup {
    html! {
        @if total > size {
            p .actions {
                span .hint { (first + 1) "–" (total.min(first + size)) " of " (total) " " (noun) }
                @if first > 0 { a .button href=(from(first.saturating_sub(size)).url()) { "Previous " (noun) } }
                @if first + size < total { a .button href=(from(first + size).url()) { "Next " (noun) } }
            }
        }
    }
}
