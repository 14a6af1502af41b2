//! What a binding's status should say.

use flotilla_api::{
    MetaExt, Work,
    binding::{BindingStatus, ClusterReport},
    condition::{self, APPLIED, CLAIMED, Condition, FULLY_APPLIED, SCHEDULED},
    names,
    work::Health,
};
use flotilla_policy::claim;
use flotilla_scheduler::Decision;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::bind::Binding;

/// How scheduling one version of a binding ended.
#[derive(Clone)]
pub struct Verdict {
    uid: String,
    generation: Option<i64>,
    /// Why no cluster fits, if none does.
    failure: Option<String>,
}

impl Verdict {
    pub fn new(binding: &Binding, decision: &Decision) -> Self {
        let failure = (!decision.fits).then(|| decision.why_nothing_fits());
        Self {
            uid: binding.metadata.uid().into(),
            generation: binding.metadata.generation,
            failure,
        }
    }
}

/// `works` are the binding's, sorted by cluster, without those being deleted.
pub fn status(binding: &Binding, works: &[&Work], verdict: Option<Verdict>) -> BindingStatus {
    let mut status = binding.status.clone();
    if let Some(verdict) = verdict
        .filter(|v| v.uid == binding.metadata.uid() && v.generation == binding.metadata.generation)
    {
        let scheduled = match verdict.failure {
            Some(why) => Condition::new(SCHEDULED, false, "NoClusterFit", why),
            None => Condition::new(SCHEDULED, true, "Success", "clusters have been chosen"),
        };
        if scheduled.holds() && status.scheduler_observed_generation != verdict.generation {
            status.scheduler_observed_generation = verdict.generation;
            status.last_scheduled_time = Some(Time(Timestamp::now()));
        }
        condition::set(&mut status.conditions, scheduled);
    }
    status.aggregated_status = works.iter().map(|work| report(work)).collect();
    condition::set(&mut status.conditions, fully_applied(binding, works));
    if claim::is_claimed(&binding.metadata) {
        status.conditions.retain(|condition| condition.type_ != CLAIMED);
    } else {
        let message =
            "no policy claims the template: its copies stay as they are, and its edits go nowhere";
        condition::set(&mut status.conditions, Condition::new(CLAIMED, false, "NoPolicy", message));
    }
    status
}

fn cluster_name(work: &Work) -> &str {
    names::cluster_of(work.metadata.namespace()).unwrap_or_default()
}

fn report(work: &Work) -> ClusterReport {
    let applied =
        work.status.as_ref().and_then(|status| condition::find(&status.conditions, APPLIED));
    let is_applied = applied.is_some_and(Condition::holds);
    let object = work.manifest_statuses().first().filter(|_| is_applied);
    ClusterReport {
        cluster_name: cluster_name(work).into(),
        applied: is_applied,
        applied_message: applied.filter(|_| !is_applied).map(|failed| failed.message.clone()),
        status: object.and_then(|object| object.status.clone()),
        health: Some(object.and_then(|object| object.health).unwrap_or(Health::Unknown)),
    }
}

fn fully_applied(binding: &Binding, works: &[&Work]) -> Condition {
    const NAMES_SHOWN: usize = 5;
    let has_applied = |cluster: &str| {
        let index = works.binary_search_by_key(&cluster, |work| cluster_name(work));
        index.is_ok_and(|index| works[index].applied_condition().is_some_and(Condition::holds))
    };
    let behind: Vec<_> = binding
        .spec
        .clusters
        .iter()
        .map(|t| t.name.as_str())
        .filter(|name| !has_applied(name))
        .collect();
    let message = match behind.len() {
        0 if binding.spec.clusters.is_empty() => "no cluster is chosen".into(),
        0 => {
            return Condition::new(
                FULLY_APPLIED,
                true,
                "FullyAppliedSuccess",
                "every chosen cluster holds the object",
            );
        }
        1..=NAMES_SHOWN => format!("not applied in {}", behind.join(", ")),
        count => format!(
            "not applied in {} and {} more",
            behind[..NAMES_SHOWN].join(", "),
            count - NAMES_SHOWN
        ),
    };
    Condition::new(FULLY_APPLIED, false, "FullyAppliedFailed", message)
}
