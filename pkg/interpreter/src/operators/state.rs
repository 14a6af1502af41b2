//! How the workloads of well-known operators are doing, where the common conditions do not tell.

use flotilla_api::work::Health;
use serde_json::Value;

use crate::{
    health::from_bool,
    json::{annotation, condition, group_kind, holds, items, number, text},
    status::{OBSERVED_GENERATION, is_current, replicas_to_update},
};

/// How far something has come that runs to an end. Among several clusters, the least counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Failed,
    Unfinished,
    Succeeded,
}

pub fn outcome(kind: (&str, &str), status: &Value) -> Outcome {
    let by_word = |word: &Value, failed: &[&str], succeeded: &str| {
        (failed.contains(&text(word)), word == succeeded)
    };
    let (has_failed, has_succeeded) = match kind {
        ("apps.kruise.io", "BroadcastJob") => {
            (holds(status, "Failed") || status["phase"] == "failed", holds(status, "Complete"))
        }
        ("argoproj.io", "Workflow") => by_word(&status["phase"], &["Failed", "Error"], "Succeeded"),
        ("flink.apache.org", "FlinkDeployment") => {
            by_word(&status["jobStatus"]["state"], &["FAILED"], "FINISHED")
        }
        ("sparkoperator.k8s.io", "SparkApplication") => {
            by_word(&status["applicationState"]["state"], &["FAILED"], "COMPLETED")
        }
        ("ray.io", "RayJob") => {
            let (has_failed, is_complete) = by_word(
                &status["jobDeploymentStatus"],
                &["Failed", "ValidationFailed"],
                "Complete",
            );
            let has_succeeded = status["jobStatus"] == "SUCCEEDED";
            (has_failed || (is_complete && !has_succeeded), is_complete)
        }
        ("kubeflow.org", "PyTorchJob" | "TFJob" | "MPIJob") => {
            (holds(status, "Failed"), holds(status, "Succeeded"))
        }
        ("batch.volcano.sh", "Job") => {
            by_word(&status["state"]["phase"], &["Failed", "Aborted", "Terminated"], "Completed")
        }
        _ => (false, false),
    };
    match (has_failed, has_succeeded) {
        (true, _) => Outcome::Failed,
        (_, true) => Outcome::Succeeded,
        _ => Outcome::Unfinished,
    }
}

/// `None` for a kind that the common rules judge well.
pub fn health(object: &Value) -> Option<Health> {
    let (kind, spec, status) = (group_kind(object), &object["spec"], &object["status"]);
    let has_condition = |type_| !condition(status, type_).is_null();
    // As for a Job, once its operator has said anything.
    let unless_failed = |has_begun: bool| match has_begun {
        true => from_bool(outcome(kind, status) != Outcome::Failed),
        false => Health::Unknown,
    };
    Some(match kind {
        ("apps.kruise.io", kind) => from_bool(kruise(kind, object)?),
        ("argoproj.io", "Workflow") => unless_failed(!text(&status["phase"]).is_empty()),
        // It only holds an address, and Flux gives it no status.
        ("source.toolkit.fluxcd.io", "HelmRepository")
            if spec["type"] == "oci" && !has_condition("Ready") =>
        {
            Health::Healthy
        }
        ("kyverno.io", "Policy" | "ClusterPolicy") if !has_condition("Ready") => {
            from_bool(status["ready"].as_bool()?)
        }
        ("flink.apache.org", "FlinkDeployment") => flink(status),
        ("sparkoperator.k8s.io", "SparkApplication") => {
            match text(&status["applicationState"]["state"]) {
                "SUBMISSION_FAILED" | "FAILING" => Health::Unhealthy,
                state => unless_failed(!state.is_empty()),
            }
        }
        ("ray.io", _) if spec["suspend"] == true => Health::Healthy,
        ("ray.io", "RayCluster") if has_condition("HeadPodReady") => from_bool(
            holds(status, "HeadPodReady")
                && holds(status, "RayClusterProvisioned")
                && !holds(status, "ReplicaFailure"),
        ),
        ("ray.io", "RayJob") => from_bool(
            status["jobDeploymentStatus"].as_str()? == "Running"
                || outcome(kind, status) == Outcome::Succeeded,
        ),
        ("ray.io", "RayService") if !has_condition("Ready") => {
            from_bool(status["serviceStatus"].as_str()? == "Running")
        }
        ("kubeflow.org", "Notebook") => {
            let (state, is_stopped) = (
                &status["containerState"],
                annotation(object, "kubeflow-resource-stopped").is_some(),
            );
            from_bool(
                is_stopped || state["running"].is_object() || state["terminated"]["exitCode"] == 0,
            )
        }
        ("kubeflow.org", "PyTorchJob" | "TFJob" | "MPIJob") => {
            unless_failed(!items(&status["conditions"]).is_empty())
        }
        _ => return None,
    })
}

fn kruise(kind: &str, object: &Value) -> Option<bool> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let (count, wanted) =
        (|field: &str| number(&status[field]), spec["replicas"].as_i64().unwrap_or(1));
    let is_observed = status[OBSERVED_GENERATION].is_number() && is_current(object, status);
    // A partition keeps some Pods at their old version on purpose.
    let rolled_out = |(updated, due): (&str, i64), (available, all): (&str, i64)| {
        is_observed && count(updated) >= due && count(available) >= all
    };
    let strategy = &spec["updateStrategy"];
    Some(match kind {
        "CloneSet" => {
            let is_partitioned = !strategy["partition"].is_null() && strategy["partition"] != 0;
            let due = if is_partitioned { count("expectedUpdatedReplicas") } else { wanted };
            rolled_out(("updatedReplicas", due), ("availableReplicas", wanted))
        }
        "StatefulSet" => rolled_out(
            ("updatedReplicas", replicas_to_update(object, wanted)),
            ("availableReplicas", wanted),
        ),
        "UnitedDeployment" => {
            let partitions = crate::json::fields(&strategy["manualUpdate"]["partitions"]);
            let due = partitions.fold(wanted, |due, (_, kept)| due.saturating_sub(number(kept)));
            rolled_out(("updatedReplicas", due), ("readyReplicas", wanted))
        }
        "DaemonSet" => {
            let nodes = count("desiredNumberScheduled");
            rolled_out(
                ("updatedNumberScheduled", replicas_to_update(object, nodes)),
                ("numberAvailable", nodes),
            )
        }
        "SidecarSet" => {
            is_observed
                && (count("updatedPods") >= count("matchedPods") || strategy["type"] == "NotUpdate")
        }
        "BroadcastJob" => {
            count("desired") > 0
                && count("failed") == 0
                && (count("active") > 0 || count("succeeded") > 0)
        }
        _ => return None,
    })
}

/// A fault of the job itself is Unknown, since failing over would only repeat it in another cluster.
fn flink(status: &Value) -> Health {
    let is_own_fault = ["ImagePull", "ErrImage", "CrashLoopBackOff"]
        .iter()
        .any(|cause| text(&status["error"]).contains(cause));
    match text(&status["jobStatus"]["state"]) {
        _ if status["lifecycleState"] == "SUSPENDED" => Health::Healthy,
        "RUNNING" | "FINISHED" | "CANCELED" | "SUSPENDED" => Health::Healthy,
        "FAILED" | "FAILING" | "RESTARTING" | "CANCELLING" => Health::Unknown,
        _ if is_own_fault || status.is_null() => Health::Unknown,
        // A session cluster has no job.
        "" => from_bool(
            status["jobManagerDeploymentStatus"] == "READY" && status["lifecycleState"] == "STABLE",
        ),
        _ => Health::Unhealthy,
    }
}
