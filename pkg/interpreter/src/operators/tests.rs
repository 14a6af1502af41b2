//! The workloads of `workloads.yaml`, with objects in each operator's own shapes.

use flotilla_api::{
    binding::TargetCluster,
    work::Health::{Healthy, Unhealthy, Unknown},
};
use serde_json::{Value, json};

use crate::{Definition, Interpreter, Report};

/// `kind` is like `CloneSet.apps.kruise.io`. Every version is read alike.
fn object(kind: &str, spec: Value, status: Value) -> Value {
    let (kind, group) = kind.split_once('.').unwrap();
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "it", "generation": 2}, "spec": spec, "status": status})
}

fn wanting(kind: &str, spec: Value) -> Value {
    object(kind, spec, Value::Null)
}

/// A Pod template that requests that many CPUs, and reads the Secret of this name.
fn template(cpu: i32, secret: &str) -> Value {
    let container = json!({"resources": {"requests": {"cpu": cpu}}, "envFrom": [{"secretRef": {"name": secret}}]});
    json!({"spec": {"containers": [container]}})
}

fn holding(types: &[&str]) -> Value {
    json!({"conditions": Value::from_iter(types.iter().map(|type_| json!({"type": type_, "status": "True"})))})
}

fn ray(groups: &[(&str, i32, i32)]) -> Value {
    let group = |(name, replicas, cpu): &(&str, i32, i32)| json!({"groupName": name, "replicas": replicas, "template": template(*cpu, name)});
    json!({"headGroupSpec": {"template": template(1, "head")}, "workerGroupSpecs": Value::from_iter(groups.iter().map(group))})
}

#[test]
fn each_kind_asks_for_the_pods_that_its_operator_makes() {
    let role =
        |replicas: Option<i32>| json!({"replicas": replicas, "template": template(2, "key")});
    let mut multi_host = ray(&[("tpu", 1, 4)]);
    multi_host["workerGroupSpecs"][0]["minReplicas"] = 2.into();
    multi_host["workerGroupSpecs"][0]["numOfHosts"] = 4.into();
    let dynamic = json!({"enabled": true, "minExecutors": 3});
    let gpu = json!({"name": "nvidia.com/gpu", "quantity": 1});
    for (kind, spec, expected) in [
        ("CloneSet.apps.kruise.io", json!({"template": template(2, "key")}), "1 × cpu=2"),
        (
            "UnitedDeployment.apps.kruise.io",
            json!({"replicas": 4, "template": {"cloneSetTemplate": {"spec": {"template": template(3, "key")}}}}),
            "4 × cpu=3",
        ),
        (
            "BroadcastJob.apps.kruise.io",
            json!({"parallelism": 2, "template": template(1, "key")}),
            "2 × cpu=1",
        ),
        ("BroadcastJob.apps.kruise.io", json!({"parallelism": "50%"}), ""),
        ("BroadcastJob.apps.kruise.io", json!({}), ""),
        ("Workflow.argoproj.io", json!({}), ""),
        ("Workflow.argoproj.io", json!({"parallelism": 5}), "5 ×"),
        ("Notebook.kubeflow.org", json!({"template": template(2, "key")}), "1 × cpu=2"),
        (
            "PyTorchJob.kubeflow.org",
            json!({"pytorchReplicaSpecs": {"Master": role(None), "Worker": role(Some(3))}}),
            "master 1 × cpu=2, worker 3 × cpu=2",
        ),
        (
            "MPIJob.kubeflow.org",
            json!({"mpiReplicaSpecs": {"Launcher": role(None), "Worker": role(None)}}),
            "Launcher 1 × cpu=2, Worker 0 × cpu=2",
        ),
        ("RayCluster.ray.io", multi_host, "ray-head 1 × cpu=1, tpu 8 × cpu=4"),
        ("RayJob.ray.io", json!({"clusterSelector": {"ray.io/cluster": "other"}}), ""),
        (
            "RayService.ray.io",
            json!({"rayClusterConfig": ray(&[("small", 4, 2), ("large", 2, 8)])}),
            "7 × cpu=8",
        ),
        (
            "SparkApplication.sparkoperator.k8s.io",
            json!({"type": "Scala", "executor": {"memory": "10G", "cores": 4}, "dynamicAllocation": dynamic}),
            "driver 1 × cpu=1 memory=1408Mi, executor 3 × cpu=4 memory=11Gi",
        ),
        (
            "SparkApplication.sparkoperator.k8s.io",
            json!({"type": "Python", "driver": {"memory": "2048", "coreRequest": "500m"}, "executor": {"memoryOverhead": "1g", "gpu": gpu}}),
            "driver 1 × cpu=500m memory=2867Mi, executor 1 × cpu=1 memory=2Gi nvidia.com/gpu=1",
        ),
    ] {
        let demand = Interpreter::default().demand(&wanting(kind, spec)).unwrap();
        let whole = demand.replicas.map(|count| (String::new(), count, demand.requirements));
        let parts = demand
            .components
            .into_iter()
            .map(|part| (part.name, part.replicas, part.replica_requirements));
        let lines = whole.into_iter().chain(parts).map(|(name, count, each)| {
            let requests = each
                .unwrap_or_default()
                .resource_request
                .into_iter()
                .map(|(name, amount)| format!(" {name}={amount}"));
            format!("{name} {count} ×{}", String::from_iter(requests)).trim().to_owned()
        });
        assert_eq!(Vec::from_iter(lines).join(", "), expected, "{kind}");
    }
}

#[test]
fn a_share_is_written_where_the_operator_reads_it() {
    let service = |small, large| json!({"rayClusterConfig": ray(&[("small", small, 1), ("large", large, 1)])});
    for (kind, spec, expected) in [
        ("CloneSet.apps.kruise.io", json!({}), json!({"replicas": 4})),
        ("Workflow.argoproj.io", json!({"parallelism": 9}), json!({"parallelism": 4})),
        ("Workflow.argoproj.io", json!({}), json!({})),
        ("RayService.ray.io", service(6, 3), service(2, 1)),
    ] {
        let (mut copy, share) =
            (wanting(kind, spec), TargetCluster { name: "a".into(), replicas: Some(4) });
        Interpreter::default().assign(&mut copy, "a", &[share], "").unwrap();
        assert_eq!(copy["spec"], expected, "{kind}");
    }
}

#[test]
fn each_kind_brings_what_it_names() {
    let named = |name: &str| json!({"name": name});
    let source = json!({"kind": "HelmRepository", "name": "charts", "namespace": "flux"});
    let volume = json!({"secret": {"secretName": "mounted"}});
    let step = json!({"script": {"env": [{"valueFrom": {"secretKeyRef": named("token")}}]}, "inputs": {"artifacts": [{"s3": {"accessKeySecret": named("s3")}}]}});
    for (kind, spec, expected) in [
        (
            "AdvancedCronJob.apps.kruise.io",
            json!({"template": {"broadcastJobTemplate": {"spec": {"template": template(1, "key")}}}}),
            "Secret key",
        ),
        (
            "SidecarSet.apps.kruise.io",
            json!({"volumes": [volume], "namespace": "shop"}),
            "Secret shop/mounted",
        ),
        ("SidecarSet.apps.kruise.io", json!({"volumes": [volume]}), ""),
        (
            "Workflow.argoproj.io",
            json!({"volumes": [volume], "templates": [step], "executor": {"serviceAccountName": "runner"}, "workflowTemplateRef": named("base")}),
            "Secret mounted, Secret s3, Secret token, ServiceAccount runner, WorkflowTemplate base",
        ),
        (
            "HelmRelease.helm.toolkit.fluxcd.io",
            json!({"chart": {"spec": {"sourceRef": source}}, "valuesFrom": [{"kind": "Secret", "name": "values"}], "values": {"a": {"secretRef": named("not-ours")}}}),
            "HelmRepository flux/charts, Secret values",
        ),
        (
            "Kustomization.kustomize.toolkit.fluxcd.io",
            json!({"sourceRef": {"kind": "Bucket", "name": "apps"}, "decryption": {"secretRef": named("sops")}, "serviceAccountName": "default"}),
            "Bucket apps, Secret sops",
        ),
        (
            "OCIRepository.source.toolkit.fluxcd.io",
            json!({"secretRef": named("pull"), "certSecretRef": named("ca"), "verify": {"secretRef": named("cosign")}}),
            "Secret ca, Secret cosign, Secret pull",
        ),
        (
            "SparkApplication.sparkoperator.k8s.io",
            json!({"imagePullSecrets": ["pull"], "sparkConfigMap": "conf", "driver": {"serviceAccount": "spark", "secrets": [named("gcp")]}}),
            "ConfigMap conf, Secret gcp, Secret pull, ServiceAccount spark",
        ),
        (
            "RayJob.ray.io",
            json!({"rayClusterSpec": ray(&[("work", 1, 1)]), "submitterPodTemplate": template(1, "submit")}),
            "Secret head, Secret submit, Secret work",
        ),
        (
            "TFJob.kubeflow.org",
            json!({"tfReplicaSpecs": {"PS": {"template": template(1, "key")}}}),
            "Secret key",
        ),
        (
            "Job.batch.volcano.sh",
            json!({"tasks": [{"template": template(1, "key")}], "volumes": [{"volumeClaimName": "input"}]}),
            "PersistentVolumeClaim input, Secret key",
        ),
    ] {
        let found = Interpreter::default().dependencies(&wanting(kind, spec)).unwrap();
        let mut names = Vec::from_iter(found.iter().map(|own| own.id().to_string()));
        names.sort();
        assert_eq!(names.join(", "), expected, "{kind}");
    }
}

#[test]
fn each_kind_is_judged_by_its_own_status() {
    let pods = |updated, available| json!({"observedGeneration": 2, "updatedReplicas": updated, "availableReplicas": available, "readyReplicas": available, "expectedUpdatedReplicas": 1});
    let (three, any) = (json!({"replicas": 3}), json!({}));
    let flink = |state: &str, error: &str| json!({"jobStatus": {"state": state}, "error": error});
    let spark = |state: &str| json!({"applicationState": {"state": state}});
    let ray_job =
        |deployment: &str, job: &str| json!({"jobDeploymentStatus": deployment, "jobStatus": job});
    for (kind, spec, status, expected) in [
        ("CloneSet.apps.kruise.io", &three, pods(3, 3), Healthy),
        ("CloneSet.apps.kruise.io", &three, pods(1, 3), Unhealthy),
        (
            "CloneSet.apps.kruise.io",
            &json!({"replicas": 3, "updateStrategy": {"partition": "60%"}}),
            pods(1, 3),
            Healthy,
        ),
        ("StatefulSet.apps.kruise.io", &three, pods(3, 2), Unhealthy),
        (
            "UnitedDeployment.apps.kruise.io",
            &json!({"replicas": 3, "updateStrategy": {"manualUpdate": {"partitions": {"a": 2}}}}),
            pods(1, 3),
            Healthy,
        ),
        ("DaemonSet.apps.kruise.io", &any, Value::Null, Unhealthy),
        (
            "SidecarSet.apps.kruise.io",
            &any,
            json!({"observedGeneration": 2, "matchedPods": 2, "updatedPods": 1}),
            Unhealthy,
        ),
        ("BroadcastJob.apps.kruise.io", &any, json!({"desired": 2, "active": 1}), Healthy),
        ("Workflow.argoproj.io", &any, json!({"phase": "Pending"}), Healthy),
        ("Workflow.argoproj.io", &any, json!({"phase": "Error"}), Unhealthy),
        (
            "HelmRepository.source.toolkit.fluxcd.io",
            &json!({"type": "oci"}),
            json!({"observedGeneration": -1}),
            Healthy,
        ),
        (
            "HelmRepository.source.toolkit.fluxcd.io",
            &any,
            json!({"observedGeneration": -1}),
            Unhealthy,
        ),
        ("ClusterPolicy.kyverno.io", &any, json!({"ready": true}), Healthy),
        ("FlinkDeployment.flink.apache.org", &any, flink("RUNNING", ""), Healthy),
        ("FlinkDeployment.flink.apache.org", &any, flink("RECONCILING", ""), Unhealthy),
        (
            "FlinkDeployment.flink.apache.org",
            &any,
            flink("RECONCILING", "ImagePullBackOff"),
            Unknown,
        ),
        ("FlinkDeployment.flink.apache.org", &any, flink("FAILED", ""), Unknown),
        ("SparkApplication.sparkoperator.k8s.io", &any, spark("SUBMITTED"), Healthy),
        ("SparkApplication.sparkoperator.k8s.io", &any, spark("SUBMISSION_FAILED"), Unhealthy),
        ("SparkApplication.sparkoperator.k8s.io", &any, Value::Null, Unknown),
        ("RayCluster.ray.io", &any, holding(&["HeadPodReady"]), Unhealthy),
        ("RayCluster.ray.io", &any, holding(&["HeadPodReady", "RayClusterProvisioned"]), Healthy),
        ("RayJob.ray.io", &any, ray_job("Complete", "SUCCEEDED"), Healthy),
        ("RayJob.ray.io", &any, ray_job("Complete", "FAILED"), Unhealthy),
        ("Notebook.kubeflow.org", &any, json!({"containerState": {"running": {}}}), Healthy),
        ("TFJob.kubeflow.org", &any, holding(&["Created"]), Healthy),
        ("TFJob.kubeflow.org", &any, holding(&["Created", "Failed"]), Unhealthy),
    ] {
        let health = Interpreter::default().awaiting_status(true).health(&object(
            kind,
            spec.clone(),
            status.clone(),
        ));
        assert_eq!(health.unwrap(), expected, "{kind} {status}");
    }
}

/// Every copy that has a status is healthy.
fn aggregated(kind: &str, statuses: &[Value]) -> Value {
    let (name, group) = kind.split_once('.').unwrap();
    let crd = json!({"spec": {"group": group, "names": {"kind": name}, "versions": [{"name": "v1", "subresources": {"status": {}}}]}});
    let interpreter =
        Interpreter::new("", "", Vec::new(), Some(Definition::decode(crd).unwrap().into()));
    let report = |status: &Value| Report {
        status: status.clone(),
        is_well: status.is_object(),
        ..Report::default()
    };
    interpreter
        .aggregate(&wanting(kind, json!({})), &Vec::from_iter(statuses.iter().map(report)), &[])
        .unwrap()
}

#[test]
fn a_run_has_finished_when_every_cluster_has_and_failed_when_one_has() {
    let spark = |state: &str| json!({"applicationState": {"state": state}});
    for (states, expected) in [
        ([spark("COMPLETED"), spark("RUNNING")], spark("RUNNING")),
        ([spark("RUNNING"), spark("FAILED")], spark("FAILED")),
        ([spark("COMPLETED"), spark("COMPLETED")], spark("COMPLETED")),
        ([spark("COMPLETED"), Value::Null], json!({})),
    ] {
        assert_eq!(aggregated("SparkApplication.sparkoperator.k8s.io", &states), expected);
    }
}

#[test]
fn counts_add_up_and_times_come_from_the_members() {
    let (early, late) = ("2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z");
    let mut done = holding(&["Succeeded"]);
    (done["startTime"], done["completionTime"], done["replicaStatuses"]) =
        (early.into(), late.into(), json!({"Worker": {"succeeded": 2}}));
    let running =
        json!({"startTime": late, "replicaStatuses": {"Worker": {"active": 1, "succeeded": 1}}});
    let expected =
        json!({"startTime": early, "replicaStatuses": {"Worker": {"active": 1, "succeeded": 3}}});
    assert_eq!(aggregated("PyTorchJob.kubeflow.org", &[done, running]), expected);
    let sized = |workers, cpu| json!({"readyWorkerReplicas": workers, "desiredCPU": cpu});
    assert_eq!(
        aggregated("RayCluster.ray.io", &[sized(1, "500m"), sized(2, "2")]),
        sized(3, "2500m")
    );
    let cron = |jobs: &[&str], time| json!({"active": jobs, "lastScheduleTime": time});
    assert_eq!(
        aggregated("AdvancedCronJob.apps.kruise.io", &[cron(&["a"], early), cron(&["b"], late)]),
        cron(&["a", "b"], late)
    );
}

#[test]
fn rays_autoscaler_keeps_its_workers_and_claims_make_a_clone_set_stateful() {
    let interpreter = Interpreter::default();
    let live = wanting("RayCluster.ray.io", ray(&[("work", 9, 1)]));
    for (is_autoscaled, expected) in [(true, 9), (false, 2)] {
        let mut desired = wanting("RayCluster.ray.io", ray(&[("work", 2, 1)]));
        desired["spec"]["enableInTreeAutoscaling"] = is_autoscaled.into();
        assert_eq!(
            interpreter.retain(&desired, Some(&live)).unwrap()["spec"]["workerGroupSpecs"][0]["replicas"],
            expected
        );
    }
    let with_claims = |claims| {
        interpreter.is_stateful(&wanting(
            "CloneSet.apps.kruise.io",
            json!({"volumeClaimTemplates": claims}),
        ))
    };
    assert_eq!([with_claims(json!([])), with_claims(json!([{}]))], [false, true]);
}
