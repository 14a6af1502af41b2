use std::fmt;

use flotilla_api::Cluster;
use flotilla_policy::affinity::{self, Mismatch};

use crate::{Request, taints};

/// Why a cluster cannot have an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Leaving,
    Affinity(Mismatch),
    /// The first untolerated taint, as `key:effect`.
    Taint(String),
    MissingApi,
}

impl Refusal {
    /// Whether the cluster is one that the user chose, and only its present state is in the way.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Taint(_) | Self::MissingApi)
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
            Self::Taint(taint) => write!(f, "with the untolerated taint {taint}"),
            Self::MissingApi => f.write_str("not serving this kind"),
        }
    }
}

pub fn check(request: &Request, cluster: &Cluster) -> Result<(), Refusal> {
    if cluster.is_leaving() {
        return Err(Refusal::Leaving);
    }
    if let Some(wanted) = &request.placement.cluster_affinity {
        affinity::check(wanted, cluster).map_err(Refusal::Affinity)?;
    }
    // An outage or a cordon keeps new objects away, but takes none from a cluster.
    if request.is_on(cluster) {
        return Ok(());
    }
    let tolerations = &request.placement.cluster_tolerations;
    if let Some(taint) =
        taints::effective(cluster).iter().find(|t| !taints::is_tolerated(t, tolerations))
    {
        return Err(Refusal::Taint(format!("{}:{}", taint.key, taint.effect.as_str())));
    }
    let apis =
        cluster.api_enablements().iter().filter(|api| api.group_version == request.api_version);
    let is_served =
        apis.flat_map(|api| &api.resources).any(|resource| resource.kind == request.kind);
    if is_served { Ok(()) } else { Err(Refusal::MissingApi) }
}
