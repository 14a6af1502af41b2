//! What an agent's certificate can and cannot do in the hub.

use flotilla_agent::certificate::{CertificateRequest, Error};
use flotilla_api::{agent, names::cluster_path};
use flotilla_link::{Link, Route, kubeconfig, tunnel::AgentTunnel};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{
    harness::{manifests::*, *},
    paths,
};

fn as_agent(member: &Member, file: &str) -> Cluster {
    let config = kubeconfig::render("agent", &member.agent_route()).to_string();
    Cluster::new(&member.sandbox.plane.dir.write(file, &config).unwrap())
}

fn open_tunnel(route: &Route, cluster: &str) -> Result<AgentTunnel, String> {
    let (link, path) = (Link::new(route).unwrap(), cluster_path(cluster, "tunnel"));
    block_on(AgentTunnel::open(&link, &path)).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_tunnel_is_refused(route: &Route, cluster: &str, why: &str) {
    assert_contains(&open_tunnel(route, cluster).err().unwrap(), why);
}

#[test]
fn an_agent_reaches_nothing_but_its_own() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let (agent, parcel) = (as_agent(&ship.member, "agent"), paths::place(&ship.member));
    let work = hub.work("ship", "ConfigMap", "default", &parcel).name;
    hub.apply("", &[cluster("rival", json!({"syncMode": "Pull"}))]);
    hub.until_present("Lease", "karmada-cluster", "rival");
    let lease = |name| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
    hub.apply("karmada-system", &[lease("flotilla"), lease("ship")]);

    assert_contains(&agent.kubectl("-n karmada-es-ship get works"), &work);
    agent.kubectl("get cluster/ship");
    let take = r#"--type=merge --patch={"spec":{"holderIdentity":"ship"}}"#;
    for forbidden in [
        "-n karmada-es-rival get works",
        "get works -A",
        "get clusters",
        "get cluster/rival",
        "get secrets -A",
        "-n karmada-cluster get secret/ship",
        "-n karmada-es-ship get secrets",
        "-n kube-system get secrets",
        "get configmaps",
        "get certificatesigningrequests",
        "label cluster/ship tier=gold",
        r#"patch cluster/ship --type=merge --patch={"spec":{"region":"eu"}}"#,
        "delete cluster/ship",
        &format!("-n karmada-es-ship label work/{work} a=b"),
        &format!("-n karmada-es-ship delete work/{work}"),
        &format!("-n karmada-system patch lease/flotilla {take}"),
        &format!("-n karmada-system patch lease/ship {take}"),
        &format!("-n karmada-cluster patch lease/rival {take}"),
        &format!("get --raw={}", cluster_path("ship", "proxy/version")),
    ] {
        agent.try_kubectl(forbidden).refused("Forbidden");
    }
    agent.pipe("create -n karmada-system --validate=false", &[lease("other")]).refused("Forbidden");
    let smuggled =
        json!({"metadata": {"labels": {"tier": "gold"}}, "spec": {"region": "smuggled"}});
    let ship_only = ObjectMeta { name: Some("ship".into()), ..ObjectMeta::default() };
    block_on(agent.api("Cluster").unwrap().patch_at(&ship_only, "/status", smuggled)).unwrap();
    let stored = hub.get("Cluster", "", "ship");
    assert!(stored["metadata"]["labels"]["tier"].is_null(), "{stored}");
    assert_ne!(stored["spec"]["region"], "smuggled");

    assert_tunnel_is_refused(&agent.route, "rival", "cannot create resource \"clusters/tunnel\"");
    assert_tunnel_is_refused(&hub.route, "ship", "system:admin is not the agent");

    let request = |name: &str, user: &str| {
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let application = CertificateRequest::new(metadata, user, None).unwrap();
        let outcome =
            block_on(application.submit(&agent.client, std::time::Duration::from_secs(150)));
        hub.kubectl(&format!("delete csr/{name} --ignore-not-found"));
        outcome.err().unwrap()
    };
    for user in [&agent::user("rival", "a1"), &agent::user("ship", "older"), "system:admin"] {
        assert!(matches!(request(&agent::renewal("ship"), user), Error::Denied(_)), "{user}");
    }
    let misnamed = request(&agent::renewal("rival"), "anyone");
    assert_contains(&misnamed.to_string(), "is named flotilla-agent-CLUSTER");

    let never = hub.cluster("rival").until_condition("Ready", "Unknown");
    assert_eq!(never["reason"], "ClusterStatusNeverUpdated");
    hub.grant("", "gardener", &["get", "patch"], &["Cluster"]);
    hub.kubectl("label cluster/rival a=b --as=gardener");
    hub.try_patch("cluster/rival --as=gardener", json!({"spec": {"syncMode": "Push"}}))
        .refused("out of Pull mode");
    hub.patch("cluster/rival", json!({"spec": {"syncMode": "Push"}}));
    hub.until_gone("ClusterRole", "", "system:karmada:rival:agent");
    hub.kubectl("delete cluster/rival --wait=false");
}

#[test]
fn registering_again_ends_all_that_the_older_certificate_had() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let (older, parcel) = (as_agent(&ship.member, "older"), paths::place(&ship.member));
    let copy = ship.member.get("ConfigMap", "default", &parcel);
    let works = "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-ship/works";
    let mut watch = send(&older.route, &format!("{works}?watch=true"), &[], None);
    assert!(hears(&mut watch, &parcel));
    let stolen = open_tunnel(&older.route, "ship").unwrap();

    hub.register(&ship.member, "");
    assert!(!hears(&mut watch, "the watch must end"));
    let _ = block_on(stolen.serve(std::future::pending(), |_| async { http::Response::default() }));
    assert_contains(&read(send(&older.route, works, &[], None)).1, "is not the agent");
    older.try_kubectl("get cluster/ship").refused("Forbidden");
    assert_tunnel_is_refused(&older.route, "ship", "is not the agent");

    // The running agent takes the new certificate from its Secret.
    hub.until_reachable("ship");
    paths::apply(&ship.member);
    assert_eq!(ship.member.get("ConfigMap", "default", &parcel), copy);

    hub.kubectl("delete clusterrolebinding/system:karmada:ship:agent");
    ship.agent.as_mut().unwrap().until_it_says("is not the agent");
}
