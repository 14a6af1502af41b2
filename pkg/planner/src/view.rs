use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    Cluster, FederatedHPA, FederatedResourceQuota, MetaExt, ObjectId, RolloutRevision, Tenant,
    Work, placement::Placement, rollout::SnapshotReference,
};
use flotilla_interpreter::Interpreter;
use flotilla_policy::{Candidate, Override, Policy};
use flotilla_rollout::Rollout;

use crate::{Binding, Children, Template, rollouts::Frozen};

/// The planner's read-only access to the hub's objects.
pub trait View {
    /// Sorted by name.
    fn clusters(&self) -> Vec<Arc<Cluster>>;
    /// Names that include every cluster in the placement's groups, if an index has them. A decision
    /// that succeeds then gives no reason for the other clusters.
    fn prefilter(&self, _: &Placement) -> Option<BTreeSet<String>> {
        None
    }
    /// The policies that can see objects in `namespace`.
    fn policies_over(&self, namespace: &str) -> Vec<Arc<Policy>>;
    /// Some of those, among them all that select the template.
    fn policies_for(&self, template: Candidate) -> Vec<Arc<Policy>> {
        self.policies_over(template.metadata.namespace())
    }
    fn overrides_over(&self, namespace: &str) -> Vec<Arc<Override>>;
    fn rollouts_over(&self, namespace: &str) -> Vec<Arc<Rollout>>;
    fn revision(&self, rollout: &Rollout, number: u32) -> Option<Arc<RolloutRevision>>;
    fn frozen(&self, snapshot: &SnapshotReference) -> Option<Arc<Frozen>>;
    fn tenant_of(&self, namespace: &str) -> Option<Arc<Tenant>>;
    /// Sorted by name.
    fn quotas_in(&self, namespace: &str) -> Vec<Arc<FederatedResourceQuota>>;
    /// The FederatedHPAs that scale a workload.
    fn autoscalers_of(&self, id: &ObjectId) -> Vec<Arc<FederatedHPA>>;
    fn interpreter(&self, api_version: &str, kind: &str) -> Interpreter;

    /// Once this succeeds for a kind, the view knows all of its templates.
    fn load(&self, group: &str, kind: &str) -> Result<Scope, NotLoaded>;
    fn template(&self, id: &ObjectId) -> Option<Arc<Template>>;
    /// The templates that differ from `id` in name at most.
    fn templates_like(&self, id: &ObjectId) -> Vec<Arc<Template>>;
    /// The templates of one kind, in every namespace.
    fn templates_of(&self, group: &str, kind: &str) -> Vec<Arc<Template>>;

    fn children(&self, id: &ObjectId) -> Children;
    fn bindings_in(&self, namespace: &str) -> Vec<Arc<Binding>>;
    /// Those of every namespace.
    fn namespaced_bindings(&self) -> Vec<Arc<Binding>>;
    /// The bindings that have `id` among their [`affected`](Binding::affected).
    fn bindings_needing(&self, id: &ObjectId) -> Vec<Arc<Binding>>;
    /// The Works that have `id` among their [`needs`](Work::needs).
    fn works_needing(&self, id: &ObjectId) -> Vec<Arc<Work>>;
    /// One cluster's Works that are about an object in `namespace`.
    fn works_in(&self, cluster: &str, namespace: &str) -> Vec<Arc<Work>>;
    fn has_binding(&self, namespace: &str, name: &str) -> bool;
    fn has_work(&self, namespace: &str, name: &str) -> bool;
}

/// Whether a kind is namespaced, cluster-scoped or not served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Namespaced,
    Cluster,
    /// The hub does not serve the kind, or its objects cannot be templates.
    Unserved,
}

/// The view has not listed this kind yet. Retry once it has.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the objects of kind {kind} are not listed yet")]
pub struct NotLoaded {
    pub group: String,
    pub kind: String,
}
