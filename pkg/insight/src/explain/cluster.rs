//! Why an object is in one cluster or is not, and how its copy is doing there.

use std::sync::Arc;

use flotilla_api::{MetaExt, binding::ClusterReport, condition::IN_SYNC, work::Health};
use flotilla_planner::{Binding, Children, Plan, Snapshot, Template, View, Withholding, render};
use serde::{Deserialize, Serialize};

/// The object's placement and state in one cluster.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPlacement {
    pub name: String,
    /// Whether the object belongs there.
    pub chosen: bool,
    pub replicas: Option<i32>,
    /// The rule that refused the cluster, or the arithmetic of its share.
    pub why: Option<String>,
    /// The revision that a rollout policy gives it, and why.
    pub revision: Option<String>,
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

pub(super) fn in_cluster(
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
    let cluster =
        snapshot.clusters.iter().map(Arc::as_ref).find(|cluster| cluster.metadata.name() == name);
    let withheld = cluster.and_then(|cluster| Withholding::of(snapshot, template, cluster));
    let is_automatic = render::goes_everywhere(template)
        && withheld.is_none()
        && cluster.is_none_or(|cluster| cluster.accepts(&children.id))
        && flotilla_policy::is_within_reach(&children.id);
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
        (None, _) if is_automatic => Some(match snapshot.tenant_of(template.metadata.name()) {
            _ if render::goes_on_demand(template) => {
                "it goes on demand, and holds something there".into()
            }
            Some(_) => {
                "a Namespace goes to its Tenant's clusters, and wherever it holds a copy".into()
            }
            None => "a Namespace goes to every cluster".into(),
        }),
        (None, _)
            if children.id.is_namespace()
                && cluster.is_some_and(|own| !own.accepts(&children.id)) =>
        {
            Some("its owner keeps its Namespaces, and lends only some".into())
        }
        (None, _) if let Some(withheld) = withheld => Some(match withheld {
            Withholding::OutsideTenant(tenant) => {
                format!("outside the Tenant {}", tenant.metadata.name())
            }
            Withholding::OnDemand => "it goes on demand, and holds nothing there".into(),
        }),
        (Some(_), _) if let Some((_, why)) = refusal => {
            Some(format!("it stays, though the cluster is one {why}"))
        }
        _ if let Some((_, why)) = refusal => Some(why.to_string()),
        _ => decision.and_then(|decision| match decision.share_reason(name) {
            None if decision.failure.is_some() && own.is_some() => {
                Some("it keeps what it has".into())
            }
            None if decision.failure.is_some() => {
                Some("it qualifies, but the placement as a whole fails".into())
            }
            reason => reason.map(ToString::to_string),
        }),
    };
    let work = children.work_in(name);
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
        revision: None,
        overrides: work.map(|work| render::overrides_of(work)).unwrap_or_default(),
        fault: fault.or_else(|| is_suspended.then(|| "dispatching is suspended".into())),
        drift: work.and_then(|work| work.condition(IN_SYNC)).map(|in_sync| in_sync.message.clone()),
        report: report.filter(has_answered),
        cause: None,
    }
}
