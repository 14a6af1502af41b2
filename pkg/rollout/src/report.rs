//! What is known of one cluster.

use flotilla_api::ObjectId;

/// How one cluster fares on one revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// The revision that `health` and `check` describe.
    pub revision: u32,
    /// Why the cluster cannot be updated now, if it cannot.
    pub unreachable: Option<String>,
    pub health: Health,
    /// The object that `health` is about.
    pub object: Option<ObjectId>,
    /// Whether the cluster's health says anything about the release. With none of its replicas, it does not.
    pub runs_workload: bool,
    /// The replicas that it should run.
    pub replicas: i64,
    /// `None` until its stage's check has ended there.
    pub check: Option<CheckResult>,
}

/// From the best to the worst. Each text names an object and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Healthy,
    /// The member has yet to apply this revision, or to report on it.
    Pending(String),
    Unhealthy(String),
    /// It cannot be rendered or applied.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CheckResult {
    Passed,
    Failed(String),
}

impl Health {
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Pending(why) | Self::Unhealthy(why) | Self::Refused(why) => Some(why),
        }
    }
}
