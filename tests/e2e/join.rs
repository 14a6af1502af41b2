//! `flotilla join`.

use std::{fs, net::TcpStream, path::PathBuf};

use flotilla_local::{ports, sandbox::proxy::PROXY_PASSWORD};
use serde_json::json;

use crate::harness::*;

const ROLE: &str = "karmada-controller-manager:karmada-edge";

fn write(name: &str, text: &str) -> PathBuf {
    let path = folder("join").join(name);
    fs::write(&path, text).unwrap();
    path
}

fn assert_not_joined(yard: &Federation, member: &Member, name: &str) {
    assert!(yard.hub.get("Cluster", "", name).is_null());
    yard.hub.until_gone("Secret", "karmada-cluster", name);
    assert!(member.get("ServiceAccount", "karmada-cluster", &format!("karmada-{name}")).is_null());
    assert!(
        member
            .get("ClusterRole", "", &format!("karmada-controller-manager:karmada-{name}"))
            .is_null()
    );
}

#[test]
fn join_leaves_karmadactls_objects_and_moves_the_proxy_password() {
    let (hub, edge) = (&fleet().hub, &fleet().edge);
    assert!(
        TcpStream::connect(edge.proxy().endpoint().trim_start_matches("https://")).is_err(),
        "the proxy can be bypassed"
    );
    let cluster = hub.get("Cluster", "", "edge");
    assert_eq!(cluster["spec"]["id"], uid(&edge.get("Namespace", "", "kube-system")));
    assert_eq!(cluster["spec"]["apiEndpoint"], edge.proxy().endpoint());
    assert_eq!(
        cluster["spec"]["proxyURL"],
        format!("http://{}", edge.proxy().url().split('@').nth(1).unwrap())
    );
    for (field, name) in [("secretRef", "edge"), ("impersonatorSecretRef", "edge-impersonator")] {
        assert_eq!(cluster["spec"][field], json!({"namespace": "karmada-cluster", "name": name}));
        assert_eq!(
            hub.get("Secret", "karmada-cluster", name)["metadata"]["ownerReferences"][0]["uid"],
            uid(&cluster)
        );
    }
    let stored = hub.get("Secret", "karmada-cluster", "edge")["data"].take();
    assert_eq!(stored["proxyPassword"], json!(k8s_openapi::ByteString(PROXY_PASSWORD.into())));
    assert_eq!(
        stored["token"],
        edge.get("Secret", "karmada-cluster", "karmada-edge")["data"]["token"]
    );

    let objects = [
        ("Namespace", "karmada-cluster"),
        ("ServiceAccount", "karmada-edge"),
        ("ServiceAccount", "karmada-impersonator"),
        ("ClusterRole", ROLE),
        ("ClusterRoleBinding", ROLE),
    ];
    for (kind, name) in objects {
        assert_eq!(
            edge.get(kind, "karmada-cluster", name)["metadata"]["labels"]["karmada.io/system"],
            "true",
            "{kind} {name}"
        );
    }
}

#[test]
fn bad_input_gives_one_line_and_makes_nothing() {
    let yard = yard(&["member1"]);
    let (hub, edge, good) = (&yard.hub, &yard.edge, yard.edge.joining_kubeconfig());
    let closed = format!("127.0.0.1:{}", ports::pick().unwrap());
    let wrong_password = edge.proxy().url().replace("same", "sam");
    let unproxied =
        write("unproxied", &edge.sandbox.plane.kubeconfig("edge", &edge.proxy().endpoint(), None));
    edge.create_namespace("ops");
    edge.kubectl("-n ops create secret generic karmada-edge");
    let cases = [
        ("edge".into(), &*folder("join").join("absent"), "cannot read the kubeconfig"),
        (
            "edge".into(),
            &write("malformed", "users: [{token: hunter2\n"),
            "it is malformed at line",
        ),
        (
            "edge".into(),
            &write("manifest", "kind: Service\n---\nkind: Secret\n"),
            "it is not a kubeconfig",
        ),
        (
            "edge".into(),
            &write("secret", "apiVersion: v1\nkind: Secret\n"),
            "it is not a kubeconfig",
        ),
        ("edge --karmada-context=other".into(), good, "the hub (--kubeconfig)"),
        ("edge --cluster-context=other".into(), good, "the member (--cluster-kubeconfig)"),
        (
            "edge --cluster-context=other".into(),
            good,
            r#"it has no context "other" (its contexts are: edge)"#,
        ),
        ("edge".into(), &unproxied, "cannot reach the member: cannot connect to 127.0.0.1"),
        (
            format!("edge --proxy-url=http://u:hunter2@{closed}"),
            good,
            "cannot connect to the proxy",
        ),
        (
            format!("edge --proxy-url={wrong_password}"),
            good,
            "answered 407 Proxy Authentication Required",
        ),
        ("edge --proxy-url=ftp://u:hunter2@host".into(), good, "must start with http://"),
        ("edge".into(), &hub.kubeconfig, "leads to the hub itself"),
        ("member1".into(), good, "the name member1 is taken"),
        ("edge".into(), yard.member1.joining_kubeconfig(), "has already joined as member1"),
        ("member1-impersonator".into(), good, "is in use for something else"),
        (
            "edge --cluster-namespace=ops".into(),
            good,
            "the member's Secret ops/karmada-edge is in use",
        ),
        ("edge --cluster-namespace=Not/Valid".into(), good, "ecretRef.namespace"),
        ("Not_Valid".into(), good, "cannot be a cluster's name"),
        ("a".repeat(49), good, "cannot be a cluster's name"),
        ("edge-".into(), good, "cannot be a cluster's name"),
        ("impersonator".into(), good, "the name impersonator is reserved"),
        ("edge --cluster-region=north/east".into(), good, "spec.region"),
    ];
    for (arguments, kubeconfig, expected) in cases {
        let line = hub
            .flotilla(&format!("join {arguments}"), Some(kubeconfig))
            .refused_in_one_line(expected);
        assert!(!line.contains("hunter2") && !line.contains("open%20s"), "{line}");
    }
    assert_contains(&hub.join(edge, "--dry-run"), "nothing was written");
    assert_not_joined(&yard, edge, "edge");
    assert!(yard.member1.get("ServiceAccount", "karmada-cluster", "karmada-edge").is_null());
}

#[test]
fn a_join_that_fails_halfway_takes_back_what_it_made() {
    let yard = yard(&["member1"]);
    let hub = &yard.hub;
    hub.kubectl(
        "create clusterrole half --verb=get,list,create,delete --resource=clusters,secrets,namespaces",
    );
    hub.kubectl("create clusterrolebinding half --clusterrole=half --group=halves");
    let outcome = hub.flotilla(
        "join edge --karmada-as=half --karmada-as-group=halves",
        Some(yard.edge.joining_kubeconfig()),
    );
    outcome.refused_in_one_line("cannot write the Secret edge-impersonator in the hub");
    assert_not_joined(&yard, &yard.edge, "edge");
}

#[test]
fn join_can_be_run_again_from_any_state() {
    let yard = yard(&["edge"]);
    let (hub, edge) = (&yard.hub, &yard.edge);
    let before = hub.get("Cluster", "", "edge");
    hub.kubectl("-n karmada-cluster delete secret/edge");
    edge.kubectl(&format!("delete clusterrolebinding/{ROLE}"));
    edge.kubectl("-n karmada-cluster delete secret/karmada-edge");
    assert_eq!(
        hub.until_condition("Cluster", "", "edge", "Ready", "False")["reason"],
        "StatusCollectionFailed"
    );

    let unproxied =
        write("flagged", &edge.sandbox.plane.kubeconfig("edge", &edge.proxy().endpoint(), None));
    assert_contains(
        &hub.flotilla(&format!("join edge --proxy-url={}", edge.proxy().url()), Some(&unproxied))
            .ok(),
        "is Ready",
    );
    assert_eq!(uid(&hub.get("Cluster", "", "edge")), uid(&before));
    yard.namespace("rejoined");
}

#[test]
fn joining_through_another_proxy_drops_the_former_ones_headers() {
    let yard = yard(&["edge"]);
    let (hub, edge) = (&yard.hub, &yard.edge);
    let headers = || hub.get("Cluster", "", "edge")["spec"]["proxyHeader"].take();
    hub.patch("cluster/edge", json!({"spec": {"proxyHeader": {"X-Key": "for the first"}}}));
    hub.join(edge, "");
    assert_eq!(headers()["X-Key"], "for the first");

    let other = edge.proxy().url().replace("127.0.0.1", "localhost");
    assert_contains(&hub.join(edge, &format!("--proxy-url={other}")), "removed spec.proxyHeader");
    assert!(headers().is_null());
}

#[test]
fn a_join_that_is_killed_can_be_run_again_and_keeps_the_server_name() {
    let yard = yard(&[]);
    let (hub, edge) = (&yard.hub, &yard.edge);
    let kubeconfig = write("named", &fs::read_to_string(edge.joining_kubeconfig()).unwrap());
    Cluster::new(&kubeconfig).kubectl("config set-cluster edge --tls-server-name=localhost");
    for (cluster, kind, name) in
        [(&**edge, "ServiceAccount", "karmada-edge"), (&***hub, "Cluster", "edge")]
    {
        let mut command = flotilla("join edge");
        command
            .arg("--kubeconfig")
            .arg(&hub.kubeconfig)
            .arg("--cluster-kubeconfig")
            .arg(&kubeconfig);
        let _killed_when_dropped = Daemon::start(command, &folder("join").join("killed.log"));
        cluster.until_present(kind, "karmada-cluster", name);
    }
    assert_contains(&hub.flotilla("join edge --wait=2m", Some(&kubeconfig)).ok(), "is Ready");
    assert_eq!(
        hub.get("Secret", "karmada-cluster", "edge")["data"]["tlsServerName"],
        "bG9jYWxob3N0"
    );
}

#[test]
fn credentials_in_the_spec_work_as_karmadactl_leaves_them() {
    let yard = yard(&["edge"]);
    let hub = &yard.hub;
    hub.patch(
        "-n karmada-cluster secret/edge",
        json!({"data": {"proxyUsername": null, "proxyPassword": null}}),
    );
    hub.until_condition("Cluster", "", "edge", "Ready", "False");
    hub.patch("cluster/edge", json!({"spec": {"proxyURL": yard.edge.proxy().url()}}));
    hub.until_condition("Cluster", "", "edge", "Ready", "True");
    yard.namespace("inline-credentials");
}

#[test]
fn join_says_why_a_cluster_is_not_ready() {
    let yard = yard(&["member1"]);
    // Join reuses the member's token, which here is one that the member will not accept.
    let stale = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "karmada-member2", "annotations": {"kubernetes.io/service-account.name": "karmada-member2"}},
        "stringData": {"token": "revoked"}});
    yard.member2.create_namespace("stale");
    yard.member2.kubectl("-n stale create serviceaccount karmada-member2");
    yard.member2.apply("stale", &[stale]);
    let outcome = yard.hub.flotilla(
        "join member2 --cluster-namespace=stale --wait=10s",
        Some(yard.member2.joining_kubeconfig()),
    );
    outcome.refused_in_one_line(
        "member2 has joined but is not Ready: authentication failed: the member answered 401",
    );
    yard.hub.unjoin(&yard.member2, "");
    yard.member2.kubectl(
        "delete clusterrole,clusterrolebinding karmada-controller-manager:karmada-member2",
    );
}
