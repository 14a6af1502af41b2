//! All that is known of why one object is where it is.

pub mod policy;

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
use flotilla_planner::{Binding, Children, Claim, Plan, Snapshot, Template, View, render};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use self::policy::PolicyExplanation;
use crate::{
    Error, Reader, Result,
    checks::{AnyPolicy, Rules, near_miss},
    diagnosis,
    phrases::{coming_eviction, named, scheduling_failure},
};

#[derive(Serialize)]
#[serde(untagged)]
pub enum Report {
    Template(Explanation),
    Policy(PolicyExplanation),
}

/// `kind` is a word that kubectl would take, such as `deploy`.
pub async fn explain(
    mut reader: Reader<'_>,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Report> {
    let resource = reader.resolve(kind)?;
    let found = reader.client.api(resource.clone()).get(namespace, name).await?;
    let found = found.ok_or_else(|| Error::NotFound(named(&resource, namespace, name)))?;
    if let Some((id, policy)) = ObjectId::of(&found).zip(AnyPolicy::decode(&found)) {
        return policy::explain(reader, id, &policy, &found["status"]).await.map(Report::Policy);
    }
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
    // Where a follower goes depends on its workloads' Works.
    let workloads = snapshot.children(&id).binding().and_then(Binding::workloads);
    for other in workloads.iter().flatten() {
        for name in [names::work(other), names::fallback(other)] {
            reader.works(&Query::named("", &name), &mut snapshot).await?;
        }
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
    let mut explanation =
        Explanation::new(&snapshot, &template, plan.as_ref(), reader.forbidden.clone());
    let is_unhealthy = |cluster: &&mut ClusterPlacement| {
        cluster.report.as_ref().is_some_and(|report| report.health == Some(Health::Unhealthy))
    };
    let mut unhealthy = Vec::from_iter(explanation.clusters.iter_mut().filter(is_unhealthy));
    let copies = Vec::from_iter(unhealthy.iter().map(|cluster| (cluster.name.as_str(), &id)));
    let causes = diagnosis::causes(&reader, &copies).await;
    unhealthy.iter_mut().zip(causes).for_each(|(cluster, cause)| cluster.cause = cause);
    Ok(Report::Template(explanation))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub object: ObjectId,
    /// The kind and name of the policy that governs it.
    pub policy: Option<String>,
    pub losers: Vec<OtherPolicy>,
    /// Whatever else decides where it goes, or holds it up.
    pub notes: Vec<String>,
    /// The likely mistakes in its policy and its overrides.
    pub warnings: Vec<String>,
    /// The routes, autoscalers and disruption budgets that go with it.
    pub followers: Vec<ObjectId>,
    /// The entry of `clusterAffinities` in use.
    pub affinity_group: Option<String>,
    pub clusters: Vec<ClusterPlacement>,
    pub dependencies: Vec<Dependency>,
    pub required_by: Vec<BindingSnapshot>,
    /// The conditions of the object's binding.
    pub conditions: Vec<Condition>,
    /// What the user may not list. The explanation then has only what the binding records.
    pub unread: Vec<String>,
}

/// A policy that does not claim the object, and why.
#[derive(Serialize)]
pub struct OtherPolicy {
    pub policy: String,
    pub why: String,
}

/// The object's placement and state in one cluster.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPlacement {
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
    /// Why the copy is unhealthy: a Pod and its reason, or the copy's own condition.
    pub cause: Option<String>,
}

/// A dependency of the object, and whether it is sent along.
#[derive(Serialize)]
pub struct Dependency {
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
        let stored = children.binding();
        let binding = plan.map_or(stored, |plan| plan.binding.as_ref());
        let (policy, losers) = winner_and_losers(snapshot, template, unread.is_empty());
        let mut names =
            BTreeSet::from_iter(snapshot.clusters.iter().map(|cluster| cluster.metadata.name()));
        names.extend(binding.iter().flat_map(|binding| binding.targets()));
        let clusters = names
            .into_iter()
            .map(|name| in_cluster(snapshot, name, template, &children, binding, plan));
        let mut notes = notes(template, plan, policy.is_some(), binding);
        notes.extend(progress_notes(&children));
        let status = stored.map(|binding| binding.status.clone()).unwrap_or_default();
        let required_by = binding.map(|binding| binding.spec.required_by.clone());
        Self {
            object: children.id.clone(),
            warnings: warnings(snapshot, template, policy.as_deref()),
            followers: snapshot.followers(&children.id),
            policy,
            losers,
            notes,
            affinity_group: status.scheduler_observing_affinity_name,
            clusters: clusters.collect(),
            dependencies: dependencies(binding, plan),
            required_by: required_by.unwrap_or_default(),
            conditions: status.conditions,
            unread,
        }
    }
}

/// The winning policy and the losers. Without all policies, the template's annotations name the winner.
fn winner_and_losers(
    snapshot: &Snapshot,
    template: &Template,
    knows_all: bool,
) -> (Option<String>, Vec<OtherPolicy>) {
    let metadata = &template.metadata;
    if !knows_all {
        let claim = |key, kind| metadata.annotation(key).map(|name| format!("{kind} {name}"));
        let local = claim(annotation::POLICY_NAME, "PropagationPolicy");
        let global = claim(annotation::CLUSTER_POLICY_NAME, "ClusterPropagationPolicy");
        return (local.or(global), Vec::new());
    }
    let policies = snapshot.policies_over(metadata.namespace());
    let mut ranking =
        flotilla_policy::ranking(template.candidate(), policies.iter().map(Arc::as_ref));
    if !template.may_leave(snapshot) {
        ranking.clear();
    }
    let Some(((best, winner), others)) = ranking.split_first() else {
        if let Some(policy) = Claim::winner(snapshot, template, Timestamp::now()) {
            return (Some(policy.to_string()), Vec::new());
        }
        let near = snapshot.policies.iter().filter_map(|policy| {
            let why = near_miss::why_not(&Rules::from(&**policy), template)?;
            Some(OtherPolicy { policy: policy.to_string(), why })
        });
        return (None, near.collect());
    };
    let losers = others.iter().map(|(rank, policy)| OtherPolicy {
        policy: policy.to_string(),
        why: rank.why_below(best).into(),
    });
    (Some(winner.to_string()), losers.collect())
}

/// What the statuses of its policy and its overrides warn of, and the overrides that just miss it.
fn warnings(snapshot: &Snapshot, template: &Template, winner: Option<&str>) -> Vec<String> {
    let (namespace, mut warnings) = (template.metadata.namespace(), Vec::new());
    for policy in snapshot
        .policies_over(namespace)
        .iter()
        .filter(|policy| winner == Some(&policy.to_string()))
    {
        let own = policy.status.iter().flat_map(|status| &status.warnings);
        warnings.extend(own.map(|warning| format!("{policy}: {warning}")));
    }
    for policy in snapshot.overrides_over(namespace) {
        let (rules, own) =
            (Rules::from(&*policy), policy.status.iter().flat_map(|status| &status.warnings));
        if rules.selects(template) {
            warnings.extend(own.map(|warning| format!("{policy}: {warning}")));
        } else if own.count() > 0 {
            let why = near_miss::why_not(&rules, template);
            warnings.extend(why.map(|why| format!("{policy} does not apply: {why}")));
        }
    }
    warnings
}

/// The binding's messages about moves and retained copies, since only the hub knows the eviction queue.
/// Also its message about drift, for a user who cannot read the Works.
fn progress_notes(children: &Children) -> impl Iterator<Item = String> {
    let conditions = children.binding().into_iter().flat_map(|binding| &binding.status.conditions);
    conditions.filter_map(|condition| match condition.type_.as_str() {
        SETTLED | WITHDRAWN => Some(condition.message.clone()),
        IN_SYNC if children.works.is_empty() => Some(condition.message.clone()),
        _ => None,
    })
}

fn notes(
    template: &Template,
    plan: Option<&Plan>,
    is_claimed: bool,
    binding: Option<&Binding>,
) -> Vec<String> {
    let mut notes = Vec::new();
    if !flotilla_policy::is_within_reach(&template.id()) {
        notes.push("objects of this kind or namespace never leave the hub");
    }
    if template.metadata.label(label::CLAIMED_BY).is_some() {
        notes.push("its claimed-by label keeps every policy away");
    }
    if template.metadata.is_deleting() {
        notes.push("it is being deleted");
    }
    if !is_claimed && binding.is_some_and(|binding| !binding.spec.clusters.is_empty()) {
        notes.push(
            "the copies that an earlier policy placed stay as they are, and its edits go nowhere",
        );
    }
    let mut notes = Vec::from_iter(notes.into_iter().map(String::from));
    let ignored = binding.and_then(|binding| binding.metadata.annotation(annotation::DRIFT_IGNORE));
    notes.extend(ignored.map(|paths| format!("each copy keeps its own {paths} (drift-ignore)")));
    if let Some(plan) = plan {
        notes.extend(plan.remark.clone());
        notes.extend(plan.toleration_ends.map(coming_eviction));
        notes.extend(scheduling_failure(plan));
        let general = plan.errors.iter().filter(|error| error.cluster.is_none());
        notes.extend(general.map(ToString::to_string));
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
) -> ClusterPlacement {
    let spec = binding.map(|binding| &binding.spec);
    let own = spec.and_then(|spec| spec.clusters.iter().find(|target| target.name == name));
    let is_required = binding.is_some_and(|binding| binding.targets().contains(name));
    let is_automatic =
        render::goes_everywhere(template) && flotilla_policy::is_within_reach(&children.id);
    let decision = plan.and_then(|plan| plan.decision.as_ref());
    let refusal =
        decision.and_then(|decision| decision.refusals.iter().find(|(cluster, _)| cluster == name));
    let mut tasks = spec.iter().flat_map(|spec| &spec.graceful_eviction_tasks);
    let task = tasks.find(|task| task.from_cluster == name);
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
        _ if let Some((_, why)) = refusal => Some(why.to_string()),
        _ => decision.and_then(|decision| match decision.share_reason(name) {
            None if decision.failure.is_some() => {
                Some("it qualifies, but the placement as a whole fails".into())
            }
            reason => reason.map(ToString::to_string),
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
    let report = work.map(|work| flotilla_planner::report_of(work, cluster)).or(listed);
    let has_answered = |report: &ClusterReport| {
        report.health != Some(Health::Unknown) || report.applied || report.applied_message.is_some()
    };
    let is_suspended = work.is_some_and(|work| work.is_suspended());
    ClusterPlacement {
        name: name.into(),
        chosen: is_required || is_automatic,
        replicas: own.and_then(|target| target.replicas),
        why,
        overrides: work.map(|work| render::overrides_of(work)).unwrap_or_default(),
        fault: fault.or_else(|| is_suspended.then(|| "dispatching is suspended".into())),
        drift: work.and_then(|work| work.condition(IN_SYNC)).map(|in_sync| in_sync.message.clone()),
        report: report.filter(has_answered),
        cause: None,
    }
}

fn dependencies(binding: Option<&Binding>, plan: Option<&Plan>) -> Vec<Dependency> {
    let needed = |sent, why| move |object| Dependency { object, sent, why };
    let Some(closure) = plan.and_then(|plan| plan.dependencies.as_ref()) else {
        let needs = binding.iter().flat_map(|binding| binding.needs());
        return needs.map(needed(true, Some("if the hub has it"))).collect();
    };
    let found = closure.found.iter().cloned().map(needed(true, None));
    let missing = closure.missing().map(needed(false, Some("the hub does not have it")));
    let refused =
        closure.refused.iter().map(|(object, why)| needed(false, Some(why))(object.clone()));
    found.chain(missing).chain(refused).collect()
}
