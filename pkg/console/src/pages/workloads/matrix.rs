//! Objects by clusters or, in a large fleet, by groups of clusters.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use flotilla_api::ObjectId;
use flotilla_insight::{
    status::ClusterSummary,
    workloads::{self, Copy, CopyState, Images, ready_replicas},
};
use flotilla_link::message::abridge;
use flotilla_planner::Binding;
use maud::{Markup, html};
use tokio::time::timeout;

use super::{Filter, pager};
use crate::{
    context::Context,
    error::Result,
    urls,
    widgets::{Tone, badge, count, groups, object_link, scrolling, state_of},
};

const MAX_COLUMNS: usize = 12;
const VERSIONS_SHOWN: usize = 3;
const MAX_VERSION_CHARS: usize = 24;
/// The images of thousands of copies take longer, and then follow.
const IMAGES_WAIT: Duration = Duration::from_millis(250);

struct Column<'a> {
    name: &'a str,
    clusters: BTreeSet<&'a str>,
    is_group: bool,
}

/// Each copy's version, by its object and cluster.
type Versions<'a> = HashMap<(&'a ObjectId, &'a str), String>;

/// An image's tag or, without one, the start of its digest.
fn version_of(image: &str) -> &str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
        Some((_, tag)) => tag,
        None if digest.is_empty() => "latest",
        None => digest.get(.."sha256:".len() + 8).unwrap_or(digest),
    }
}

fn versions(images: &[Images]) -> Versions<'_> {
    let with_images = images.iter().filter(|own| !own.images.is_empty());
    let versions = with_images.filter_map(|own| {
        let tags = Vec::from_iter(own.images.iter().map(|image| version_of(image)));
        Some(((own.object.as_ref()?, &*own.cluster), tags.join(" + ")))
    });
    versions.collect()
}

/// Too many clusters are grouped. If there are still too many columns, those that no row uses go.
fn columns<'a>(
    clusters: &'a [ClusterSummary],
    rows: &'a [Vec<Copy>],
    label: &str,
) -> Vec<Column<'a>> {
    let groups = groups::grouped(clusters, label);
    let single = |name| Column { name, clusters: [name].into(), is_group: false };
    let mut columns = Vec::new();
    if clusters.len() > MAX_COLUMNS && groups.len() > 1 {
        for (name, members) in groups {
            let clusters = members.into_iter().map(|own| &*own.name).collect();
            columns.push(Column { name, clusters, is_group: true });
        }
    } else {
        columns.extend(
            groups.into_iter().flat_map(|(_, members)| members).map(|own| single(&*own.name)),
        );
    }
    if columns.len() > MAX_COLUMNS {
        let used = BTreeSet::from_iter(rows.iter().flatten().map(|copy| copy.cluster));
        columns.retain(|column| !column.clusters.is_disjoint(&used));
    }
    columns
}

pub async fn render(
    context: &Context,
    bindings: &[Arc<Binding>],
    clusters: &[ClusterSummary],
    filter: &Filter,
) -> Result<Markup> {
    let mut reader = context.reader().await?;
    // A team's images come in a reply, which would be lost if it were not awaited.
    let wait = if context.own_namespaces().await?.is_some() { Duration::MAX } else { IMAGES_WAIT };
    let (images, gap) = match timeout(wait, workloads::images(&mut reader, bindings)).await {
        Ok(Ok(images)) => (images, None),
        Ok(Err(flotilla_insight::Error::WorksForbidden)) => {
            (Vec::new(), Some("Versions are left out, since you may not list Works.".into()))
        }
        Ok(Err(error)) => (Vec::new(), Some(format!("Versions are left out: {error}"))),
        Err(_) => (Vec::new(), Some("Loading the versions…".into())),
    };
    let (versions, rows) =
        (versions(&images), Vec::from_iter(bindings.iter().map(|own| workloads::copies(own))));
    let all = columns(clusters, &rows, &filter.label);
    let first = filter.column.unwrap_or(0).min(all.len().saturating_sub(1));
    let shown = &all[first..all.len().min(first + MAX_COLUMNS)];
    let heading = |column: &Column| match column.is_group {
        true => {
            Filter { group: column.name.into(), row: None, column: None, ..filter.clone() }.url()
        }
        false => urls::cluster(column.name),
    };
    let table = html! {
        table .matrix {
            thead { tr {
                th scope="col" { "Object" }
                @for column in shown {
                    th scope="col" {
                        a href=(heading(column)) { (column.name) }
                        @if column.is_group { span .hint { " (" (column.clusters.len()) ")" } }
                    }
                }
            } }
            tbody { @for (binding, copies) in bindings.iter().zip(&rows) { (row(&binding.subject(), copies, shown, &versions)) } }
        }
    };
    let noun = if all.iter().any(|own| own.is_group) { "groups" } else { "clusters" };
    Ok(html! {
        (scrolling("Objects by cluster", table))
        p .hint { (gap.unwrap_or_else(|| "A version is the tag of the image that a cluster was sent. One that differs from most in its row is marked ≠.".to_owned())) }
        (pager(noun, first, MAX_COLUMNS, all.len(), |column| Filter { column: Some(column), ..filter.clone() }))
    })
}

/// How many of the copies have each version, the commonest first.
fn tally<'a>(
    id: &'a ObjectId,
    copies: &[&Copy<'a>],
    versions: &'a Versions,
) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for version in copies.iter().filter_map(|copy| versions.get(&(id, copy.cluster))) {
        *counts.entry(version).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
}

fn row(id: &ObjectId, copies: &[Copy], columns: &[Column], versions: &Versions) -> Markup {
    let usual = tally(id, &Vec::from_iter(copies), versions).first().map(|(version, _)| *version);
    let is_shown =
        |copy: &&Copy| columns.iter().any(|column| column.clusters.contains(copy.cluster));
    let elsewhere = copies.len() - copies.iter().filter(is_shown).count();
    html! {
        tr {
            th scope="row" {
                (object_link(id))
                @if copies.is_empty() { " " (badge(Tone::Warning, "Placed nowhere")) }
                @if elsewhere > 0 { .hint { "and in " (count(elsewhere, "other cluster")) } }
            }
            @for column in columns {
                @let own = Vec::from_iter(copies.iter().filter(|copy| column.clusters.contains(copy.cluster)));
                td {
                    @if let Some(worst) = own.iter().min_by_key(|copy| copy.state) {
                        @let (tone, state) = state_of(worst.state);
                        @let counts = tally(id, &own, versions);
                        a .cell .(tone) href=(urls::with_query(&urls::object(id), &[("cluster", worst.cluster)])) title=(state) {
                            (badge(tone, summary(&own, worst, column.is_group)))
                            @for (version, count) in counts.iter().take(VERSIONS_SHOWN) {
                                @let differs = Some(*version) != usual;
                                code .differs[differs] {
                                    @if differs { "≠ " } (abridge(version, MAX_VERSION_CHARS))
                                    @if counts.len() > 1 { " ×" (count) }
                                }
                            }
                            @if counts.len() > VERSIONS_SHOWN { code { "…" } }
                        }
                    }
                }
            }
        }
    }
}

fn summary(copies: &[&Copy], worst: &Copy, is_group: bool) -> String {
    let healthy = copies.iter().filter(|copy| copy.state == CopyState::Healthy).count();
    match (worst.replicas, worst.report, worst.state) {
        _ if is_group => format!("{healthy}/{} healthy", copies.len()),
        (Some(share), Some(report), CopyState::Healthy) if report.status.is_some() => {
            format!("{}/{share} ready", ready_replicas(report))
        }
        (.., state) => state_of(state).1.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_the_tag_or_else_the_digests_start() {
        for (image, expected) in [
            ("nginx:1.27", "1.27"),
            ("nginx", "latest"),
            ("registry.example:5000/team/app", "latest"),
            ("registry.example:5000/app:v2@sha256:0123456789abcdef", "v2"),
            ("app@sha256:0123456789abcdef", "sha256:01234567"),
        ] {
            assert_eq!(version_of(image), expected);
        }
    }
}
