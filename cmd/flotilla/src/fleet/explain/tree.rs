//! Prints an `Explanation` as a tree.

use flotilla_api::{autoscaling::SCALING_LIMITED, binding::BindingSnapshot};
use flotilla_insight::{
    explain::{Autoscaler, ClusterPlacement, Explanation, policy::PolicyExplanation},
    phrases::{ago, describe, first_few, shares},
};
use termtree::Tree;

use crate::terminal::one_line;

const NAMES_SHOWN: usize = 10;

type Node = Tree<String>;

fn node(text: impl AsRef<str>) -> Node {
    Tree::new(one_line(text.as_ref()))
}

pub fn of(explanation: &Explanation) -> Node {
    let mut root = node(explanation.object.to_string());
    let losers =
        explanation.losers.iter().map(|loser| node(format!("not {}: {}", loser.policy, loser.why)));
    let policy = explanation.policy.as_deref().unwrap_or("none claims it");
    root.push(node(format!("Policy: {policy}")).with_leaves(losers));
    root.extend(explanation.notes.iter().map(|note| node(format!("Note: {note}"))));
    root.extend(explanation.warnings.iter().map(|warning| node(format!("Warning: {warning}"))));
    for failed in explanation.failed_conditions() {
        root.push(node(format!("Not {}: {}", failed.type_.to_lowercase(), failed.message)));
    }

    root.extend(explanation.autoscalers.iter().map(autoscaler));

    let group = explanation.affinity_group.as_ref().map(|name| format!(", from the group {name}"));
    let needed = explanation.dependencies.iter().map(|needed| {
        let verdict = if needed.sent { "sent with it" } else { "not sent" };
        let why = needed.why.as_ref().map(|why| format!(", {why}")).unwrap_or_default();
        node(format!("{}: {verdict}{why}", needed.object))
    });
    let parent = |by: &BindingSnapshot| node(format!("{}: {}", by.name, shares(&by.clusters)));
    let branches = [
        node(format!("Clusters{}", group.unwrap_or_default())).with_leaves(clusters(explanation)),
        node("Dependencies").with_leaves(needed),
        node("Followed by")
            .with_leaves(explanation.followers.iter().map(|id| node(id.to_string()))),
        node("Needed by").with_leaves(explanation.required_by.iter().map(parent)),
    ];
    root.extend(branches.into_iter().filter(|branch| !branch.leaves.is_empty()));
    if !explanation.unread.is_empty() {
        let unread = explanation.unread.join(", ");
        root.push(node(format!("The reasons are left out, because you may not list {unread}")));
    }
    root
}

pub fn of_policy(explanation: &PolicyExplanation) -> Node {
    let mut root = node(explanation.object.to_string());
    root.extend(explanation.conditions.iter().map(|condition| match condition.holds() {
        true => node(format!("{}: {}", condition.type_, condition.message)),
        false => node(format!("Not {}: {}", condition.type_.to_lowercase(), condition.message)),
    }));
    root.extend(explanation.warnings.iter().map(|warning| node(format!("Warning: {warning}"))));
    let objects = explanation.objects.iter().map(|subject| match &subject.why_not {
        Some(why) => node(format!("not {}: {why}", subject.object)),
        None => node(subject.object.to_string()),
    });
    if !explanation.objects.is_empty() {
        root.push(node("Applies to").with_leaves(objects));
    }
    if !explanation.unread.is_empty() {
        root.push(node(format!("You may not list {}", explanation.unread.join(", "))));
    }
    root
}

fn autoscaler(Autoscaler { name, min_replicas, max_replicas, status }: &Autoscaler) -> Node {
    let mut root = node(format!("FederatedHPA {name}: {min_replicas} to {max_replicas} replicas"));
    let Some(status) = status else { return root.with_leaves([node("it has yet to decide")]) };
    let problems =
        status.conditions.iter().filter(|own| !own.holds() && own.type_ != SCALING_LIMITED);
    root.extend(problems.map(|own| node(format!("problem: {}", own.message))));
    let Some(decision) = &status.last_decision else { return root };
    for proposal in &decision.proposals {
        let outcome =
            proposal.replicas.map_or("no proposal".into(), |count| format!("proposes {count}"));
        let lines = proposal
            .samples
            .iter()
            .map(node)
            .chain([node(format!("{outcome}: {}", proposal.calculation))]);
        root.push(node(&proposal.metric).with_leaves(lines));
    }
    root.extend(decision.limit.iter().map(|limit| node(format!("limit: {limit}"))));
    let outcome = match (status.current_replicas.unwrap_or_default(), status.desired_replicas) {
        (from, to) if from == to => format!("it stays at {to}"),
        (from, to) => format!("from {from} to {to}"),
    };
    root.push(node(format!("decision: {outcome}, recorded {}", ago(decision.time.0))));
    root
}

fn clusters(explanation: &Explanation) -> impl Iterator<Item = Node> {
    let refused = explanation.refusals().into_iter();
    let refused =
        refused.map(|(why, names)| node(format!("not {}: {why}", first_few(&names, NAMES_SHOWN))));
    explanation.holders().map(holder).chain(refused)
}

fn holder(cluster: &ClusterPlacement) -> Node {
    let title = match cluster.replicas {
        Some(1) => format!("{}: 1 replica", cluster.name),
        Some(count) => format!("{}: {count} replicas", cluster.name),
        None => cluster.name.clone(),
    };
    let overrides = (!cluster.overrides.is_empty()).then(|| cluster.overrides.join(", then "));
    let said = cluster.report.as_ref().map_or("nothing yet".into(), describe);
    let facts = [
        ("why", &cluster.why),
        ("revision", &cluster.revision),
        ("overrides", &overrides),
        ("held", &cluster.fault),
        ("drift", &cluster.drift),
        ("says", &Some(said)),
        ("cause", &cluster.cause),
    ];
    let facts =
        facts.iter().filter_map(|(label, text)| Some(node(format!("{label}: {}", text.as_ref()?))));
    node(title).with_leaves(facts)
}
