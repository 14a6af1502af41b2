use std::{cmp::Reverse, collections::BTreeSet};

use flotilla_api::{
    MetaExt, group_of, names,
    policy::{Preemption, ResourceSelector},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Policy, claim, helm, labels};

/// What selectors look at in a template.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub metadata: &'a ObjectMeta,
}

impl Candidate<'_> {
    fn is_system_secret(&self) -> bool {
        (self.api_version, self.kind) == ("v1", "Secret")
            && names::is_kubernetes(self.metadata.namespace())
    }

    /// Whether this is Helm's record of a release, which holds every cluster's values. Only a
    /// reference by name sends one.
    pub fn is_helm_release(&self) -> bool {
        matches!((self.api_version, self.kind), ("v1", "Secret" | "ConfigMap"))
            && self.metadata.name().starts_with("sh.helm.release.")
    }
}

/// How narrowly a selector picks an object out, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Specificity {
    Kind,
    Labels,
    Name,
}

/// A policy's precedence for a template. Fields compare in order, and the greatest rank wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<'a> {
    is_service: bool,
    preempts: bool,
    holds_claim: bool,
    /// False for the temporary policy that the hub makes to place a Helm chart's hooks.
    is_installed: bool,
    is_namespaced: bool,
    priority: i32,
    specificity: Specificity,
    name: Reverse<&'a str>,
}

impl Rank<'_> {
    /// Why this rank loses to a greater one.
    pub fn why_below(&self, winner: &Self) -> &'static str {
        let tests = [
            (winner.is_service, "a MultiClusterService takes its Service from every policy"),
            (self.preempts != winner.preempts, "the winner preempts"),
            (
                winner.holds_claim
                    && (self.is_namespaced, self.priority)
                        > (winner.is_namespaced, winner.priority),
                "the winner claimed it first; this one outranks it, and would take it with `preemption: Always` and a selector by name",
            ),
            (self.holds_claim != winner.holds_claim, "the winner claimed it first"),
            (self.is_installed != winner.is_installed, "it only stands in for a chart's policy"),
            (self.is_namespaced != winner.is_namespaced, "a namespace's own policy comes first"),
            (self.priority != winner.priority, "its priority is lower"),
            (self.specificity != winner.specificity, "its selector is less specific"),
        ];
        tests.iter().find(|(differs, _)| *differs).map_or("its name sorts later", |(_, why)| why)
    }
}

/// The policy that governs a template. The current claimant stays while it selects the template
/// and no policy preempts it. Otherwise the best policy that selects the template wins.
pub fn choose<'a>(
    template: Candidate,
    policies: impl IntoIterator<Item = &'a Policy>,
) -> Option<&'a Policy> {
    ranking(template, policies).first().map(|(_, policy)| *policy)
}

/// The policies that select a template, the winner first.
pub fn ranking<'a>(
    template: Candidate,
    policies: impl IntoIterator<Item = &'a Policy>,
) -> Vec<(Rank<'a>, &'a Policy)> {
    if claim::is_taken(template.metadata) {
        return Vec::new();
    }
    let rank = |policy: &'a Policy| {
        let rank = Rank {
            specificity: policy.selects(template)?,
            is_service: policy.service.is_some(),
            preempts: false,
            holds_claim: claim::is_held_by(template.metadata, policy),
            is_installed: helm::original(&policy.metadata).is_none(),
            is_namespaced: policy.is_namespaced(),
            priority: policy.spec.priority,
            name: Reverse(policy.metadata.name()),
        };
        Some((rank, policy))
    };
    let live = policies.into_iter().filter(|policy| !policy.metadata.is_deleting());
    let mut ranked: Vec<_> = live.filter_map(rank).collect();
    if let Some(&(holder, _)) = ranked.iter().find(|(rank, _)| rank.holds_claim) {
        for (rank, policy) in &mut ranked {
            rank.preempts = policy.spec.preemption == Preemption::Always
                && (rank.is_namespaced, rank.priority) > (holder.is_namespaced, holder.priority);
        }
    }
    ranked.sort_by_key(|(rank, _)| Reverse(*rank));
    ranked
}

impl Policy {
    /// How specifically this policy selects a template, if it does.
    pub fn selects(&self, template: Candidate) -> Option<Specificity> {
        selects(&self.metadata, &self.spec.resource_selectors, template)
    }
}

/// How specifically the selectors of a propagation or rollout policy select a template, if they do.
pub fn selects(
    policy: &ObjectMeta,
    selectors: &[ResourceSelector],
    template: Candidate,
) -> Option<Specificity> {
    if !is_in_scope(policy, template) {
        return None;
    }
    (selectors.iter().filter_map(|selector| matches(selector, template)).max())
        .filter(|specificity| *specificity == Specificity::Name || !template.is_helm_release())
}

/// The groups and kinds that selectors name.
pub fn kinds_of(selectors: &[ResourceSelector]) -> BTreeSet<(&str, &str)> {
    selectors.iter().map(|selector| (group_of(&selector.api_version), &*selector.kind)).collect()
}

/// Whether a policy of any kind can select an object at all.
pub(crate) fn is_in_scope(policy: &ObjectMeta, object: Candidate) -> bool {
    ["", object.metadata.namespace()].contains(&policy.namespace())
        && (helm::original(policy).is_none() || helm::is_hook(object.metadata))
}

pub(crate) fn matches(selector: &ResourceSelector, template: Candidate) -> Option<Specificity> {
    let [namespace, name] = [&selector.namespace, &selector.name]
        .map(|field| field.as_deref().filter(|text| !text.is_empty()));
    if group_of(&selector.api_version) != group_of(template.api_version)
        || selector.kind != template.kind
        || namespace.is_some_and(|namespace| namespace != template.metadata.namespace())
    {
        return None;
    }
    match (name, &selector.label_selector) {
        (Some(name), _) => (name == template.metadata.name()).then_some(Specificity::Name),
        (None, Some(wanted)) => {
            labels::matches(wanted, template.metadata).then_some(Specificity::Labels)
        }
        // A policy for every Secret is not meant for the hub's own Secrets.
        (None, None) if namespace.is_none() && template.is_system_secret() => None,
        (None, None) => Some(Specificity::Kind),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use flotilla_api::keys::label;

    use super::*;

    fn policy(namespace: Option<&str>, name: &str, priority: i32, mut selector: Value) -> Policy {
        selector["apiVersion"] = "v1".into();
        selector["kind"] = "ConfigMap".into();
        from_value(json!({
            "metadata": {"namespace": namespace, "name": name, "uid": format!("uid-{name}")},
            "spec": {"priority": priority, "resourceSelectors": [selector]},
        }))
        .unwrap()
    }

    fn selects(selector: Value, kind: &str, metadata: &ObjectMeta) -> Option<Specificity> {
        let mut policy = policy(None, "all", 0, selector);
        policy.spec.resource_selectors[0].kind = kind.into();
        policy.selects(Candidate { api_version: "v1", kind, metadata })
    }

    fn winner(holder: Option<&Policy>, policies: &[Policy]) -> Option<String> {
        let metadata = json!({"namespace": "shop", "name": "web", "labels": {"app": "web"}});
        let mut metadata: ObjectMeta = from_value(metadata).unwrap();
        claim::set(&mut metadata, holder);
        let template = Candidate { api_version: "v1", kind: "ConfigMap", metadata: &metadata };
        choose(template, policies).map(|policy| policy.metadata.name().into())
    }

    #[test]
    fn scope_then_priority_then_specificity_then_name_decide() {
        let by_label = json!({"labelSelector": {"matchLabels": {"app": "web"}}});
        let best_first = [
            policy(Some("shop"), "z-priority", 1, json!({})),
            policy(Some("shop"), "y-name", 0, json!({"name": "web"})),
            policy(Some("shop"), "x-label", 0, by_label),
            policy(Some("shop"), "a-kind", 0, json!({})),
            policy(Some("shop"), "b-kind", 0, json!({})),
            policy(None, "global", 100, json!({"name": "web"})),
        ];
        for (index, best) in best_first.iter().enumerate() {
            assert_eq!(winner(None, &best_first[index..]), best.metadata.name);
        }
    }

    #[test]
    fn a_claim_holds_only_while_its_policy_selects_the_template() {
        let better = policy(Some("shop"), "better", 9, json!({}));
        let holder = policy(None, "holder", 0, json!({}));
        assert_eq!(winner(Some(&holder), &[better.clone(), holder.clone()]).unwrap(), "holder");
        let narrowed = policy(None, "holder", 0, json!({"name": "other"}));
        assert_eq!(winner(Some(&holder), &[better, narrowed]).unwrap(), "better");
    }

    #[test]
    fn only_a_policy_that_outranks_the_holder_preempts() {
        let cases = [
            (Some("shop"), Some("shop"), 1, "taker"),
            (Some("shop"), Some("shop"), 0, "holder"),
            (None, Some("shop"), -5, "taker"),
            (Some("shop"), None, 9, "holder"),
        ];
        for (holders, takers, priority, expected) in cases {
            let holder = policy(holders, "holder", 0, json!({}));
            let mut taker = policy(takers, "taker", priority, json!({"name": "web"}));
            taker.spec.preemption = Preemption::Always;
            assert_eq!(winner(Some(&holder), &[taker, holder.clone()]).unwrap(), expected);
        }
    }

    #[test]
    fn a_selector_matches_its_group_and_kind_in_any_version() {
        let cases = [
            ("x.io/v1beta1", "x.io/v1", true),
            ("x.io/v2", "x.io/v1", true),
            ("y.io/v1", "x.io/v1", false),
            ("v1", "x.io/v1", false),
        ];
        for (written, served, expected) in cases {
            let selector = from_value(json!({"apiVersion": written, "kind": "Widget"})).unwrap();
            let metadata = &ObjectMeta::default();
            let template = Candidate { api_version: served, kind: "Widget", metadata };
            assert_eq!(matches(&selector, template).is_some(), expected, "{written}");
        }
    }

    #[test]
    fn only_its_name_selects_a_helm_release() {
        const NAME: &str = "sh.helm.release.v1.shop.v1";
        let metadata = &from_value(json!({"name": NAME, "labels": {"owner": "helm"}})).unwrap();
        for kind in ["Secret", "ConfigMap"] {
            for (selector, expected) in [
                (json!({}), None),
                (json!({"labelSelector": {"matchLabels": {"owner": "helm"}}}), None),
                (json!({"name": NAME}), Some(Specificity::Name)),
            ] {
                assert_eq!(selects(selector, kind, metadata), expected);
            }
        }
    }

    #[test]
    fn a_secret_in_kube_system_needs_more_than_its_kind() {
        let metadata = &from_value(json!({"namespace": "kube-system", "name": "cloud"})).unwrap();
        for (kind, selector, expected) in [
            ("Secret", json!({}), false),
            ("Secret", json!({"namespace": "kube-system"}), true),
            ("ConfigMap", json!({}), true),
        ] {
            assert_eq!(selects(selector, kind, metadata).is_some(), expected);
        }
    }

    #[test]
    fn a_forged_claim_gives_a_policy_no_reach_beyond_its_namespace() {
        let outsider = policy(Some("bank"), "outsider", 0, json!({"namespace": "shop"}));
        assert_eq!(winner(Some(&outsider), std::slice::from_ref(&outsider)), None);
    }

    #[test]
    fn a_copy_of_a_policy_does_not_hold_its_claims() {
        let mut original = policy(Some("shop"), "original", 0, json!({}));
        original.metadata.set_label(label::POLICY_ID, Some("shared"));
        let mut copy = original.clone();
        copy.metadata.name = Some("copy".into());
        let mut object = ObjectMeta::default();
        claim::set(&mut object, Some(&original));
        assert!(claim::is_held_by(&object, &original) && !claim::is_held_by(&object, &copy));
    }
}
