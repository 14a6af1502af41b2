//! What an object's manifest says about the other parts of its application.

use std::collections::BTreeMap;

use flotilla_api::{ObjectId, selector::LabelSelector};
use serde_json::Value;

use crate::{
    json::{group_kind, items, referent, text},
    replicas,
    selection::{self, Target},
};

const GATEWAY_API: &str = "gateway.networking.k8s.io";

/// The groups and kinds of the objects that send requests to Services.
pub const ROUTE_KINDS: [(&str, &str); 6] = [
    ("networking.k8s.io", "Ingress"),
    (GATEWAY_API, "HTTPRoute"),
    (GATEWAY_API, "GRPCRoute"),
    (GATEWAY_API, "TLSRoute"),
    (GATEWAY_API, "TCPRoute"),
    (GATEWAY_API, "UDPRoute"),
];
pub const AUTOSCALER: (&str, &str) = ("autoscaling", "HorizontalPodAutoscaler");
pub const DISRUPTION_BUDGET: (&str, &str) = ("policy", "PodDisruptionBudget");

/// Whether objects of this kind are of no use in a cluster without their workload.
pub fn is_follower(id: &ObjectId) -> bool {
    let kind = id.group_kind();
    [AUTOSCALER, DISRUPTION_BUDGET].contains(&kind) || ROUTE_KINDS.contains(&kind)
}

/// Whether objects of this kind may keep Pods running, as Jobs and bare Pods do not.
pub fn may_be_workload(id: &ObjectId) -> bool {
    selection::may_be_selected(id)
        && !is_follower(id)
        && id.group != "batch"
        && id.group_kind() != ("", "Pod")
}

/// An object's end of the links between the parts of an application.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    /// A workload, with its Pods' labels.
    Workload(BTreeMap<String, String>),
    Service(LabelSelector),
    DisruptionBudget(LabelSelector),
    Autoscaler {
        target: ObjectId,
        min_replicas: i32,
    },
    /// The Services of its own namespace that it sends requests to.
    Route(Vec<ObjectId>),
    /// A Job, with the CronJob that it was created from.
    ManualJob(ObjectId),
}

impl Link {
    /// `object` is as the hub stores it.
    pub fn of(object: &Value) -> Option<Self> {
        let id = ObjectId::of(object)?;
        if may_be_workload(&id) {
            return selection::pod_labels(object).map(Self::Workload);
        }
        match (id.group_kind(), Target::of(object)) {
            (("", "Service"), Some(Target::Pods(selector))) => Some(Self::Service(selector)),
            (DISRUPTION_BUDGET, Some(Target::Pods(selector))) => {
                Some(Self::DisruptionBudget(selector))
            }
            (AUTOSCALER, Some(Target::Workload(target))) => {
                let min_replicas = object["spec"]["minReplicas"].as_i64().unwrap_or(1);
                Some(Self::Autoscaler { target, min_replicas: replicas::clamp(min_replicas) })
            }
            (("batch", "Job"), _) => {
                let owners = items(&object["metadata"]["ownerReferences"]).iter();
                let mut owners = owners.map(|owner| referent(owner, id.namespace.as_deref()));
                owners.find(|owner| owner.group_kind() == ("batch", "CronJob")).map(Self::ManualJob)
            }
            (kind, _) if ROUTE_KINDS.contains(&kind) => {
                let service = |name| ObjectId::new("v1", "Service", id.namespace.as_deref(), name);
                Some(Self::Route(backends(object).into_iter().map(service).collect()))
            }
            _ => None,
        }
    }
}

fn backends(route: &Value) -> Vec<&str> {
    let (spec, rules) = (&route["spec"], items(&route["spec"]["rules"]).iter());
    let mut names: Vec<_> = if group_kind(route).0 == GATEWAY_API {
        let is_or_omits = |field: &Value, usual: &str| field.is_null() || field == usual;
        let is_local_service = |backend: &&Value| {
            is_or_omits(&backend["group"], "")
                && is_or_omits(&backend["kind"], "Service")
                && is_or_omits(&backend["namespace"], text(&route["metadata"]["namespace"]))
                && backend["weight"] != 0
        };
        let backends = rules.flat_map(|rule| items(&rule["backendRefs"])).filter(is_local_service);
        backends.filter_map(|backend| backend["name"].as_str()).collect()
    } else {
        let paths = rules.flat_map(|rule| items(&rule["http"]["paths"]));
        let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
        backends.filter_map(|backend| backend["service"]["name"].as_str()).collect()
    };
    names.sort_unstable();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_route_links_to_the_services_of_its_namespace_that_get_requests() {
        let to = |name| json!({"service": {"name": name}});
        let paths = json!([{"backend": to("b")}, {"backend": to("a")}, {"backend": {"resource": {"name": "x"}}}]);
        let ingress = json!({"defaultBackend": to("a"), "rules": [{"http": {"paths": paths}}, {}]});
        let backends = json!([
            {"name": "a", "group": "", "kind": "Service", "weight": 1},
            {"name": "b", "namespace": "shop"},
            {"name": "elsewhere", "namespace": "bank"},
            {"name": "imported", "group": "multicluster.x-k8s.io", "kind": "ServiceImport"},
            {"name": "idle", "weight": 0},
        ]);
        for (api_version, kind, spec) in [
            ("networking.k8s.io/v1", "Ingress", ingress),
            (
                "gateway.networking.k8s.io/v1",
                "HTTPRoute",
                json!({"rules": [{"backendRefs": backends}]}),
            ),
        ] {
            let metadata = json!({"namespace": "shop", "name": "web"});
            let route = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
            let services =
                ["a", "b"].map(|name| ObjectId::new("v1", "Service", Some("shop"), name));
            assert_eq!(Link::of(&route), Some(Link::Route(services.into())), "{kind}");
        }
    }
}
