//! The built-in kinds that people deploy, and a generator for each.

use serde_json::{Value, json};

use super::{dice::Dice, pods};
use crate::harness::manifests::merged;

/// No apiserver serves this group, so the generated webhooks and policies judge nothing.
const GROUP: &str = "absent.differential.test";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";
const STORAGE: &str = "storage.k8s.io/v1";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";

/// The fields of a manifest, apart from its metadata.
type Generator = fn(&Dice) -> Value;

pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub is_namespaced: bool,
    /// How many a round has.
    pub count: usize,
    pub generate: Generator,
}

const fn namespaced(
    api_version: &'static str,
    name: &'static str,
    count: usize,
    generate: Generator,
) -> Kind {
    Kind { api_version, name, is_namespaced: true, count, generate }
}

const fn cluster_wide(api_version: &'static str, name: &'static str, generate: Generator) -> Kind {
    Kind { api_version, name, is_namespaced: false, count: 1, generate }
}

/// Services come first, since their node ports follow from their place here.
pub static KINDS: [Kind; 35] = [
    namespaced("v1", "Service", 6, service),
    namespaced("apps/v1", "Deployment", 4, pods::deployment),
    namespaced("apps/v1", "StatefulSet", 2, pods::stateful_set),
    namespaced("apps/v1", "DaemonSet", 2, pods::daemon_set),
    namespaced("apps/v1", "ReplicaSet", 1, pods::replica_set),
    namespaced("v1", "ReplicationController", 1, pods::replication_controller),
    namespaced("batch/v1", "Job", 3, pods::job),
    namespaced("batch/v1", "CronJob", 1, pods::cron_job),
    namespaced("v1", "Pod", 2, pods::pod),
    namespaced("v1", "ConfigMap", 1, config_map),
    namespaced("v1", "Secret", 1, secret),
    namespaced("v1", "ServiceAccount", 1, service_account),
    namespaced("v1", "PersistentVolumeClaim", 1, claim),
    namespaced("v1", "ResourceQuota", 1, quota),
    namespaced("v1", "LimitRange", 1, limit_range),
    namespaced("v1", "Endpoints", 1, endpoints),
    namespaced("discovery.k8s.io/v1", "EndpointSlice", 1, endpoint_slice),
    namespaced(NETWORKING, "Ingress", 1, ingress),
    namespaced(NETWORKING, "NetworkPolicy", 1, network_policy),
    namespaced("autoscaling/v2", "HorizontalPodAutoscaler", 1, autoscaler),
    namespaced("policy/v1", "PodDisruptionBudget", 1, disruption_budget),
    namespaced(RBAC, "Role", 1, role),
    namespaced(RBAC, "RoleBinding", 1, role_binding),
    cluster_wide(RBAC, "ClusterRole", role),
    cluster_wide(RBAC, "ClusterRoleBinding", role_binding),
    cluster_wide("v1", "Namespace", |_| json!({})),
    cluster_wide("v1", "PersistentVolume", volume),
    cluster_wide(STORAGE, "StorageClass", storage_class),
    cluster_wide(STORAGE, "CSIDriver", csi_driver),
    cluster_wide(NETWORKING, "IngressClass", |_| json!({"spec": {"controller": "a.test/b"}})),
    cluster_wide("scheduling.k8s.io/v1", "PriorityClass", priority_class),
    cluster_wide("node.k8s.io/v1", "RuntimeClass", runtime_class),
    cluster_wide("apiextensions.k8s.io/v1", "CustomResourceDefinition", definition),
    cluster_wide(ADMISSION, "ValidatingWebhookConfiguration", webhooks),
    cluster_wide(ADMISSION, "MutatingWebhookConfiguration", webhooks),
];

impl Kind {
    pub fn object_name(&self, unique: &str) -> String {
        match self.name {
            "CustomResourceDefinition" => format!("gadgets.{unique}.test"),
            _ => unique.into(),
        }
    }
}

fn service(dice: &Dice) -> Value {
    let fixed = dice.fixed();
    let type_ = dice.pick(json!(["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]));
    let is_headless = fixed.below(4) == 0;
    // A headless Service without a selector becomes dual-stack, and only the hub could then add one.
    let selector = if is_headless { &fixed } else { dice }.maybe(json!({"app": dice.word()}));
    let is_exposed = !is_headless && (type_ == "NodePort" || type_ == "LoadBalancer");
    let node_port = |nth| if is_exposed { dice.maybe(dice.node_port(nth)) } else { Value::Null };
    let ports = dice.some(json!([
        {"name": "http", "port": dice.pick(json!([80, 8080])), "targetPort": dice.maybe("http"), "nodePort": node_port(0)},
        {"name": "dns", "port": 53, "protocol": "UDP", "nodePort": node_port(1)},
        {"name": "dns-tcp", "port": 53, "appProtocol": dice.maybe("dns")},
    ]));
    let local = json!({"externalTrafficPolicy": "Local", "healthCheckNodePort": fixed.maybe(dice.node_port(2))});
    let by_type = match type_.as_str().unwrap() {
        _ if is_headless => {
            json!({"clusterIP": "None", "publishNotReadyAddresses": dice.maybe(true)})
        }
        "ExternalName" => return json!({"spec": {"type": type_, "externalName": "db.test"}}),
        "LoadBalancer" => merged(
            dice.pick(json!([{}, local])),
            json!({"type": type_, "loadBalancerSourceRanges": dice.maybe(json!(["192.0.2.0/24"]))}),
        ),
        _ => json!({"type": type_}),
    };
    let spec = json!({
        "selector": selector,
        "ports": ports,
        "sessionAffinity": dice.maybe("ClientIP"),
        "internalTrafficPolicy": dice.maybe("Local"),
        "ipFamilyPolicy": fixed.pick(json!([null, null, "SingleStack", "PreferDualStack"])),
    });
    json!({"spec": merged(spec, by_type)})
}

fn config_map(dice: &Dice) -> Value {
    let data = json!({"a": dice.maybe(dice.text()), "b.yaml": dice.maybe(dice.text())});
    json!({"data": dice.maybe(data), "binaryData": dice.maybe(json!({"c": "AP8="}))})
}

fn secret(dice: &Dice) -> Value {
    json!({
        "type": dice.fixed().maybe("differential.test/own"),
        "data": {"a": dice.maybe("AP8="), "empty": dice.maybe("")},
        "stringData": dice.maybe(json!({"b": dice.text()})),
    })
}

fn service_account(dice: &Dice) -> Value {
    let names = || dice.maybe(dice.some(json!([{"name": "a"}, {"name": "b"}])));
    json!({"imagePullSecrets": names(), "secrets": names(), "automountServiceAccountToken": dice.maybe(false)})
}

fn claim(dice: &Dice) -> Value {
    let fixed = dice.fixed();
    json!({"spec": {
        "accessModes": fixed.some(json!(["ReadWriteOnce", "ReadOnlyMany"])),
        "storageClassName": fixed.pick(json!([null, "", "fast"])),
        "volumeMode": fixed.maybe("Block"),
        "volumeName": fixed.maybe("disk"),
        "resources": {"requests": {"storage": "1.5Gi"}},
    }})
}

fn volume(dice: &Dice) -> Value {
    json!({"spec": {
        "capacity": {"storage": dice.pick(json!(["1Gi", "2G"]))},
        "accessModes": dice.some(json!(["ReadWriteOnce", "ReadOnlyMany"])),
        "mountOptions": dice.maybe(json!(["ro"])),
        "claimRef": dice.fixed().maybe(json!({"namespace": "shop", "name": "data"})),
        "csi": {"driver": "disk.test", "volumeHandle": "1"},
    }})
}

fn quota(dice: &Dice) -> Value {
    json!({"spec": {"hard": {"count/leases.coordination.k8s.io": dice.below(3), "requests.storage": dice.maybe("1Ti")}}})
}

fn limit_range(dice: &Dice) -> Value {
    let limit = json!({"type": "PersistentVolumeClaim", "max": {"storage": "1Ti"}, "min": dice.maybe(json!({"storage": "1Mi"}))});
    json!({"spec": {"limits": [limit]}})
}

fn endpoints(dice: &Dice) -> Value {
    let addresses = dice.some(json!([{"ip": "192.0.2.1"}, {"ip": "192.0.2.2"}]));
    json!({"subsets": dice.maybe(json!([{"addresses": addresses, "ports": [{"port": 80}]}]))})
}

fn endpoint_slice(dice: &Dice) -> Value {
    let endpoint = json!({"addresses": ["192.0.2.1"], "conditions": {"ready": dice.maybe(false)}});
    json!({"addressType": "IPv4", "endpoints": dice.pick(json!([[], [endpoint]])), "ports": dice.maybe(json!([{"port": 80}]))})
}

fn ingress(dice: &Dice) -> Value {
    let backend = || {
        let port = dice.pick(json!([{"number": 80}, {"name": "http"}]));
        dice.pick(json!([{"service": {"name": "web", "port": port}}, {"resource": {"kind": "Bucket", "name": "b"}}]))
    };
    let paths = json!([{"path": "/", "pathType": dice.pick(json!(["Prefix", "Exact"])), "backend": backend()}]);
    json!({"spec": {
        "ingressClassName": dice.maybe(dice.word()),
        "defaultBackend": dice.maybe(backend()),
        "tls": dice.maybe(json!([{"hosts": ["a.test"], "secretName": "tls"}])),
        "rules": [{"host": dice.maybe("a.test"), "http": {"paths": paths}}],
    }})
}

fn network_policy(dice: &Dice) -> Value {
    let peers = || {
        dice.some(json!([{"podSelector": dice.selector()}, {"namespaceSelector": {}}, {"ipBlock": {"cidr": "192.0.2.0/24"}}]))
    };
    json!({"spec": {
        "podSelector": dice.selector(),
        "ingress": dice.pick(json!([null, [], [{}], [{"from": peers()}]])),
        "egress": dice.maybe(json!([{"to": peers(), "ports": dice.maybe(json!([{"port": 53}]))}])),
    }})
}

fn autoscaler(dice: &Dice) -> Value {
    let target = dice.pick(json!([{"type": "Utilization", "averageUtilization": 60}, {"type": "AverageValue", "averageValue": "0.5"}]));
    json!({"spec": {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": dice.word()},
        "minReplicas": dice.maybe(2),
        "maxReplicas": 5,
        "metrics": dice.maybe(json!([{"type": "Resource", "resource": {"name": "memory", "target": target}}])),
        "behavior": dice.maybe(json!({"scaleDown": {"stabilizationWindowSeconds": dice.maybe(0)}})),
    }})
}

fn disruption_budget(dice: &Dice) -> Value {
    let limit = dice.pick(json!([{"minAvailable": "50%"}, {"maxUnavailable": 0}]));
    json!({"spec": merged(limit, json!({"selector": dice.maybe(dice.selector())}))})
}

fn role(dice: &Dice) -> Value {
    let verbs = dice.some(json!(["get", "list", "watch"]));
    let rule = json!({"apiGroups": [GROUP], "resources": ["*"], "verbs": verbs, "resourceNames": dice.maybe(json!(["a"]))});
    json!({"rules": dice.pick(json!([null, [rule], [rule, rule]]))})
}

fn role_binding(dice: &Dice) -> Value {
    let subjects = json!([{"kind": "User", "name": "nobody"}, {"kind": "ServiceAccount", "namespace": "shop", "name": "robot"}]);
    json!({"roleRef": {"kind": "ClusterRole", "name": "absent"}, "subjects": dice.maybe(dice.some(subjects))})
}

fn storage_class(dice: &Dice) -> Value {
    let fixed = dice.fixed();
    json!({
        "provisioner": "disk.test",
        "parameters": fixed.maybe(json!({"type": "ssd"})),
        "reclaimPolicy": fixed.maybe("Retain"),
        "allowVolumeExpansion": dice.maybe(dice.flag()),
    })
}

fn csi_driver(dice: &Dice) -> Value {
    json!({"spec": {"attachRequired": dice.fixed().maybe(false), "storageCapacity": dice.maybe(true)}})
}

fn priority_class(dice: &Dice) -> Value {
    json!({"value": dice.fixed().below(2), "description": dice.maybe(dice.text())})
}

fn runtime_class(dice: &Dice) -> Value {
    json!({"handler": "kata", "overhead": dice.maybe(json!({"podFixed": {"cpu": "0.1"}}))})
}

fn definition(dice: &Dice) -> Value {
    let size = json!({"type": "integer", "default": dice.maybe(0), "maximum": dice.maybe(9.5)});
    let schema = json!({"type": "object", "properties": {"size": size, "old": dice.maybe(json!({"type": "string"}))}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": dice.maybe(json!({"status": {}}))});
    let names =
        json!({"kind": "Gadget", "plural": "gadgets", "categories": dice.maybe(json!(["toys"]))});
    let group = dice.name.trim_start_matches("gadgets.");
    json!({"spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}})
}

fn webhooks(dice: &Dice) -> Value {
    let webhook = |name: &str| {
        let rule = json!({"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["*"], "operations": dice.some(json!(["CREATE", "UPDATE"]))});
        let bundle = dice.pick(json!(["A", "B"])).as_str().unwrap().repeat(400);
        json!({
            "name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
            "clientConfig": {"service": {"namespace": "shop", "name": "hook"}, "caBundle": dice.maybe(bundle)},
            "failurePolicy": dice.maybe("Ignore"),
            "namespaceSelector": dice.maybe(dice.selector()),
        })
    };
    json!({"webhooks": dice.some(json!([webhook("a.differential.test"), webhook("b.differential.test")]))})
}
