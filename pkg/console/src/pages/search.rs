//! Where is this, anywhere in the fleet?

use std::{collections::BTreeSet, time::Duration};

use axum::{Extension, extract::Query, response::Response};
use flotilla_api::{
    ObjectId,
    search::{Match, Matches, TEXT_PATH, TextQuery},
};
use flotilla_insight::{phrases::shell_word, status::State};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    context::Context,
    error::{Kind, Result},
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{cluster_link, command, empty, object_link, remainder, table},
};

const HUB_MATCHES_SHOWN: usize = 30;
const MATCHES_SHOWN: usize = 200;
const WARNINGS_SHOWN: usize = 5;
const SEARCH_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Question {
    text: String,
    namespace: String,
    /// Resources joined by commas.
    kinds: String,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(given): Query<Question>) -> Response {
    let [text, namespace] = [&given.text, &given.namespace].map(|own| own.trim().to_owned());
    let question = Question { text, namespace, kinds: given.kinds.replace(' ', "") };
    let mut sections = Vec::new();
    if !question.text.is_empty() {
        sections.push(Section::new("hub", &question, in_hub).titled("In the hub"));
        sections.push(Section::new("members", &question, in_members).titled("In the members"));
    }
    let form = html! {
        form .filters role="search" {
            label .grow { "Name, label or image" input type="search" name="text" value=(question.text) required autofocus[sections.is_empty()]; }
            label { "Namespace" input name="namespace" value=(question.namespace) placeholder="all"; }
            label { "Kinds in the members" input name="kinds" value=(question.kinds) placeholder="pods,configmaps"; }
            button .button .primary { "Search" }
        }
        @if sections.is_empty() { (empty("Give a part of a name, an image, or a label as key=value.")) }
    };
    visit.show(Page::new(Tab::Search, "Search", sections).with_intro(form)).await
}

async fn in_hub(context: Context, Question { text, namespace, .. }: Question) -> Result<Markup> {
    let omission = context.omission(&namespace).await?;
    let ((fleet, _), wanted) = (context.status("").await?, text.to_lowercase());
    let has_it = |own: &str| own.to_lowercase().contains(&wanted);
    let clusters = fleet.clusters.iter().filter(|own| {
        let mut labels = own.labels.iter().map(|(key, value)| format!("{key}={value}"));
        namespace.is_empty() && (has_it(&own.name) || labels.any(|label| has_it(&label)))
    });
    let mut found = Vec::from_iter(
        clusters
            .map(|own| ObjectId::new("cluster.karmada.io/v1alpha1", "Cluster", None, &own.name)),
    );
    let is_match = |id: &ObjectId| {
        has_it(&id.name) && ["", id.namespace.as_deref().unwrap_or_default()].contains(&&*namespace)
    };
    found.extend(fleet.rollouts.iter().map(|own| own.object.clone()).filter(is_match));
    found.extend(
        context.bindings(&namespace).await?.iter().map(|own| own.subject()).filter(is_match),
    );
    let unplaced = fleet
        .problems
        .iter()
        .filter(|own| own.state == State::Unclaimed)
        .map(|own| own.object.clone());
    found.extend(Vec::from_iter(unplaced.filter(|id| is_match(id) && !found.contains(id))));
    if found.is_empty() {
        return Ok(
            html! { (omission) (empty("No cluster, rollout or placed object has that name.")) },
        );
    }
    Ok(html! {
        (omission)
        ul .card .plain .matches { @for id in found.iter().take(HUB_MATCHES_SHOWN) { li { (object_link(id)) } } }
        (remainder(found.len(), HUB_MATCHES_SHOWN))
    })
}

async fn in_members(
    context: Context,
    Question { text, namespace, kinds }: Question,
) -> Result<Markup> {
    let mut line = format!("flotilla search {}", shell_word(&text));
    for (flag, value) in
        [("-n", &namespace), ("-k", &kinds)].into_iter().filter(|(_, own)| !own.is_empty())
    {
        line += &format!(" {flag} {}", shell_word(value));
    }
    // The hub knows the short names. A kind that only members have goes on as it was typed.
    let reader = context.reader().await?;
    let resources = kinds.split(',').filter(|word| !word.is_empty());
    let resources = Vec::from_iter(
        resources.map(|word| reader.resolve(word).map_or(word.into(), |own| own.label())),
    );
    let query = TextQuery {
        text,
        namespace,
        resources: resources.join(","),
        limit: MATCHES_SHOWN,
        ..TextQuery::default()
    };
    let (hub, path) = (context.hub().clone(), urls::with_query(TEXT_PATH, &query));
    let found = context.subscriptions.poll(path.clone(), SEARCH_PERIOD, move || {
        let (hub, path) = (hub.clone(), path.clone());
        async move { hub.get_with_warnings::<Matches>(&path).await }
    });
    let (matches, warnings) = match found.await {
        Err(error) if error.code() == Some(403) => {
            return Err(Kind::Forbidden
                .error("you may not search the members. Each workload's page shows its Pods."));
        }
        reply => reply?,
    };
    let placed = BTreeSet::from_iter(
        context.bindings("").await.unwrap_or_default().iter().map(|own| own.subject()),
    );
    let row = |Match { cluster, api_version, kind, namespace, name, field, value }: &Match| {
        let id = ObjectId::new(api_version, kind, Some(namespace), name);
        html! {
            tr {
                td { (cluster_link(cluster)) }
                td { (kind) }
                td { (namespace) }
                td { @if placed.contains(&id) { a href=(urls::with_query(&urls::object(&id), &[("cluster", cluster)])) { (name) } } @else { (name) } }
                td { span .hint { (field) " " } @if field != "name" { code { (value) } } }
            }
        }
    };
    Ok(html! {
        @for warning in warnings.iter().take(WARNINGS_SHOWN) { p .notice .warning .sentence { (warning) } }
        (remainder(warnings.len(), WARNINGS_SHOWN))
        @if matches.items.is_empty() { (empty("Nothing has that in its name, labels or images.")) } @else {
            (table("Matches", &["Cluster", "Kind", "Namespace", "Name", "Match"], html! { @for own in &matches.items { (row(own)) } }))
            (remainder(matches.total, matches.items.len()))
        }
        (command(line))
    })
}
