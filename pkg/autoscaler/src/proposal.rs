//! The replicas that one metric asks for: Kubernetes' formula, over the Pods of all clusters.

use std::collections::BTreeMap;

use flotilla_api::{
    autoscaling::{Proposal, metric::MetricValue},
    quantity::Quantity,
};

use crate::{
    Metric, Workload,
    metric::Target,
    sample::{PodGroup, PodSums, Sample, Samples, Source},
};

const SAMPLES_SHOWN: usize = 10;
/// Keeps the error of a float from rounding a whole number up.
const ROUNDING: f64 = 1e-9;

/// What one of the workload's clusters reported.
pub struct ClusterSamples {
    pub cluster: String,
    /// The replicas that it should run. With none, it counts only for an external metric that the others lack.
    pub share: i32,
    /// The error says why the cluster could not be asked.
    pub samples: Result<Samples, String>,
}

/// How far below and above 1 a ratio may be with no change.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub down: f64,
    pub up: f64,
}

pub struct Proposed {
    pub proposal: Proposal,
    pub current: Option<MetricValue>,
    /// The first cluster that gave no sample, and why.
    pub gap: Option<String>,
}

/// The samples of one metric.
struct Calculation<'a> {
    metric: &'a Metric,
    workload: &'a Workload,
    tolerance: Tolerance,
    /// Each with its cluster's share.
    samples: Vec<(f64, &'a Sample)>,
    /// The shares of the clusters that gave none.
    unsampled: Vec<f64>,
}

/// What the Pods that were sampled come to.
struct Need {
    ratio: f64,
    /// Whether the ratio is too uncertain to act on.
    is_doubtful: bool,
    pods: f64,
    /// Among how many clusters those are.
    clusters: usize,
    /// The replicas of other clusters, which stay as they are.
    elsewhere: f64,
    /// How the ratio came about.
    formula: String,
    current: MetricValue,
}

/// `index` is the metric's position in each cluster's samples.
pub fn propose(
    metric: &Metric,
    index: usize,
    workload: &Workload,
    clusters: &[ClusterSamples],
    tolerance: Tolerance,
) -> Proposed {
    let mut calculation =
        Calculation { metric, workload, tolerance, samples: Vec::new(), unsampled: Vec::new() };
    let (mut lines, mut gap) = (Vec::new(), None);
    let has_series = |own: &ClusterSamples| matches!(sample_of(metric, &own.samples, index), Ok(Sample::Series { values, .. }) if !values.is_empty());
    let is_only_elsewhere = matches!(metric.source, Source::External(_))
        && !clusters.iter().any(|own| own.share > 0 && has_series(own));
    for ClusterSamples { cluster, share, samples } in
        clusters.iter().filter(|own| own.share > 0 || is_only_elsewhere)
    {
        match sample_of(metric, samples, index) {
            Ok(sample) => {
                calculation.samples.push((f64::from(*share), sample));
                lines.push(format!("{cluster}: {}", describe(metric, sample)));
            }
            Err(why) => {
                calculation.unsampled.push(f64::from(*share));
                let line = format!("{cluster}: {why}");
                gap.get_or_insert_with(|| line.clone());
                lines.insert(calculation.unsampled.len() - 1, line);
            }
        }
    }
    if lines.len() > SAMPLES_SHOWN {
        let others = lines.split_off(SAMPLES_SHOWN).len();
        lines.push(format!("and {others} more"));
    }
    let need = match &gap {
        Some(why) if calculation.samples.is_empty() => Err(why.clone()),
        _ if metric.source.is_per_pod() => calculation.of_pods(),
        _ => calculation.of_series(),
    };
    let (replicas, text) = match &need {
        Ok(need) => calculation.replicas(need),
        Err(why) => (None, why.clone()),
    };
    let proposal =
        Proposal { metric: metric.to_string(), samples: lines, calculation: text, replicas };
    Proposed { proposal, current: need.ok().map(|need| need.current), gap }
}

fn sample_of<'a>(
    metric: &Metric,
    samples: &'a Result<Samples, String>,
    index: usize,
) -> Result<&'a Sample, &'a str> {
    let sample =
        samples.as_ref().map_err(String::as_str)?.get(index).ok_or("its reply is incomplete")?;
    match (sample.as_ref().map_err(String::as_str)?, &metric.source, metric.target) {
        (Sample::Pods(sums), _, Target::Percent(_)) if sums.lacks_request => Err(
            "a container does not request this resource; give it a request, or use an AverageValue target",
        ),
        // Only an external metric needs no more than one cluster to have it.
        (Sample::Series { values, .. }, Source::Object { .. }, _) if values.is_empty() => {
            Err("it has no such metric")
        }
        (sample, ..) => Ok(sample),
    }
}

fn describe(metric: &Metric, sample: &Sample) -> String {
    match sample {
        Sample::Pods(PodSums { usage, measured, unready, missing, .. }) => {
            let mut text = format!("{} in {}", metric.show(*usage), pods(measured.count.into()));
            for (group, state) in [(unready, "starting"), (missing, "without a reading")] {
                if group.count > 0 {
                    text += &format!(", {} {state}", group.count);
                }
            }
            text
        }
        Sample::Series { values, .. } if values.is_empty() => "it has no such metric".into(),
        Sample::Series { values, .. } => metric.show(values.values().sum()),
    }
}

fn pods(count: f64) -> String {
    if count == 1.0 { "1 Pod".into() } else { format!("{count} Pods") }
}

fn quantity(millis: f64) -> Option<Quantity> {
    // The schema takes no longer number.
    Some(Quantity::from_millis((millis as i64).into()))
}

impl Calculation<'_> {
    fn of_pods(&self) -> Result<Need, String> {
        let all = Vec::from_iter(self.samples.iter().filter_map(|(share, sample)| match sample {
            Sample::Pods(sums) => Some((*share, sums)),
            Sample::Series { .. } => None,
        }));
        let total = |group: &dyn Fn(&PodSums) -> PodGroup| {
            all.iter().fold(PodGroup::default(), |sum, (_, own)| sum.plus(group(own)))
        };
        let (measured, missing) = (total(&|sums| sums.measured), total(&|sums| sums.missing));
        let usage: f64 = all.iter().map(|(_, sums)| sums.usage).sum();
        let at_target = |group: PodGroup| match self.metric.target {
            Target::Percent(share) => group.request * share / 100.0,
            Target::Average(amount) | Target::Value(amount) => f64::from(group.count) * amount,
        };
        if at_target(measured) <= 0.0 {
            return Err(if measured.count == 0 {
                "no ready Pod has a reading"
            } else {
                "the Pods request none of it"
            }
            .into());
        }
        // What is not known is assumed to speak against the change.
        let is_above = usage > at_target(measured);
        let counted = |sums: &PodSums| {
            let running = sums.measured.plus(sums.missing);
            if is_above { running.plus(sums.unready) } else { running }
        };
        let assumed = match self.metric.target {
            _ if is_above => 0.0,
            Target::Percent(_) => at_target(missing).max(missing.request),
            _ => at_target(missing),
        };
        let group = total(&counted);
        let ratio = (usage + assumed) / at_target(group);
        let (present, absent): (Vec<&(f64, _)>, Vec<_>) =
            all.iter().partition(|(_, sums)| counted(sums).count > 0);
        // A division takes replicas from every cluster, and not first from one where none runs.
        let not_running: f64 = absent.iter().filter(|_| !is_above).map(|(share, _)| share).sum();
        let [used, wanted] =
            [usage + assumed, at_target(group)].map(|amount| self.metric.show(amount));
        let assumption = if assumed > 0.0 {
            format!(" ({} assumed)", self.metric.show(assumed))
        } else {
            String::new()
        };
        let is_relative = matches!(self.metric.target, Target::Percent(_));
        Ok(Need {
            ratio,
            is_doubtful: is_above != (ratio > 1.0),
            pods: group.count.into(),
            clusters: present.len(),
            elsewhere: self.unsampled.iter().sum::<f64>() + not_running,
            formula: format!("{used}{assumption} ÷ {wanted}"),
            current: MetricValue {
                value: None,
                average_value: quantity(usage / f64::from(measured.count)),
                average_utilization: is_relative.then(|| (usage * 100.0 / measured.request) as i32),
            },
        })
    }

    /// An object's values add up. An external series is one thing, however many clusters report it.
    fn of_series(&self) -> Result<Need, String> {
        let is_external = matches!(self.metric.source, Source::External(_));
        let (mut series, mut ready) = (BTreeMap::<&str, f64>::new(), Vec::new());
        for (_, sample) in &self.samples {
            let Sample::Series { values, ready_pods } = sample else { continue };
            ready.extend((*ready_pods > 0).then_some(f64::from(*ready_pods)));
            for (labels, &value) in values {
                let merge = |known: &mut f64| {
                    *known = if is_external { known.max(value) } else { *known + value }
                };
                series.entry(labels).and_modify(merge).or_insert(value);
            }
        }
        if series.is_empty() {
            return Err("no cluster has this metric".into());
        }
        let value: f64 = series.values().sum();
        // An external value is also about the Pods of a cluster that did not answer.
        let (covered, uncovered) =
            self.unsampled.split_at(if is_external { self.unsampled.len() } else { 0 });
        let elsewhere: f64 = uncovered.iter().sum();
        let (pods, clusters, wanted, current) = match self.metric.target {
            Target::Average(amount) => {
                let (replicas, clusters) =
                    (f64::from(self.workload.replicas), self.samples.len() + covered.len());
                let pods = if self.workload.is_divided {
                    replicas - elsewhere
                } else {
                    replicas * clusters as f64
                };
                (
                    pods,
                    clusters,
                    amount * pods,
                    MetricValue { average_value: quantity(value / pods), ..MetricValue::default() },
                )
            }
            Target::Value(amount) | Target::Percent(amount) => {
                ready.extend(covered);
                (
                    ready.iter().sum(),
                    ready.len(),
                    amount,
                    MetricValue { value: quantity(value), ..MetricValue::default() },
                )
            }
        };
        if pods <= 0.0 {
            return Err("no Pod is ready".into());
        }
        let formula = format!("{} ÷ {}", self.metric.show(value), self.metric.show(wanted));
        Ok(Need {
            ratio: value / wanted,
            is_doubtful: false,
            pods,
            clusters,
            elsewhere,
            formula,
            current,
        })
    }

    /// The template's replicas, and the calculation in words.
    fn replicas(&self, need: &Need) -> (Option<i32>, String) {
        let (Need { ratio, clusters, elsewhere, .. }, current) = (need, self.workload.replicas);
        let mut text = format!("{} = {ratio:.2}", need.formula);
        let Tolerance { down, up } = self.tolerance;
        if (1.0 - down - ROUNDING..=1.0 + up + ROUNDING).contains(ratio) {
            return (Some(current), text + ", which is within the tolerance");
        }
        if need.is_doubtful {
            return (Some(current), text + ", but the measured Pods alone say the opposite");
        }
        let mut replicas = (ratio * need.pods - ROUNDING).max(0.0).ceil();
        text += &format!(", × {} = {replicas}", pods(need.pods));
        if self.workload.is_divided && *elsewhere > 0.0 {
            replicas += elsewhere;
            text += &format!(", + {elsewhere} that are not measured = {replicas}");
        } else if !self.workload.is_divided && *clusters > 1 {
            replicas = (replicas / *clusters as f64).ceil();
            text += &format!(", ÷ {clusters} clusters = {replicas}");
        }
        // There are more Pods than replicas in a rolling update, and fewer while some have no place.
        let bounded =
            if *ratio > 1.0 { current.max(replicas as i32) } else { current.min(replicas as i32) };
        if bounded != replicas as i32 {
            text += ", which would go against the load";
        }
        (Some(bounded), text)
    }
}
