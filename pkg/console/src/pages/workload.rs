//! One object: why it is where it is, and how each copy is doing.

mod differences;
mod graph;
mod logs;
mod reasons;

use axum::{
    Extension,
    extract::{Path, Query},
    response::Response,
};
use flotilla_api::ObjectId;
use flotilla_insight::{
    explain::{self, Report},
    phrases::{kind_word, shell_word},
    workloads::copies,
};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    context::Context,
    error::{Kind, Result},
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{command, events},
};

/// How many members are asked for their Pods and events.
const CLUSTERS_SHOWN: usize = 6;

/// The copy to show first, and the container whose log is followed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Focus {
    cluster: String,
    pod: String,
    container: String,
}

#[derive(Clone)]
struct Subject {
    namespace: String,
    /// A word that kubectl would take.
    kind: String,
    name: String,
    focus: Focus,
}

impl Subject {
    async fn find(&self, context: &Context) -> Result<(ObjectId, Value)> {
        let resource = context.reader().await?.resolve(&self.kind)?;
        let object = explain::find(context.hub(), &resource, &self.namespace, &self.name).await?;
        let id = ObjectId::of(&object).ok_or(Kind::Invalid.error("the object has no name"))?;
        Ok((id, object))
    }

    /// The clusters that have copies: the one in focus, and then the worst first.
    async fn clusters(&self, context: &Context, id: &ObjectId) -> Result<Vec<String>> {
        let Some(binding) = context.binding(id).await? else { return Ok(Vec::new()) };
        let mut copies = copies(&binding);
        copies.sort_by_key(|copy| (copy.cluster != self.focus.cluster, copy.state));
        Ok(copies.iter().map(|copy| copy.cluster.into()).collect())
    }
}

/// The object as a command takes it.
fn arguments(id: &ObjectId) -> String {
    let namespace = id.namespace.as_ref().map(|own| format!("-n {own} ")).unwrap_or_default();
    format!("{namespace}{}", shell_word(&format!("{}/{}", kind_word(id), id.name)))
}

pub async fn show(
    Extension(visit): Extension<Visit>,
    Path((namespace, kind, name)): Path<(String, String, String)>,
    Query(focus): Query<Focus>,
) -> Response {
    let namespace = urls::namespace_in(&namespace).to_owned();
    let title = format!("{namespace}/{name}").trim_start_matches('/').to_owned();
    let is_ours = kind.ends_with(".karmada.io") || kind.ends_with(".flotilla.io");
    let subject = Subject { namespace, kind, name, focus };
    let mut sections = vec![Section::new("placement", &subject, placement)];
    if !is_ours {
        sections.extend([
            Section::new("overrides", &subject, differences::overrides).titled("Overrides"),
            Section::new("drift", &subject, differences::drift).titled("Drift"),
            Section::new("logs", &subject, logs::follow).titled("Logs"),
        ]);
    }
    sections.push(Section::new("events", &subject, recent_events).titled("Events"));
    visit.show(Page::new(Tab::Workloads, title, sections)).await
}

async fn placement(context: Context, subject: Subject) -> Result<Markup> {
    let Subject { namespace, kind, name, focus } = &subject;
    let (id, content) =
        match explain::explain(context.reader().await?, kind, namespace, name).await? {
            Report::Policy(policy) => (policy.object.clone(), reasons::of_policy(&policy)),
            Report::Template(explanation) => {
                let holders = reasons::holders(&explanation, &focus.cluster);
                let graph = graph::draw(&context, &explanation, &holders).await?;
                (explanation.object.clone(), reasons::of_template(&explanation, &holders, graph))
            }
        };
    Ok(
        html! { p .hint { (id.kind) } (content) (command(format!("flotilla explain {}", arguments(&id)))) },
    )
}

async fn recent_events(context: Context, subject: Subject) -> Result<Markup> {
    let (id, _) = subject.find(&context).await?;
    let clusters = subject.clusters(&context, &id).await?;
    // Events about an object without a namespace are kept in `default`.
    let query = flotilla_control::Query::namespace(id.namespace.as_deref().unwrap_or("default"));
    let mut sources = vec![(None, query.clone())];
    for name in clusters.iter().take(CLUSTERS_SHOWN) {
        sources.push((Some(name.as_str()), query.clone()));
    }
    let list = events::list(&context, &sources, &|event| event.concerns(&id)).await?;
    Ok(html! {
        (list)
        @if clusters.len() > CLUSTERS_SHOWN { p .hint { "These are from the hub and the " (CLUSTERS_SHOWN) " clusters in the graph." } }
        (command(format!("flotilla events {}", arguments(&id))))
    })
}
