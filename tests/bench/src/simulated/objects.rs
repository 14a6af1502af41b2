//! What a simulated member holds, in about the size that a real one would.

use flotilla_control::FIELD_MANAGER;
use serde_json::{Map, Value, json};

const TIME: &str = "2026-01-01T00:00:00Z";

pub fn node(number: usize) -> Value {
    let name = format!("node-{number}");
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    json!({
        "metadata": {"name": name, "labels": labels},
        "status": {
            "allocatable": {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

/// The Pods come in ten sizes, with names as long as a Deployment's have.
pub fn pod(number: usize) -> Value {
    let requests = json!({"cpu": format!("{}m", 10 + number % 10), "memory": "64Mi"});
    json!({
        "metadata": {"namespace": format!("team-{}", number % 20), "name": format!("checkout-7d4b9c6f58-{number:05}")},
        "spec": {
            "nodeName": format!("node-{}", number % 3),
            "containers": [{"name": "app", "image": "nginx:1.27", "resources": {"requests": requests}}],
        },
        "status": {"phase": "Running"},
    })
}

/// A running Pod with all that an apiserver and a kubelet add, but `managedFields`.
pub fn whole_pod(app: &str, number: usize) -> Value {
    let hex =
        |digits| String::from_iter(std::iter::repeat_with(|| fastrand::digit(16)).take(digits));
    let (image, token) = (
        format!("registry.example/shop/{app}:1.{}", app.len()),
        format!("kube-api-access-{}", hex(5)),
    );
    let (address, host) =
        (format!("10.1.{}.{}", number / 250, number % 250), format!("10.0.0.{}", number % 3));
    let labels = json!({"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": "7d4b9c6f58"});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-7d4b9c6f58"), "uid": hex(36), "controller": true, "blockOwnerDeletion": true});
    let mount = json!({"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true});
    let container = json!({
        "name": "app", "image": image, "imagePullPolicy": "IfNotPresent", "volumeMounts": [mount],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "DATABASE", "value": "postgres.shop.svc:5432"}],
        "resources": {"requests": {"cpu": "1m", "memory": "1Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http", "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
    ]);
    let tolerations = ["not-ready", "unreachable"].map(|key| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|type_| json!({"type": type_, "status": "True", "lastProbeTime": null, "lastTransitionTime": TIME}));
    let running = json!({
        "name": "app", "image": image, "imageID": format!("{image}@sha256:{}", hex(64)), "containerID": format!("containerd://{}", hex(64)),
        "ready": true, "started": true, "restartCount": 0, "lastState": {}, "state": {"running": {"startedAt": TIME}}, "volumeMounts": [mount],
    });
    json!({
        "metadata": {"namespace": format!("team-{}", number % 20), "name": format!("{app}-7d4b9c6f58-{number:05}"), "generateName": format!("{app}-7d4b9c6f58-"), "creationTimestamp": TIME, "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "containers": [container], "volumes": [{"name": token, "projected": {"defaultMode": 420, "sources": sources}}], "tolerations": tolerations,
            "nodeName": format!("node-{}", number % 3), "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler", "securityContext": {}, "priority": 0,
            "serviceAccount": "default", "serviceAccountName": "default", "terminationGracePeriodSeconds": 30, "enableServiceLinks": true, "preemptionPolicy": "PreemptLowerPriority",
        },
        "status": {"phase": "Running", "qosClass": "Burstable", "startTime": TIME, "conditions": conditions, "containerStatuses": [running], "hostIP": host, "hostIPs": [{"ip": host}], "podIP": address, "podIPs": [{"ip": address}]},
    })
}

/// A ready Pod of the Deployment `app` that requests 100m of CPU, and its PodMetrics.
pub fn metered_pod(namespace: &str, app: &str, number: usize, millicores: u32) -> [Value; 2] {
    let metadata = json!({"namespace": namespace, "name": format!("{app}-7d4b9c6f58-{number:05}"), "labels": {"app": app}});
    let container =
        json!({"name": "app", "image": "nginx:1.27", "resources": {"requests": {"cpu": "100m"}}});
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": TIME});
    let usage = json!({"cpu": format!("{millicores}000000n"), "memory": "20480Ki"});
    [
        json!({"metadata": metadata, "spec": {"nodeName": "node-0", "containers": [container]}, "status": {"phase": "Running", "startTime": TIME, "conditions": [ready]}}),
        json!({"metadata": metadata, "timestamp": TIME, "window": "15s", "containers": [{"name": "app", "usage": usage}]}),
    ]
}

/// What an apiserver stores for a manifest. A Deployment is available at once.
pub fn applied(mut object: Value) -> Value {
    let mut owned = object.clone();
    owned["metadata"] = json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    let entry = json!({"manager": FIELD_MANAGER, "operation": "Apply", "time": TIME, "fieldsV1": field_set(&owned)});
    object["metadata"]["managedFields"] = json!([entry]);
    object["metadata"]["creationTimestamp"] = TIME.into();
    if object["kind"] == "Deployment" {
        let replicas = object["spec"]["replicas"].clone();
        let condition = |type_, reason, message| json!({"type": type_, "status": "True", "reason": reason, "message": message, "lastUpdateTime": TIME, "lastTransitionTime": TIME});
        object["metadata"]["generation"] = 1.into();
        object["status"] = json!({
            "observedGeneration": 1,
            "replicas": replicas,
            "updatedReplicas": replicas,
            "readyReplicas": replicas,
            "availableReplicas": replicas,
            "conditions": [
                condition("Available", "MinimumReplicasAvailable", "enough of its replicas are available"),
                condition("Progressing", "NewReplicaSetAvailable", "the newest ReplicaSet has all of its replicas"),
            ],
        });
    }
    object
}

/// A list whose items have names is keyed by them, and any other is atomic.
fn field_set(value: &Value) -> Value {
    let is_named = |item: &Value| item["name"].is_string() && item["kind"].is_null();
    let key = |item: &Value| format!("k:{}", json!({"name": item["name"]}));
    let entries: Map<_, _> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (format!("f:{name}"), field_set(field))).collect()
        }
        Value::Array(items) if items.iter().all(is_named) => {
            items.iter().map(|item| (key(item), field_set(item))).collect()
        }
        _ => Map::new(),
    };
    entries.into()
}
