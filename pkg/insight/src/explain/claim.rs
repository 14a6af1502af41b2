//! Which policy claims an object, why the others do not, and what their statuses warn of.

use std::sync::Arc;

use flotilla_api::{MetaExt, keys::annotation};
use flotilla_planner::{Claim, Snapshot, Template, View};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::checks::{Rules, near_miss};

/// A policy that does not claim the object, and why.
#[derive(Serialize, Deserialize)]
pub struct OtherPolicy {
    pub policy: String,
    pub why: String,
}

/// The winning policy and the losers. Without all policies, the template's annotations name the winner.
pub(super) fn winner_and_losers(
    snapshot: &Snapshot,
    template: &Template,
    knows_all: bool,
) -> (Option<String>, Vec<OtherPolicy>) {
    let metadata = &template.metadata;
    if !knows_all {
        let claim = |key, kind| metadata.annotation(key).map(|name| format!("{kind} {name}"));
        let local = claim(annotation::POLICY_NAME, "PropagationPolicy");
        let global = claim(annotation::CLUSTER_POLICY_NAME, "ClusterPropagationPolicy");
        let service = claim(annotation::SERVICE_NAME, "MultiClusterService");
        return (local.or(global).or(service), Vec::new());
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
pub(super) fn warnings(
    snapshot: &Snapshot,
    template: &Template,
    winner: Option<&str>,
) -> Vec<String> {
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
