//! The rules that keep an object from a cluster.

use std::fmt;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Tenant, cluster::Taint, placement::ClusterAffinityTerm,
};
use flotilla_policy::{
    affinity::{self, Mismatch},
    tenants,
};

use crate::{Request, Reservations, spread, taints};

/// Why a cluster cannot have an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Leaving,
    Affinity(Mismatch),
    /// The Tenant that lacks the cluster.
    Tenant(String),
    /// Its owner lends only other namespaces.
    NotLent,
    /// The first untolerated taint, as `key:effect`.
    Taint(String),
    MissingApi,
    Evicting,
    /// What a spread constraint groups by, and the cluster lacks.
    Ungrouped(String),
    /// A workload of the same affinity group that is not there.
    Apart(String),
    /// A workload of the same anti-affinity group that is there.
    Together(String),
    /// The workload that it goes with, which is not there.
    Without(String),
    NoRoom,
}

impl Refusal {
    /// Whether the cluster is one that the user chose, and only its present state is in the way.
    pub(crate) fn is_transient(&self) -> bool {
        !matches!(self, Self::Leaving | Self::Affinity(_) | Self::Tenant(_) | Self::NotLent)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaving => f.write_str("being deleted"),
            Self::Affinity(Mismatch::Excluded) => f.write_str("excluded"),
            Self::Affinity(Mismatch::Name) => f.write_str("not in clusterNames"),
            Self::Affinity(Mismatch::Labels) => f.write_str("not matching the labelSelector"),
            Self::Affinity(Mismatch::Fields) => f.write_str("not matching the fieldSelector"),
            Self::Tenant(name) => write!(f, "outside the Tenant {name}"),
            Self::NotLent => f.write_str("lending only other namespaces"),
            Self::Taint(taint) => write!(f, "with the untolerated taint {taint}"),
            Self::MissingApi => f.write_str("not serving this kind"),
            Self::Evicting => f.write_str("being moved away from"),
            Self::Ungrouped(by) => write!(f, "without a {by} to spread by"),
            Self::Apart(peer) => write!(f, "without {peer} of its affinity group"),
            Self::Together(peer) => write!(f, "with {peer} of its anti-affinity group"),
            Self::Without(workload) => write!(f, "without {workload}"),
            Self::NoRoom => f.write_str("without room for it"),
        }
    }
}

/// The limits that administrators set, and that no policy can widen.
pub fn authorize(id: &ObjectId, tenant: Option<&Tenant>, cluster: &Cluster) -> Result<(), Refusal> {
    match tenant.filter(|tenant| !tenants::has_cluster(tenant, cluster)) {
        Some(tenant) => Err(Refusal::Tenant(tenant.metadata.name().into())),
        None if !cluster.accepts(id) => Err(Refusal::NotLent),
        None => Ok(()),
    }
}

/// The tier of a cluster that the placement selects: 0 in the group itself, and from 1 in its
/// overflow groups.
pub fn tier(
    request: &Request,
    term: Option<&ClusterAffinityTerm>,
    may_overflow: bool,
    cluster: &Cluster,
) -> Result<usize, Refusal> {
    if cluster.is_leaving() {
        return Err(Refusal::Leaving);
    }
    let wanted =
        term.map(|term| &term.group.affinity).or(request.placement.cluster_affinity.as_ref());
    let tier = match wanted.map_or(Ok(()), |wanted| affinity::check(wanted, cluster)) {
        Ok(()) => 0,
        Err(mismatch) => {
            let mut overflow = term.iter().flat_map(|term| &term.overflow_affinities);
            let index =
                overflow.position(|group| affinity::check(&group.affinity, cluster).is_ok());
            1 + index.filter(|_| may_overflow).ok_or(Refusal::Affinity(mismatch))?
        }
    };
    authorize(request.id, request.tenant, cluster)?;
    let mut tasks = request.spec.graceful_eviction_tasks.iter();
    let name = cluster.metadata.name();
    if tasks.any(|task| task.from_cluster == name)
        || request.leaving.iter().any(|leaving| leaving == name)
    {
        return Err(Refusal::Evicting);
    }
    let mut constraints = request.placement.spread_constraints.iter();
    match constraints.find(|constraint| !spread::has_group(constraint, cluster)) {
        Some(constraint) => Err(Refusal::Ungrouped(spread::noun(constraint))),
        None => Ok(tier),
    }
}

/// The rules that keep new objects away, but take none from a cluster.
pub fn admit(
    request: &Request,
    cluster: &Cluster,
    reservations: &Reservations,
) -> Result<(), Refusal> {
    let (tolerations, now) = (&request.placement.cluster_tolerations, request.now);
    let is_untolerated = |taint: &&Taint| taints::tolerated_until(taint, tolerations, now) <= now;
    if let Some(taint) = taints::effective(cluster).iter().find(is_untolerated) {
        return Err(Refusal::Taint(taints::name(taint)));
    }
    let wanted = &request.spec.resource;
    if !cluster.serves(&wanted.api_version, &wanted.kind) {
        return Err(Refusal::MissingApi);
    }
    reservations.check_groups(request.id, request.spec, cluster.metadata.name())
}
