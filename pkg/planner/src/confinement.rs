//! Keeping a Tenant's objects in its clusters, and every object in the namespaces that a member lends.
//!
//! The scheduler chooses no other cluster. This is the check behind it, for all that bypasses the
//! scheduler and for copies that cannot leave: beyond those limits, no copy is created or edited.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, Tenant, Work, keys::annotation};
use flotilla_policy::{Policy, overrides::grants_or_limits, tenants::has_cluster};

use crate::{Binding, RenderError, Template, View, render};

/// The Tenants that have a say in where one template goes.
pub(crate) struct Confinement {
    /// The Tenant of the template's namespace, or of the Namespace that it is.
    pub owner: Option<Arc<Tenant>>,
    /// Whether its own policy is namespaced. `None` if it has none.
    is_policy_namespaced: Option<bool>,
    /// The bindings that need it, each with the Tenant that confines it.
    parents: Vec<(Arc<Binding>, Option<Arc<Tenant>>)>,
}

impl Confinement {
    pub fn of(
        view: &dyn View,
        template: &Template,
        policy: Option<&Policy>,
        parents: &[Arc<Binding>],
    ) -> Self {
        let metadata = &template.metadata;
        let namespace =
            if template.id().is_namespace() { metadata.name() } else { metadata.namespace() };
        let with_tenant = |parent: &Arc<Binding>| {
            let is_confined = parent.metadata.annotation(annotation::CLUSTER_POLICY_NAME).is_none();
            (parent.clone(), view.tenant_of(parent.metadata.namespace()).filter(|_| is_confined))
        };
        Self {
            owner: view.tenant_of(namespace),
            is_policy_namespaced: policy.map(Policy::is_namespaced),
            parents: parents.iter().map(with_tenant).collect(),
        }
    }

    /// The Tenant whose clusters the template's own policy chooses from.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.owner.as_deref().filter(|_| self.is_policy_namespaced == Some(true))
    }

    /// The Tenant that keeps the template from a cluster, unless something else needs it there.
    pub fn bars(&self, cluster: &Cluster) -> Option<&Tenant> {
        let lacks = |tenant: &&Tenant| !has_cluster(tenant, cluster);
        let there =
            self.parents.iter().filter(|(parent, _)| parent.occupies(cluster.metadata.name()));
        let of_parents = there.map(|(_, tenant)| tenant.as_deref().filter(lacks));
        let own = self.is_policy_namespaced.map(|_| self.tenant().filter(lacks));
        own.into_iter().chain(of_parents).collect::<Option<Vec<_>>>()?.pop()
    }

    /// Refuses a Work that the Tenant does not allow.
    pub fn check(
        &self,
        template: &Template,
        cluster: &Cluster,
        old: Option<&Work>,
        new: Work,
    ) -> Result<Work, RenderError> {
        let forbidden = |tenant: &Tenant, cause: &str| {
            let culprit = format!("Tenant {}", tenant.metadata.name());
            Err(RenderError::new("Forbidden", &culprit, cause.into()))
        };
        let is_edit =
            old.is_none_or(|old| old.is_withdrawn() || old.spec.workload != new.spec.workload);
        if is_edit && !cluster.accepts(&template.id()) {
            let culprit = format!("Cluster {}", cluster.metadata.name());
            let cause = "it lends only other namespaces, so nothing is created or edited there; choose another cluster, or ask its owner";
            return Err(RenderError::new("Forbidden", &culprit, cause.into()));
        }
        if let Some(tenant) = self.bars(cluster).filter(|_| is_edit) {
            let cause = "the cluster is not one of its own, so nothing is created or edited there; choose among its clusters, or ask an administrator to add this one";
            return forbidden(tenant, cause);
        }
        // The hub checks a role against its author's rights, and never sees what an override makes of it.
        match &self.owner {
            Some(tenant)
                if new.metadata.annotation(annotation::APPLIED_OVERRIDES).is_some()
                    && grants_or_limits(template.candidate()) =>
            {
                let cause = format!(
                    "no OverridePolicy may change a {}; take it out of the policy's selectors",
                    template.kind
                );
                forbidden(tenant, &cause)
            }
            _ => Ok(new),
        }
    }
}

/// Why a cluster lacks a Namespace that would otherwise go everywhere.
pub enum Withholding {
    OutsideTenant(Arc<Tenant>),
    OnDemand,
}

impl Withholding {
    /// The rule that keeps a Namespace from a cluster for as long as it holds nothing there.
    pub fn rule(view: &dyn View, namespace: &Template, cluster: &Cluster) -> Option<Self> {
        let name = render::goes_everywhere(namespace).then(|| namespace.metadata.name())?;
        let is_on_demand = render::goes_on_demand(namespace);
        let barring = view.tenant_of(name).filter(|tenant| !has_cluster(tenant, cluster));
        barring.map(Self::OutsideTenant).or(is_on_demand.then_some(Self::OnDemand))
    }

    pub fn of(view: &dyn View, namespace: &Template, cluster: &Cluster) -> Option<Self> {
        // An administrator's policy may have put something there, or a copy has yet to leave.
        let (cluster_name, name) = (cluster.metadata.name(), namespace.metadata.name());
        Self::rule(view, namespace, cluster)
            .filter(|_| view.works_in(cluster_name, name).is_empty())
    }
}
