//! What flows back from the members.

use flotilla_local::programs::KUBERNETES_VERSION;
use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn rollout_status_returns_when_every_member_is_done() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("rollouts"));
    let kinds = [
        ("Deployment", Some(2), "availableReplicas"),
        ("StatefulSet", Some(2), "readyReplicas"),
        ("DaemonSet", None, "numberAvailable"),
    ];
    for (kind, replicas, available) in kinds {
        let name = kind.to_lowercase();
        hub.propagate(ns, workload(kind, &name, replicas), on(&["member1", "edge"]));
        for image in ["nginx:1", "nginx:2"] {
            hub.kubectl(&format!("-n rollouts set image {name}/{name} app={image}"));
            hub.kubectl(&format!("-n rollouts rollout status {name}/{name}"));
            for member in [&fleet.member1, &fleet.edge] {
                let copy = member.get(kind, ns, &name);
                assert_eq!(container(&copy)["image"], image);
                let expected = replicas.unwrap_or(1);
                assert_eq!(copy["status"][available], expected, "{kind} in {}", member.name);
            }
        }
        assert_eq!(hub.get(kind, ns, &name)["status"][available], 2 * replicas.unwrap_or(1));
    }
}

#[test]
fn a_stuck_rollout_shows_as_unhealthy_until_it_is_mended() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("stuck"));
    hub.propagate(ns, deployment("web", 1), on(&["edge"]));
    let until_health = |health| hub.until_health(ns, "web-deployment", health);
    until_health("Healthy");
    hub.kubectl("-n stuck scale deploy/web --replicas=0");
    hub.kubectl("-n stuck set image deploy/web app=broken");
    hub.kubectl("-n stuck scale deploy/web --replicas=1");
    hub.object("Deployment", ns, "web").until_field("/status/unavailableReplicas", 1);
    until_health("Unhealthy");
    hub.try_kubectl("-n stuck rollout status deploy/web --timeout=1s").refused("timed out");

    hub.kubectl("-n stuck set image deploy/web app=nginx:2");
    hub.kubectl("-n stuck rollout status deploy/web");
    until_health("Healthy");
    assert!(hub.get("Deployment", ns, "web")["status"]["unavailableReplicas"].is_null());
}

#[test]
fn a_cluster_reports_its_version_apis_and_capacity() {
    let fleet = shared_federation();
    let mut sized = pod("sized");
    sized["spec"]["containers"][0]["resources"] = json!({"requests": {"ephemeral-storage": "3Gi"}});
    fleet.edge.apply("default", &[sized]);
    let allocated = "/status/resourceSummary/allocated/ephemeral-storage";
    let edge = fleet.hub.cluster("edge").until_field(allocated, "3Gi");
    let status = &edge["status"];
    assert_eq!(status["kubernetesVersion"], format!("v{KUBERNETES_VERSION}"));
    assert_eq!(status["nodeSummary"], json!({"totalNum": 1, "readyNum": 1}));
    let allocatable = json!({"cpu": "64", "memory": "256Gi", "pods": "500"});
    assert_eq!(status["resourceSummary"]["allocatable"], allocatable);
    let apis = status["apiEnablements"].as_array().unwrap();
    let apps = apis.iter().find(|api| api["groupVersion"] == "apps/v1").unwrap();
    let deployments = json!({"name": "deployments", "kind": "Deployment"});
    assert!(apps["resources"].as_array().unwrap().contains(&deployments));
    assert_eq!(condition(&edge, "Ready")["reason"], "ClusterReady");
    assert!(edge["spec"]["taints"].is_null());
}
