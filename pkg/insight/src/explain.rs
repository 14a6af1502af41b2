//! All that is known of why one object is where it is.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    MetaExt, ObjectId,
    binding::{BindingSnapshot, ClusterReport},
    condition::{Condition, IN_SYNC, SETTLED, WITHDRAWN},
    keys::{annotation, label},
    names,
    work::Health,
};
use flotilla_control::Query;
use flotilla_planner::{Binding, Children, Plan, Snapshot, Template, View, render};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::{Error, Reader, Result, phrases::coming_eviction};

/// `kind` is a word that kubectl would take, such as `deploy`.
pub async fn explain(
    mut reader: Reader<'_>,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Explanation> {
    let resource = reader.resolve(kind)?;
    let place = if resource.is_namespaced {
        format!(" in the namespace {namespace}")
    } else {
        String::new()
    };
    let found = reader.client.api(resource.clone()).get(namespace, name).await?;
    let found =
        found.ok_or_else(|| Error::NotFound(format!("{} named {name:?}{place}", resource.kind)))?;
    let template = Template::decode(found)?;
    let id = template.id();

    // An object in any namespace may need this one, and any may hold capacity.
    let mut snapshot = reader.rules("").await?;
    if !reader.forbidden.is_empty() && id.namespace.is_some() {
        reader.forbidden.clear();
        snapshot = reader.rules(namespace).await?;
    }
    for name in [names::work(&id), names::fallback(&id)] {
        reader.works(&Query::named("", &name), &mut snapshot).await?;
    }
    let now = Timestamp::now();
    let decide = |snapshot: &Snapshot| {
        snapshot.load(&id.group, &id.kind)?;
        snapshot.decide(&template, now)
    };
    let can_decide = reader.forbidden.is_empty() && flotilla_policy::is_within_reach(&id);
    let plan =
        if can_decide { Some(reader.with_kinds(&mut snapshot, decide).await?) } else { None };
    let plan = plan.filter(|_| reader.forbidden.is_empty());
    reader.forbidden.dedup();
    Ok(Explanation::new(&snapshot, &template, plan.as_ref(), reader.forbidden))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub object: ObjectId,
    /// The kind and name of the policy that governs it.
    pub policy: Option<String>,
    pub losers: Vec<Loser>,
    /// Whatever else decides where it goes, or holds it up.
    pub notes: Vec<String>,
    /// The entry of `clusterAffinities` in use.
    pub affinity_group: Option<String>,
    pub clusters: Vec<InCluster>,
    pub dependencies: Vec<Needed>,
    pub required_by: Vec<BindingSnapshot>,
    /// The conditions of the object's binding.
    pub conditions: Vec<Condition>,
    /// What the user may not list. The explanation then has only what the binding records.
    pub unread: Vec<String>,
}

/// A policy that does not claim the object, and why.
#[derive(Serialize)]
pub struct Loser {
    pub policy: String,
    pub why: &'static str,
}

/// The object's placement and state in one cluster.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InCluster {
    pub name: String,
    /// Whether the object belongs there.
    pub chosen: bool,
    pub replicas: Option<i32>,
    /// The rule that refused the cluster, or the arithmetic of its share.
    pub why: Option<String>,
    pub overrides: Vec<String>,
    /// The error that keeps the member's copy from being updated.
    pub fault: Option<String>,
    /// How its copy differs, while that lasts.
    pub drift: Option<String>,
    /// What the member last said.
    pub report: Option<ClusterReport>,
}

/// A dependency of the object, and whether it is sent along.
#[derive(Serialize)]
pub struct Needed {
    pub object: ObjectId,
    pub sent: bool,
    pub why: Option<&'static str>,
}

impl Explanation {
    /// `plan` is the hub's current plan, or `None` if the user may not read all of its inputs.
    fn new(
        snapshot: &Snapshot,
        template: &Template,
        plan: Option<&Plan>,
        unread: Vec<String>,
    ) -> Self {
        let children = snapshot.children(&template.id());
        let binding = plan.map_or(children.binding(), |plan| plan.binding.as_ref());
        let (policy, losers) = contest(snapshot, template, unread.is_empty());
        let mut names =
            BTreeSet::from_iter(snapshot.clusters.iter().map(|cluster| cluster.metadata.name()));
        names.extend(binding.iter().flat_map(|binding| binding.targets()));
        let clusters = names
            .into_iter()
            .map(|name| in_cluster(snapshot, name, template, &children, binding, plan));
        Self {
            object: children.id.clone(),
            notes: notes(template, plan, policy.is_some(), binding)
                .into_iter()
                .chain(progress_notes(&children))
                .collect(),
            policy,
            losers,
            affinity_group: children
                .binding()
                .and_then(|binding| binding.status.scheduler_observing_affinity_name.clone()),
            clusters: clusters.collect(),
            dependencies: dependencies(binding, plan),
            required_by: binding
                .map(|binding| binding.spec.required_by.clone())
                .unwrap_or_default(),
            conditions: children
                .binding()
                .map(|binding| binding.status.conditions.clone())
                .unwrap_or_default(),
            unread,
        }
    }
}

/// The winning policy and the losers. Without all policies, the template's annotations name the winner.
fn contest(
    snapshot: &Snapshot,
    template: &Template,
    knows_all: bool,
) -> (Option<String>, Vec<Loser>) {
    let metadata = &template.metadata;
    if !knows_all {
        let local = metadata
            .annotation(annotation::POLICY_NAME)
            .map(|name| format!("PropagationPolicy {name}"));
        let global = metadata.annotation(annotation::CLUSTER_POLICY_NAME);
        return (
            local.or(global.map(|name| format!("ClusterPropagationPolicy {name}"))),
            Vec::new(),
        );
    }
    let policies = snapshot.policies_over(metadata.namespace());
    let mut ranking =
        flotilla_policy::ranking(template.candidate(), policies.iter().map(Arc::as_ref));
    if !template.may_leave(snapshot) {
        ranking.clear();
    }
    let Some(((best, winner), others)) = ranking.split_first() else {
        let near = policies.iter().filter(|policy| {
            policy.selects(template.candidate()).is_none()
                && policy.spec.resource_selectors.iter().any(|selector| {
                    selector.kind == template.kind
                        && selector.name.iter().all(|name| name == metadata.name())
                })
        });
        let why = "it names this kind, but its selectors do not match the object";
        return (None, near.map(|policy| Loser { policy: policy.to_string(), why }).collect());
    };
    let losers = others
        .iter()
        .map(|(rank, policy)| Loser { policy: policy.to_string(), why: rank.why_below(best) });
    (Some(winner.to_string()), losers.collect())
}

/// The binding's messages about moves and retained copies, since only the hub knows the eviction queue.
/// Also its message about drift, for a user who cannot read the Works.
fn progress_notes(children: &Children) -> impl Iterator<Item = String> {
    let conditions = children.binding().into_iter().flat_map(|binding| &binding.status.conditions);
    conditions
        .filter(|condition| {
            [SETTLED, WITHDRAWN].contains(&&*condition.type_)
                || (condition.type_ == IN_SYNC && children.works.is_empty())
        })
        .map(|condition| condition.message.clone())
}

fn notes(
    template: &Template,
    plan: Option<&Plan>,
    is_claimed: bool,
    binding: Option<&Binding>,
) -> Vec<String> {
    let is_abandoned =
        !is_claimed && binding.is_some_and(|binding| !binding.spec.clusters.is_empty());
    let facts = [
        (
            !flotilla_policy::is_within_reach(&template.id()),
            "objects of this kind or namespace never leave the hub",
        ),
        (
            template.metadata.label(label::CLAIMED_BY).is_some(),
            "its claimed-by label keeps every policy away",
        ),
        (template.metadata.is_deleting(), "it is being deleted"),
        (
            is_abandoned,
            "the copies that an earlier policy placed stay as they are, and its edits go nowhere",
        ),
    ];
    let mut notes =
        Vec::from_iter(facts.into_iter().filter(|fact| fact.0).map(|fact| fact.1.to_owned()));
    let ignored = binding.and_then(|binding| binding.metadata.annotation(annotation::DRIFT_IGNORE));
    notes.extend(ignored.map(|paths| format!("each copy keeps its own {paths} (drift-ignore)")));
    if let Some(plan) = plan {
        notes.extend(plan.remark.clone());
        notes.extend(plan.toleration_ends.map(coming_eviction));
        notes.extend(
            plan.decision
                .iter()
                .flat_map(|decision| &decision.failure)
                .map(|failure| failure.message.clone()),
        );
        notes.extend(
            plan.errors.iter().filter(|error| error.cluster.is_none()).map(ToString::to_string),
        );
    }
    notes
}

fn in_cluster(
    snapshot: &Snapshot,
    name: &str,
    template: &Template,
    children: &Children,
    binding: Option<&Binding>,
    plan: Option<&Plan>,
) -> InCluster {
    let spec = binding.map(|binding| &binding.spec);
    let own = spec.and_then(|spec| spec.clusters.iter().find(|target| target.name == name));
    let is_required = binding.is_some_and(|binding| binding.targets().contains(name));
    let is_automatic =
        render::goes_everywhere(template) && flotilla_policy::is_within_reach(&children.id);
    let decision = plan.and_then(|plan| plan.decision.as_ref());
    let refusal =
        decision.and_then(|decision| decision.refusals.iter().find(|(cluster, _)| cluster == name));
    let task = spec.and_then(|spec| {
        spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == name)
    });
    let why = match (own, task) {
        (None, Some(task)) => {
            let cause = task.message.as_ref().unwrap_or(&task.reason);
            Some(format!("it is moving away: {cause}"))
        }
        (None, _) if is_required => Some("another object needs it there".into()),
        (None, _) if is_automatic => Some("a Namespace goes to every cluster".into()),
        (Some(_), _) if let Some((_, why)) = refusal => {
            Some(format!("it stays, though the cluster is one {why}"))
        }
        _ => refusal
            .map(|(_, why)| why.to_string())
            .or_else(|| decision?.working(name).map(ToString::to_string))
            .or_else(|| {
                decision?
                    .failure
                    .as_ref()
                    .map(|_| "it qualifies, but the placement as a whole fails".into())
            }),
    };
    let work = children.work_in(name);
    let cluster =
        snapshot.clusters.iter().map(Arc::as_ref).find(|cluster| cluster.metadata.name() == name);
    let mut errors = plan.iter().flat_map(|plan| &plan.errors);
    let fault = errors
        .find(|error| error.cluster.as_deref() == Some(name))
        .map(|error| format!("{}: {}", error.culprit, error.cause));
    let stored = children.binding().map(|binding| &binding.status.aggregated_status);
    let listed = stored.into_iter().flatten().find(|report| report.cluster_name == name).cloned();
    InCluster {
        name: name.into(),
        chosen: is_required || is_automatic,
        replicas: own.and_then(|target| target.replicas),
        why,
        overrides: work.map(|work| render::overrides_of(work)).unwrap_or_default(),
        fault: fault.or_else(|| {
            work.filter(|work| work.is_suspended()).map(|_| "dispatching is suspended".into())
        }),
        drift: work.and_then(|work| work.condition(IN_SYNC)).map(|in_sync| in_sync.message.clone()),
        report: work.map(|work| flotilla_planner::report_of(work, cluster)).or(listed).filter(
            |report| {
                report.health != Some(Health::Unknown)
                    || report.applied
                    || report.applied_message.is_some()
            },
        ),
    }
}

fn dependencies(binding: Option<&Binding>, plan: Option<&Plan>) -> Vec<Needed> {
    let needed = |sent, why| move |object| Needed { object, sent, why };
    let Some(closure) = plan.and_then(|plan| plan.dependencies.as_ref()) else {
        return binding
            .iter()
            .flat_map(|binding| binding.needs())
            .map(needed(true, Some("if the hub has it")))
            .collect();
    };
    let found = closure.found.iter().cloned().map(needed(true, None));
    let missing = closure.missing().map(needed(false, Some("the hub does not have it")));
    let refused =
        closure.refused.iter().map(|(object, why)| needed(false, Some(why))(object.clone()));
    found.chain(missing).chain(refused).collect()
}
