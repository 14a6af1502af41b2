//! The likely mistakes in a policy: what is valid, and can hardly be what its author meant.
//!
//! The same checks give kubectl's warnings, the policy's status and `plan`'s warnings. `status` and
//! `explain` show what the status has. No warning quotes an override's value, which may be secret.

mod clusters;
pub(crate) mod near_miss;
mod objects;
mod schema;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{
    Cluster, MetaExt, Tenant, group_of, overrides::Overriders, placement::ClusterAffinity,
    policy::ResourceSelector,
};
use flotilla_control::discovery::Catalog;
use flotilla_link::message::abridge;
use flotilla_planner::Template;
use flotilla_policy::{Candidate, Override, Policy, helm};
use flotilla_rollout::Rollout;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

pub use self::schema::{Document, Schemas};
use crate::selectors;

const MAX_WARNINGS: usize = 20;
const MAX_WARNING_CHARS: usize = 400;

/// A policy of any kind that selects templates.
pub enum AnyPolicy {
    Propagation(Box<Policy>),
    Override(Box<Override>),
    Rollout(Box<Rollout>),
}

impl AnyPolicy {
    /// `None` for an object of another kind.
    pub fn decode(object: &Value) -> Option<Self> {
        let (group, kind) = (group_of(object["apiVersion"].as_str()?), object["kind"].as_str()?);
        match (group, kind.strip_prefix("Cluster").unwrap_or(kind)) {
            ("policy.karmada.io", "PropagationPolicy") => {
                Deserialize::deserialize(object).ok().map(Self::Propagation)
            }
            ("policy.karmada.io", "OverridePolicy") => {
                Deserialize::deserialize(object).ok().map(Self::Override)
            }
            ("flotilla.io", "RolloutPolicy") => {
                Deserialize::deserialize(object).ok().map(Self::Rollout)
            }
            _ => None,
        }
    }

    pub fn rules(&self) -> Rules<'_> {
        match self {
            Self::Propagation(policy) => Rules::from(&**policy),
            Self::Override(policy) => Rules::from(&**policy),
            Self::Rollout(policy) => Rules::from(&**policy),
        }
    }
}

/// The parts of a policy that are checked.
pub struct Rules<'a> {
    pub metadata: &'a ObjectMeta,
    pub selectors: &'a [ResourceSelector],
    selects: Box<dyn Fn(Candidate) -> bool + Send + Sync + 'a>,
    affinities: Vec<&'a ClusterAffinity>,
    overriders: Vec<&'a Overriders>,
    /// The clusters to which dispatching is suspended.
    suspended: &'a [String],
}

impl<'a> From<&'a Policy> for Rules<'a> {
    fn from(policy: &'a Policy) -> Self {
        let mut affinities = Vec::new();
        if let Some(placement) = &policy.spec.placement {
            affinities.extend(&placement.cluster_affinity);
            for term in &placement.cluster_affinities {
                let groups = [&term.group].into_iter().chain(&term.overflow_affinities);
                affinities.extend(groups.map(|group| &group.affinity));
            }
            let weights =
                placement.replica_scheduling.iter().flat_map(|rules| &rules.weight_preference);
            let weights = weights.flat_map(|weights| &weights.static_weight_list);
            affinities.extend(weights.map(|weight| &weight.target_cluster));
        }
        let suspended = policy
            .spec
            .suspension
            .as_ref()
            .and_then(|rules| rules.dispatching_on_clusters.as_ref());
        Self {
            metadata: &policy.metadata,
            selectors: &policy.spec.resource_selectors,
            selects: Box::new(|object| policy.selects(object).is_some()),
            affinities,
            overriders: Vec::new(),
            suspended: suspended.map_or(&[], |clusters| &clusters.cluster_names),
        }
    }
}

impl<'a> From<&'a Override> for Rules<'a> {
    fn from(policy: &'a Override) -> Self {
        Self {
            metadata: &policy.metadata,
            selectors: &policy.spec.resource_selectors,
            selects: Box::new(|object| policy.selects(object).is_some()),
            affinities: policy.rules().flat_map(|(target, _)| target).collect(),
            overriders: policy.rules().map(|(_, overriders)| overriders).collect(),
            suspended: &[],
        }
    }
}

impl<'a> From<&'a Rollout> for Rules<'a> {
    fn from(policy: &'a Rollout) -> Self {
        Self {
            metadata: &policy.metadata,
            selectors: &policy.spec.resource_selectors,
            selects: Box::new(|object| policy.selects(object)),
            affinities: policy.stages().flat_map(|stage| &stage.clusters).collect(),
            overriders: Vec::new(),
            suspended: &[],
        }
    }
}

impl Rules<'_> {
    /// The groups and kinds that its selectors name.
    pub fn kinds(&self) -> BTreeSet<(&str, &str)> {
        flotilla_policy::kinds_of(self.selectors)
    }

    pub fn selects(&self, template: &Template) -> bool {
        (self.selects)(template.candidate())
    }

    pub fn names_clusters(&self) -> bool {
        self.affinities.iter().any(|own| !own.cluster_names.is_empty())
    }

    /// Whether the checks read more of a template than its metadata.
    pub fn names_containers(&self) -> bool {
        self.container_names().next().is_some()
    }

    fn container_names(&self) -> impl Iterator<Item = &str> {
        let edits = self
            .overriders
            .iter()
            .flat_map(|rule| rule.command_overrider.iter().chain(&rule.args_overrider));
        edits.map(|edit| edit.container_name.as_str())
    }
}

/// What a policy is checked against.
pub struct Facts<'a> {
    pub catalog: &'a Catalog,
    pub clusters: Vec<Arc<Cluster>>,
    /// The Tenant of the policy's namespace.
    pub tenant: Option<Arc<Tenant>>,
    /// By group and kind, the templates in the policy's scope. A kind that is left out is not checked.
    pub templates: BTreeMap<(String, String), Vec<Arc<Template>>>,
    /// By API version. See [`Schemas::needed_by`].
    pub schemas: BTreeMap<String, Arc<Document>>,
}

pub fn warnings(rules: &Rules, facts: &Facts) -> Vec<String> {
    // The chart's own policy gets them.
    if helm::original(rules.metadata).is_some() {
        return Vec::new();
    }
    let is_namespaced = !rules.metadata.namespace().is_empty();
    let futile = rules.selectors.iter();
    let futile =
        futile.filter_map(|selector| selectors::complaint(selector, is_namespaced, facts.catalog));
    let all = futile
        .chain(clusters::check(rules, &facts.clusters))
        .chain(facts.tenant.iter().flat_map(|own| clusters::outside(rules, own, &facts.clusters)))
        .chain(objects::check(rules, facts))
        .chain(schema::check(rules, facts));
    let mut seen = BTreeSet::new();
    let distinct = all.filter(|warning| seen.insert(warning.clone())).take(MAX_WARNINGS);
    distinct.map(|warning| abridge(&warning, MAX_WARNING_CHARS)).collect()
}

/// Such as `; did you mean ship?`, or nothing if no candidate is close.
fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let scored = candidates.into_iter().filter_map(|other| Some((distance(word, other)?, other)));
    scored.min().map(|(_, meant)| format!("; did you mean {meant}?")).unwrap_or_default()
}

/// The number of slips between two words, if it is few enough for one to be a typo of the other.
fn distance(word: &str, other: &str) -> Option<usize> {
    let limit = if word.len() < 6 { 1 } else { 2 };
    (word.len().abs_diff(other.len()) <= limit && word.len() <= 253)
        .then(|| strsim::osa_distance(&word.to_lowercase(), &other.to_lowercase()))
        .filter(|slips| *slips <= limit)
}
