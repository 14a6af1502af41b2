//! Tests of whole decisions.

mod day;
mod table;

use flotilla_api::{FederatedHPA, autoscaling::FederatedHpaStatus, condition};
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use crate::{
    sample::{PodGroup, PodSums, Sample},
    *,
};

/// Every Pod requests this many thousandths.
const REQUEST: f64 = 1000.0;

/// An autoscaler and its workload, with a decision every 15 s.
struct Scaled {
    autoscaler: FederatedHPA,
    workload: Workload,
    second: i64,
    writes: usize,
}

fn cpu(target: Value) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

fn utilization(percent: i32) -> Value {
    json!({"type": "Utilization", "averageUtilization": percent})
}

fn group(count: u32) -> PodGroup {
    PodGroup { count, request: f64::from(count) * REQUEST }
}

/// `measured` Pods that each use `each` thousandths.
fn pods(measured: u32, each: f64, unready: u32, missing: u32) -> Sample {
    let usage = f64::from(measured) * each;
    let (measured, unready, missing) = (group(measured), group(unready), group(missing));
    Sample::Pods(PodSums { usage, measured, unready, missing, lacks_request: false })
}

fn answer(share: i32, sample: Sample) -> ClusterSamples {
    ClusterSamples { cluster: "core".into(), share, samples: Ok(vec![Ok(sample)]) }
}

fn silence(share: i32) -> ClusterSamples {
    ClusterSamples { cluster: "edge".into(), share, samples: Err("it is not Ready".into()) }
}

impl Scaled {
    /// `spec` adds to a target of 50% CPU, for 1 to 1,000 replicas.
    fn new(replicas: i32, spec: Value) -> Self {
        let mut whole = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 1000, "metrics": [cpu(utilization(50))]});
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let workload = Workload { replicas, is_divided: true, ..Workload::default() };
        Self {
            autoscaler: FederatedHPA::new("web", from_value(whole).unwrap()),
            workload,
            second: 1_000_000,
            writes: 0,
        }
    }

    /// With no window, and no limit on the rate that matters.
    fn eager(replicas: i32, metrics: Value) -> Self {
        let rules = json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 1000, "periodSeconds": 1}]});
        Self::new(
            replicas,
            json!({"metrics": metrics, "behavior": {"scaleUp": rules, "scaleDown": rules}}),
        )
    }

    /// Each decision starts from the stored status alone, as a new leader's would.
    fn step(&mut self, samples: &[ClusterSamples]) -> i32 {
        let (settings, now) = (&Settings::DEFAULT, Timestamp::from_second(self.second).unwrap());
        let mut status = decide(&self.autoscaler, &self.workload, Ok(samples), settings, now);
        if status.desired_replicas != self.workload.replicas {
            self.workload.replicas = status.desired_replicas;
            note_rescale(&mut status, &self.autoscaler.spec, settings, now);
        }
        // A condition's time is that of the machine, and is stored in whole seconds.
        let status: FederatedHpaStatus = from_value(json!(status)).unwrap();
        if self.autoscaler.status.as_ref().is_none_or(|old| is_worth_storing(old, &status)) {
            (self.autoscaler.status, self.writes) = (Some(status), self.writes + 1);
        }
        self.second += 15;
        self.workload.replicas
    }

    /// A step in which all replicas are ready in one cluster, and would be at their target if there were `needed`.
    fn under_load(&mut self, needed: i32) -> i32 {
        let replicas = self.workload.replicas;
        self.step(&[answer(
            replicas,
            pods(replicas as u32, 500.0 * f64::from(needed) / f64::from(replicas), 0, 0),
        )])
    }

    fn status(&self) -> &FederatedHpaStatus {
        self.autoscaler.status.as_ref().unwrap()
    }

    fn reason(&self, type_: &str) -> &str {
        &condition::find(&self.status().conditions, type_).unwrap().reason
    }
}
