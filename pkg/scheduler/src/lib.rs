//! Which clusters get an object, and how many replicas each. No I/O. Internal to Flotilla.
//!
//! ```text
//! clusters ──▶ filter ──▶ candidates ──▶ assign ──▶ Decision, with the reason for each refusal
//! ```

mod assign;
mod filter;
pub mod taints;
#[cfg(test)]
mod tests;
pub mod webster;

use std::collections::BTreeMap;

use flotilla_api::{Cluster, MetaExt, binding::TargetCluster, placement::Placement};

pub use filter::Refusal;

/// One object to place.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    /// The template's UID, which breaks ties so that they do not all favour one cluster.
    pub uid: &'a str,
    /// `None` for a kind that has no replicas.
    pub replicas: Option<i32>,
    pub placement: &'a Placement,
    /// Where the object is now.
    pub current: &'a [TargetCluster],
    /// The placement changed or a rebalance was asked for, so even a complete division is redone.
    pub afresh: bool,
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    /// Where the object belongs, sorted by name.
    pub clusters: Vec<TargetCluster>,
    /// False if no cluster passed the filters.
    pub fits: bool,
    /// Each cluster that was ruled out, with the reason.
    pub refusals: Vec<(String, Refusal)>,
}

impl Request<'_> {
    fn is_on(&self, cluster: &Cluster) -> bool {
        self.current.iter().any(|target| target.name == cluster.metadata.name())
    }
}

pub fn schedule(request: &Request, clusters: &[&Cluster]) -> Decision {
    let mut candidates = Vec::new();
    let mut refusals = Vec::new();
    for &cluster in clusters {
        match filter::check(request, cluster) {
            Ok(()) => candidates.push(cluster),
            Err(refusal) => refusals.push((cluster.metadata.name().to_owned(), refusal)),
        }
    }
    let staying = still_members(request.current, clusters);
    let undisturbed = !request.afresh && staying.len() == request.current.len();
    let (mut clusters, fits) = if undisturbed && assign::is_complete_division(request) {
        (staying, true)
    } else if !candidates.is_empty() {
        (assign::assign(request, &candidates), true)
    } else if refusals.iter().any(|(_, refusal)| refusal.may_pass()) {
        // The user chose a destination that cannot take the object yet. That is no wish to have
        // it run nowhere.
        (staying, false)
    } else {
        (Vec::new(), false)
    };
    clusters.sort_by(|a, b| a.name.cmp(&b.name));
    Decision { clusters, fits, refusals }
}

/// The targets whose cluster exists and is not leaving.
pub fn still_members(targets: &[TargetCluster], clusters: &[&Cluster]) -> Vec<TargetCluster> {
    let stays = |name: &str| clusters.iter().any(|c| c.metadata.name() == name && !c.is_leaving());
    targets.iter().filter(|target| stays(&target.name)).cloned().collect()
}

impl Decision {
    /// Counts the refusals by cause, for a condition's message.
    pub fn why_nothing_fits(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for (_, refusal) in &self.refusals {
            *counts.entry(refusal).or_default() += 1;
        }
        let causes: Vec<_> =
            counts.iter().map(|(cause, count)| format!("{count} {cause}")).collect();
        match self.refusals.len() {
            0 => "0/0 clusters are available: none has joined".into(),
            total => format!("0/{total} clusters are available: {}", causes.join(", ")),
        }
    }
}
