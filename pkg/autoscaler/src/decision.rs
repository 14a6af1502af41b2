//! One decision: from the samples and the last status to the next status.

use flotilla_api::{
    FederatedHPA,
    autoscaling::{
        ABLE_TO_SCALE, FederatedHpaSpec, FederatedHpaStatus, MISSING_SAMPLES, QUOTA_EXCEEDED,
        SCALING_ACTIVE, SCALING_DISABLED, SCALING_LIMITED, ScalingDecision,
    },
    condition::{self, Condition},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    ClusterSamples, Metric, Settings,
    behavior::Rules,
    history::{History, add_event},
    proposal::propose,
};

/// Real readings differ each time, so a status with no other news is stored only this often.
const READINGS_PERIOD: SignedDuration = SignedDuration::from_secs(60);

/// The template that is scaled.
#[derive(Clone, Default)]
pub struct Workload {
    pub replicas: i32,
    /// Whether the clusters share the replicas, rather than each running all of them.
    pub is_divided: bool,
    /// A cluster that it is leaving, whose Pods may still take part of the load.
    pub leaving: Option<String>,
    pub quota: Option<QuotaLimit>,
}

/// The most replicas that the namespace's quotas admit.
#[derive(Clone)]
pub struct QuotaLimit {
    pub replicas: i32,
    /// The quota and its resource, in words.
    pub cause: String,
}

/// Why there is no proposal. It makes a condition False.
#[derive(Clone)]
pub struct Failure {
    pub condition: &'static str,
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub fn unable(reason: &'static str, message: impl Into<String>) -> Self {
        Self { condition: ABLE_TO_SCALE, reason, message: message.into() }
    }

    pub fn inactive(reason: &'static str, message: impl Into<String>) -> Self {
        Self { condition: SCALING_ACTIVE, reason, message: message.into() }
    }
}

/// A decision under way. Its messages hold no reading, or the status would change each time.
struct Decider<'a> {
    spec: &'a FederatedHpaSpec,
    workload: &'a Workload,
    rules: Rules,
    history: History<'a>,
    decision: ScalingDecision,
    /// The reason and message of AbleToScale, and of ScalingLimited if it is True.
    ability: (&'static str, String),
    limit: Option<(&'static str, String)>,
    failure: Option<Failure>,
}

/// The status after one decision. If its `desired_replicas` differ from the workload's, the caller
/// scales that, and then calls [`note_rescale`] or [`note_failure`].
pub fn decide(
    autoscaler: &FederatedHPA,
    workload: &Workload,
    samples: Result<&[ClusterSamples], Failure>,
    settings: &Settings,
    now: Timestamp,
) -> FederatedHpaStatus {
    let (spec, now) = (&autoscaler.spec, whole_seconds(now));
    let mut status = autoscaler.status.clone().unwrap_or_default();
    status.current_metrics.clear();
    let mut decider = Decider {
        spec,
        workload,
        rules: Rules::new(spec.behavior.as_ref(), settings),
        history: History { status: &mut status, now, period: settings.period.as_secs() as i64 },
        decision: ScalingDecision { time: Time(now), proposals: Vec::new(), limit: None },
        ability: ("ReadyForNewScale", "no window holds the replicas".into()),
        limit: None,
        failure: None,
    };
    let desired = decider.replicas(samples);
    let Decider { decision, ability, limit, failure, .. } = decider;
    let mut set = |type_, holds, (reason, message): (&str, String)| {
        if failure.as_ref().is_none_or(|failure| failure.condition != type_) {
            condition::set(&mut status.conditions, Condition::new(type_, holds, reason, message));
        }
    };
    set(ABLE_TO_SCALE, true, ability);
    if !decision.proposals.is_empty() {
        set(SCALING_ACTIVE, true, ("ValidMetricFound", "its metrics give a proposal".into()));
    }
    let within = || ("DesiredWithinRange", "no limit applies".into());
    set(SCALING_LIMITED, limit.is_some(), limit.unwrap_or_else(within));
    failure.iter().for_each(|failure| note_failure(&mut status, failure));
    FederatedHpaStatus {
        observed_generation: autoscaler.metadata.generation,
        current_replicas: Some(workload.replicas),
        desired_replicas: desired,
        last_decision: Some(decision),
        ..status
    }
}

impl Decider<'_> {
    fn replicas(&mut self, samples: Result<&[ClusterSamples], Failure>) -> i32 {
        let (current, window) = (self.workload.replicas, self.rules.longest_window());
        if current == 0 {
            let why = "the workload has no replicas; scale it up to have it autoscaled again";
            self.failure = Some(Failure::inactive(SCALING_DISABLED, why));
            return current;
        }
        // With no record of why the replicas are this many, they stand for a window.
        if self.history.status.recommendations.is_empty()
            || current > self.history.status.desired_replicas
        {
            self.history.recommend(current, window);
        }
        let proposed = samples.and_then(|samples| self.propose(samples));
        self.failure = proposed.as_ref().err().cloned();
        let proposed = proposed.unwrap_or(current);
        let (min, max) = (self.spec.min_replicas.unwrap_or(1), self.spec.max_replicas);
        let bounded = proposed.min(max).max(min);
        self.history.recommend(bounded, window);
        if bounded > proposed {
            self.limit_by("TooFewReplicas", format!("minReplicas is {min}"));
        } else if bounded < proposed {
            self.limit_by("TooManyReplicas", format!("maxReplicas is {max}"));
        }
        let desired = match (min..=max).contains(&current) {
            true => self.pace(bounded),
            false => {
                let (reason, bound) = if current < min {
                    ("TooFewReplicas", "minReplicas")
                } else {
                    ("TooManyReplicas", "maxReplicas")
                };
                let nearer = current.min(max).max(min);
                self.limit_by(reason, format!("{bound} is {nearer}"));
                nearer
            }
        };
        match self.workload.quota.clone().filter(|quota| quota.replicas < desired) {
            Some(QuotaLimit { replicas, cause }) => {
                self.limit_by(
                    QUOTA_EXCEEDED,
                    format!(
                        "{cause} has room for {replicas} replicas; ask an administrator to raise it"
                    ),
                );
                replicas
            }
            None => desired,
        }
    }

    /// The largest proposal. What is unknown may keep the replicas from falling, but not from rising.
    fn propose(&mut self, samples: &[ClusterSamples]) -> Result<i32, Failure> {
        let (mut largest, mut failure, mut gap) = (None, None, None);
        for (index, spec) in self.spec.metrics_or_default().iter().enumerate() {
            let invalid = || {
                Failure::inactive(
                    "InvalidMetricSourceType",
                    "a metric lacks its source or its target",
                )
            };
            let metric = Metric::of(spec).ok_or_else(invalid)?;
            let proposed = propose(&metric, index, self.workload, samples, self.rules.tolerance());
            if proposed.proposal.replicas.is_none() {
                let message = format!("{metric}: {}", proposed.proposal.calculation);
                failure.get_or_insert(Failure::inactive(metric.failure_reason(), message));
            }
            largest = largest.max(proposed.proposal.replicas);
            gap = gap.or(proposed.gap);
            self.history
                .status
                .current_metrics
                .extend(proposed.current.map(|value| metric.status(value)));
            self.decision.proposals.push(proposed.proposal);
        }
        let (current, largest) = (self.workload.replicas, largest.unwrap_or_default());
        if largest >= current {
            return Ok(largest);
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        let moving = self
            .workload
            .leaving
            .as_ref()
            .map(|name| format!("{name}: the workload is still leaving it"));
        let Some(gap) = gap.or(moving) else { return Ok(largest) };
        self.limit_by(
            MISSING_SAMPLES,
            format!("no replica is removed while part of the load is unknown ({gap})"),
        );
        Ok(current)
    }

    /// Applies the windows, and then the limits on the rate.
    fn pace(&mut self, proposed: i32) -> i32 {
        let current = self.workload.replicas;
        let stable = self.rules.stabilize(current, &self.history);
        if stable != proposed {
            let (reason, extreme, window) = match proposed < current {
                true => ("ScaleDownStabilized", "highest", self.rules.down.window),
                false => ("ScaleUpStabilized", "lowest", self.rules.up.window),
            };
            self.ability = (
                reason,
                format!("the {extreme} proposal of the last {window}s holds it at {stable}"),
            );
            self.decision.limit = Some(self.ability.1.clone());
        }
        let (fewest, most) = self.rules.reach(current, &self.history);
        if stable > most {
            self.limit_by("ScaleUpLimit", format!("the rate of scaling up allows {most} for now"));
        } else if stable < fewest {
            self.limit_by(
                "ScaleDownLimit",
                format!("the rate of scaling down allows {fewest} for now"),
            );
        }
        stable.min(most).max(fewest)
    }

    fn limit_by(&mut self, reason: &'static str, message: String) {
        self.decision.limit = Some(message.clone());
        self.limit = Some((reason, message));
    }
}

/// Records that the workload now has the `desired_replicas`.
pub fn note_rescale(
    status: &mut FederatedHpaStatus,
    spec: &FederatedHpaSpec,
    settings: &Settings,
    now: Timestamp,
) {
    let (from, to, now) =
        (status.current_replicas.unwrap_or_default(), status.desired_replicas, whole_seconds(now));
    let period = Rules::new(spec.behavior.as_ref(), settings).longest_period();
    add_event(&mut status.scale_events, to - from, period, now);
    status.last_scale_time = Some(Time(now));
    let message = format!("it scaled the workload from {from} to {to}");
    condition::set(
        &mut status.conditions,
        Condition::new(ABLE_TO_SCALE, true, "SucceededRescale", message),
    );
}

pub fn note_failure(status: &mut FederatedHpaStatus, failure: &Failure) {
    let Failure { condition, reason, message } = failure;
    condition::set(&mut status.conditions, Condition::new(condition, false, reason, message));
}

pub fn is_worth_storing(old: &FederatedHpaStatus, new: &FederatedHpaStatus) -> bool {
    let without_readings = |status: &FederatedHpaStatus| FederatedHpaStatus {
        current_metrics: Vec::new(),
        last_decision: None,
        ..status.clone()
    };
    let has_new_readings = match (&old.last_decision, &new.last_decision) {
        (Some(was), Some(is)) => {
            was.proposals != is.proposals && is.time.0.duration_since(was.time.0) >= READINGS_PERIOD
        }
        (was, is) => was.is_some() != is.is_some(),
    };
    has_new_readings || without_readings(old) != without_readings(new)
}

pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
