//! All that is known of why one object is where it is.

mod claim;
mod cluster;
pub mod policy;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{
    MetaExt, ObjectId,
    autoscaling::FederatedHpaStatus,
    binding::BindingSnapshot,
    condition::{
        Condition, IN_SYNC, INTERPRETED, RENDERED, ROLLED_OUT, SCHEDULED, SETTLED, WITHDRAWN,
    },
    keys::{annotation, label},
    work::Health,
};
use flotilla_control::{Client, Resource};
use flotilla_interpreter::json::{group_kind, referent};
use flotilla_planner::{Binding, Children, Plan, Snapshot, Template, View, Withholding, rollouts};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{claim::OtherPolicy, cluster::ClusterPlacement};
use self::{
    claim::{warnings, winner_and_losers},
    cluster::in_cluster,
    policy::PolicyExplanation,
};
use crate::{
    Error, Reader, Result,
    checks::AnyPolicy,
    diagnosis,
    phrases::{coming_eviction, kind_word, named, scheduling_failure},
    tenant_reports::{ExplainQuestion, ask},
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
    let mut question = ExplainQuestion { kind: kind.into(), name: name.into() };
    let mut found = find(reader.client, &reader.resolve(kind)?, namespace, name).await?;
    // An autoscaler's decisions are part of its workload's explanation.
    for kind in ["CronFederatedHPA", "FederatedHPA"] {
        if group_kind(&found) == ("autoscaling.karmada.io", kind) {
            let target = referent(&found["spec"]["scaleTargetRef"], None);
            question = ExplainQuestion { kind: kind_word(&target), name: target.name };
            let scaled = async {
                find(reader.client, &reader.resolve(&question.kind)?, namespace, &question.name)
                    .await
            };
            found = scaled.await.map_err(|error| Error::ScaleTarget(error.into()))?;
        }
    }
    if let Some((id, policy)) = ObjectId::of(&found).zip(AnyPolicy::decode(&found)) {
        return policy::explain(reader, id, &policy, &found["status"]).await.map(Report::Policy);
    }
    let mut explanation = template(&mut reader, found).await?;
    let id = explanation.object.clone();
    if !explanation.unread.is_empty() && id.namespace.is_some() {
        explanation =
            ask(reader.client, namespace, "explain", &question).await?.unwrap_or(explanation);
    }
    crate::autoscalers::note_rules(&reader, &mut explanation).await;
    explanation.notes.extend(crate::conditions::notes(reader.client, &id).await);
    let is_unhealthy = |cluster: &&mut ClusterPlacement| {
        cluster.report.as_ref().is_some_and(|report| report.health == Some(Health::Unhealthy))
    };
    let mut unhealthy = Vec::from_iter(explanation.clusters.iter_mut().filter(is_unhealthy));
    let copies = Vec::from_iter(unhealthy.iter().map(|cluster| (cluster.name.as_str(), &id)));
    let causes = diagnosis::causes(&reader, &copies).await;
    unhealthy.iter_mut().zip(causes).for_each(|(cluster, cause)| cluster.cause = cause);
    Ok(Report::Template(explanation))
}

pub async fn find(hub: &Client, resource: &Resource, namespace: &str, name: &str) -> Result<Value> {
    let found = hub.api(resource.clone()).get(namespace, name).await?;
    found.ok_or_else(|| Error::NotFound(named(resource, namespace, name)))
}

/// As much as the hub itself knows.
pub(crate) async fn template(reader: &mut Reader<'_>, object: Value) -> Result<Explanation> {
    let template = Template::decode(object)?;
    let (id, namespace) = (template.id(), template.metadata.namespace());

    // An object in any namespace may need this one, and any may hold capacity.
    let mut snapshot = reader.rules("").await?;
    if !reader.forbidden.is_empty() && id.namespace.is_some() {
        reader.forbidden.clear();
        snapshot = reader.rules(namespace).await?;
    }
    reader.works_of(&id).await?.into_iter().for_each(|work| snapshot.add_work(work));
    // Where a follower goes depends on its workloads' Works.
    let workloads = snapshot.children(&id).binding().and_then(Binding::workloads);
    for other in workloads.iter().flatten() {
        reader.works_of(other).await?.into_iter().for_each(|work| snapshot.add_work(work));
    }
    if depends_on_contents(&snapshot, &template) {
        reader.all_works("").await?.into_iter().for_each(|work| snapshot.add_work(work));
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
    Ok(Explanation::new(&snapshot, &template, plan.as_ref(), reader.forbidden.clone()))
}

/// Whether a Namespace has a copy that only the objects in it can justify.
fn depends_on_contents(snapshot: &Snapshot, template: &Template) -> bool {
    let children = snapshot.children(&template.id());
    snapshot.clusters.iter().any(|cluster| {
        Withholding::rule(snapshot, template, cluster).is_some()
            && children.work_in(cluster.metadata.name()).is_some()
    })
}

#[derive(Serialize, Deserialize)]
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
    /// The FederatedHPAs that scale it.
    #[serde(default)]
    pub autoscalers: Vec<Autoscaler>,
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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaler {
    pub name: String,
    pub min_replicas: i32,
    pub max_replicas: i32,
    pub status: Option<FederatedHpaStatus>,
}

/// A dependency of the object, and whether it is sent along.
#[derive(Serialize, Deserialize)]
pub struct Dependency {
    pub object: ObjectId,
    pub sent: bool,
    pub why: Option<String>,
}

impl Explanation {
    /// The clusters that have a copy, or are to.
    pub fn holders(&self) -> impl Iterator<Item = &ClusterPlacement> {
        self.clusters.iter().filter(|cluster| cluster.chosen || cluster.report.is_some())
    }

    /// The other clusters, by the reason for which they have none.
    pub fn refusals(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut refused = BTreeMap::<_, Vec<_>>::new();
        for cluster in self.clusters.iter().filter(|own| !own.chosen && own.report.is_none()) {
            if let Some(why) = &cluster.why {
                refused.entry(why.as_str()).or_default().push(cluster.name.as_str());
            }
        }
        refused
    }

    /// The conditions that do not hold, and that the notes and the clusters do not cover.
    pub fn failed_conditions(&self) -> impl Iterator<Item = &Condition> {
        let is_news = |type_: &str| match type_ {
            SCHEDULED | RENDERED => !self.unread.is_empty(),
            INTERPRETED => true,
            _ => false,
        };
        self.conditions.iter().filter(move |own| !own.holds() && is_news(&own.type_))
    }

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
        let rollout = rollouts::governing(snapshot, template).ok().flatten();
        let clusters = names.into_iter().map(|name| {
            let placement = in_cluster(snapshot, name, template, &children, binding, plan);
            let staging = rollout.as_ref().filter(|_| placement.chosen);
            let revision = staging.and_then(|own| {
                Some(format!(
                    "{} of {own}; {}",
                    own.progress_of(name)?.revision,
                    own.explain(name)?
                ))
            });
            ClusterPlacement { revision, ..placement }
        });
        let mut notes = notes(template, plan, policy.is_some(), binding);
        notes.extend(progress_notes(&children));
        notes.extend(
            children
                .scaled_by_member()
                .map(|name| format!("{name} keeps its own count of the replicas")),
        );
        let unready = rollout
            .as_ref()
            .and_then(|own| Some((own, own.ready().filter(|ready| !ready.holds())?)));
        notes.extend(unready.map(|(rollout, ready)| format!("{rollout}: {}", ready.message)));
        let status = stored.map(|binding| binding.status.clone()).unwrap_or_default();
        let required_by = binding.map(|binding| binding.spec.required_by.clone());
        Self {
            object: children.id.clone(),
            warnings: warnings(snapshot, template, policy.as_deref()),
            followers: snapshot.followers(&children.id),
            autoscalers: autoscalers(snapshot, &children.id),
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

fn autoscalers(snapshot: &Snapshot, workload: &ObjectId) -> Vec<Autoscaler> {
    let all = snapshot.autoscalers_of(workload).into_iter();
    let describe = all.map(|own| Autoscaler {
        name: own.metadata.name().into(),
        min_replicas: own.spec.min_replicas.unwrap_or(1),
        max_replicas: own.spec.max_replicas,
        status: own.status.clone(),
    });
    describe.collect()
}

/// The binding's messages about moves and retained copies, since only the hub knows the eviction queue.
/// Also its message about drift, for a user who cannot read the Works.
fn progress_notes(children: &Children) -> impl Iterator<Item = String> {
    let conditions = children.binding().into_iter().flat_map(|binding| &binding.status.conditions);
    conditions.filter_map(|condition| match condition.type_.as_str() {
        SETTLED | WITHDRAWN => Some(condition.message.clone()),
        ROLLED_OUT if condition.reason == rollouts::NO_POLICY => Some(condition.message.clone()),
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
    if template.metadata.label(label::CLAIMED_BY).is_some() && !is_claimed {
        notes.push(
            "no policy may claim it, since it has the label resourcetemplate.karmada.io/claimed-by",
        );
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
        notes.dedup();
    }
    notes
}

fn dependencies(binding: Option<&Binding>, plan: Option<&Plan>) -> Vec<Dependency> {
    let needed = |sent, why: Option<&'static str>| {
        move |object| Dependency { object, sent, why: why.map(Into::into) }
    };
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
