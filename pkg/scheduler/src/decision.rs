use std::collections::BTreeMap;

use flotilla_api::binding::TargetCluster;

use crate::{Refusal, ShareReason};

/// Where an object belongs, with the reasons.
#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// Sorted by name.
    pub clusters: Vec<TargetCluster>,
    pub failure: Option<Failure>,
    /// The entry of `clusterAffinities` that the clusters are from.
    pub group: Option<String>,
    /// Each cluster that was ruled out, with the reason.
    pub refusals: Vec<(String, Refusal)>,
    /// Why each other cluster got its share, or none. A cluster's last entry counts.
    pub(crate) share_reasons: Vec<(String, ShareReason)>,
    /// Whether the shares came from free capacity, so that they cannot be worked out again later.
    pub is_from_capacity: bool,
}

/// Why an object could not be scheduled as its placement asks.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: FailureCause,
    pub message: String,
}

/// Why an object could not be scheduled. It gives the reason of the Scheduled condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureCause {
    NoCluster,
    NoRoom,
    /// As `NoRoom`, under a spread constraint by cluster.
    NoRoomToSpread,
    Spread,
    Quota,
}

impl FailureCause {
    /// The reason in the Scheduled condition.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoCluster => "NoClusterFit",
            Self::NoRoom => "Unschedulable",
            Self::NoRoomToSpread | Self::Spread => "SchedulerError",
            Self::Quota => "QuotaExceeded",
        }
    }
}

impl Failure {
    pub fn lacks_room(&self) -> bool {
        matches!(self.cause, FailureCause::NoRoom | FailureCause::NoRoomToSpread)
    }

    pub(crate) fn short_of_room(capacity: i64, total: i32) -> Self {
        let message =
            format!("the clusters that qualify have room for {capacity} of {total} replicas");
        Self { cause: FailureCause::NoRoom, message }
    }

    /// Counts the refusals by cause.
    pub(crate) fn nothing_fits(refusals: &[(String, Refusal)]) -> Self {
        let mut counts = BTreeMap::<_, usize>::new();
        for (_, refusal) in refusals {
            *counts.entry(refusal).or_default() += 1;
        }
        let causes: Vec<_> =
            counts.iter().map(|(cause, count)| format!("{count} {cause}")).collect();
        let mut message: String = match refusals.len() {
            0 => "0/0 clusters are available: none has joined".into(),
            total => format!("0/{total} clusters are available: {}", causes.join(", ")),
        };
        if counts.keys().any(|refusal| matches!(refusal, Refusal::Tenant(_))) {
            message += "; choose among the Tenant's clusters, or ask an administrator for more";
        }
        let lacks_room = counts.contains_key(&Refusal::NoRoom);
        Self {
            cause: if lacks_room { FailureCause::NoRoom } else { FailureCause::NoCluster },
            message,
        }
    }
}

impl Decision {
    pub fn note(&mut self, cluster: &str, reason: ShareReason) {
        self.share_reasons.push((cluster.into(), reason));
    }

    pub fn share_reason(&self, cluster: &str) -> Option<&ShareReason> {
        self.share_reasons.iter().rfind(|(name, _)| name == cluster).map(|(_, reason)| reason)
    }

    /// The reason for each cluster's share.
    pub fn share_reasons(&self) -> BTreeMap<&str, &ShareReason> {
        self.share_reasons.iter().map(|(cluster, reason)| (cluster.as_str(), reason)).collect()
    }

    /// Whether only the clusters' present state is in the way, and not the user's own rules.
    pub(crate) fn is_transient(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.cause != FailureCause::NoCluster)
            || self.refusals.iter().any(|(_, refusal)| refusal.is_transient())
    }
}
