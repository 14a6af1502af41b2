//! From an object's policy and dependencies to each cluster's copy and its Pods.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId};
use flotilla_insight::{
    explain::{self, ClusterPlacement, Explanation},
    phrases::kind_word,
    pods::{self, Pod},
    subscriptions::BRIEF_WAIT,
};
use flotilla_planner::Template;
use futures::future::join_all;
use maud::Markup;
use tokio::time::timeout;

use super::{CLUSTERS_SHOWN, Focus, reasons::state_in};
use crate::{
    context::Context,
    error::{Error, Result},
    urls,
    widgets::{
        Tone, count,
        graph::{Graph, Node},
        state_of,
    },
};

const PODS_SHOWN: usize = 3;
const RELATIVES_SHOWN: usize = 8;

fn note(name: impl Into<String>, detail: impl Into<String>) -> Node {
    Node { name: name.into(), detail: detail.into(), tone: None, url: None }
}

fn object(id: &ObjectId, role: &str) -> Node {
    Node { url: Some(urls::object(id)), ..note(&id.name, format!("{}{role}", id.kind)) }
}

/// `policy` is a kind and a name.
fn policy(policy: &str, subject: &ObjectId) -> Node {
    let (kind, name) = policy.split_once(' ').unwrap_or(("", policy));
    let group = if kind == "MultiClusterService" { "networking" } else { "policy" };
    let namespace = subject.namespace.as_deref().filter(|_| !kind.starts_with("Cluster"));
    object(&ObjectId::new(&format!("{group}.karmada.io/v1alpha1"), kind, namespace, name), "")
}

pub async fn draw(
    context: &Context,
    explanation: &Explanation,
    holders: &[&ClusterPlacement],
) -> Result<Markup> {
    let (id, reader) = (&explanation.object, context.reader().await?);
    let namespace = id.namespace.as_deref().unwrap_or_default();
    let template =
        explain::find(context.hub(), &reader.resolve(&kind_word(id))?, namespace, &id.name).await?;
    let (query, shown) = (pods::query(&template), &holders[..holders.len().min(CLUSTERS_SHOWN)]);
    let mut lists = Vec::new();
    if let Some(query) = &query {
        for cluster in shown {
            lists.push(timeout(BRIEF_WAIT, pods::list(&reader, &cluster.name, query)));
        }
    }
    let mut lists = join_all(lists).await.into_iter();
    let rollouts = context.rollouts(namespace).await.unwrap_or_default();

    let mut graph = Graph::default();
    let root = graph.add(note(&id.name, &id.kind));
    explanation.policy.iter().for_each(|own| graph.add_before(root, policy(own, id)));
    if let Ok(template) = Template::decode(template) {
        for rollout in rollouts.iter().filter(|own| own.selects(template.candidate())) {
            let node = note(rollout.metadata.name(), rollout.kind());
            graph.add_before(root, Node { url: Some(urls::rollout(rollout)), ..node });
        }
    }
    add_relatives(&mut graph, root, explanation);
    for cluster in shown {
        let (tone, state) = state_of(state_in(cluster));
        let share = cluster
            .replicas
            .map(|own| format!(" · {}", count(own.unsigned_abs() as usize, "replica")));
        let node = note(&cluster.name, format!("{state}{}", share.unwrap_or_default()));
        let copy = graph.add_after(
            root,
            Node { tone: Some(tone), url: Some(urls::cluster(&cluster.name)), ..node },
        );
        match lists.next() {
            Some(Ok(Ok(pods))) => add_pods(&mut graph, copy, id, &cluster.name, &pods),
            Some(Ok(Err(error))) => {
                _ = graph.add_after(copy, note("Pods unknown", Error::from(error).kind.title()))
            }
            Some(Err(_)) => _ = graph.add_after(copy, note("Loading…", "Pods")),
            None => {}
        }
    }
    if holders.len() > shown.len() {
        graph.add_after(root, note(format!("{} more", holders.len() - shown.len()), "Clusters"));
    }
    Ok(graph.render("From the policy to the Pods"))
}

fn add_relatives(graph: &mut Graph, root: u32, explanation: &Explanation) {
    let needed = explanation.dependencies.iter().map(|own| match &own.why {
        Some(why) if !own.sent => {
            Node { tone: Some(Tone::Warning), ..object(&own.object, &format!(": {why}")) }
        }
        _ => object(&own.object, ", sent with it"),
    });
    let followers = explanation.followers.iter().map(|own| object(own, ", follows it"));
    let parents = explanation.required_by.iter().map(|own| note(&own.name, "Needs it"));
    let mut all = Vec::from_iter(needed.chain(followers).chain(parents));
    all.sort_by_key(|node| node.tone.is_none());
    let rest = all.split_off(all.len().min(RELATIVES_SHOWN)).len();
    all.extend((rest > 0).then(|| note(format!("{rest} more"), "Related objects")));
    all.into_iter().for_each(|node| graph.add_before(root, node));
}

fn add_pods(graph: &mut Graph, copy: u32, id: &ObjectId, cluster: &str, pods: &[Arc<Pod>]) {
    for pod in pods.iter().take(PODS_SHOWN) {
        let (tone, detail) = match &pod.trouble {
            _ if pod.is_deleting => (Tone::Muted, "Terminating"),
            Some(trouble) => (Tone::Bad, trouble.as_str()),
            None => (Tone::Good, pod.phase.as_str()),
        };
        let focus = Focus { cluster: cluster.into(), pod: pod.name.clone(), ..Focus::default() };
        let url = format!("{}#logs", urls::with_query(&urls::object(id), &focus));
        graph.add_after(copy, Node { tone: Some(tone), url: Some(url), ..note(&pod.name, detail) });
    }
    if pods.len() > PODS_SHOWN {
        graph.add_after(copy, note(format!("{} more", pods.len() - PODS_SHOWN), "Pods"));
    }
}
