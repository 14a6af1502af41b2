//! `flotilla join`.

use std::{fs, net::TcpStream, path::PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flotilla_link::{Link, relay};
use flotilla_local::{ports, sandbox::proxy::PROXY_PASSWORD};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{manifests::merged, *};

const ROLE: &str = "karmada-controller-manager:karmada-edge";

fn write(name: &str, text: &str) -> PathBuf {
    let path = folder("join").join(name);
    fs::write(&path, text).unwrap();
    path
}

fn assert_not_joined(fleet: &Federation, member: &Member, name: &str) {
    assert!(!fleet.hub.has("Cluster", "", name));
    fleet.hub.until_gone("Secret", "karmada-cluster", name);
    assert!(!member.has("ServiceAccount", "karmada-cluster", &format!("karmada-{name}")));
    let role = format!("karmada-controller-manager:karmada-{name}");
    assert!(!member.has("ClusterRole", "", &role));
}

#[test]
fn join_leaves_karmadactls_objects_and_moves_the_proxy_password() {
    let (hub, edge) = (&shared_federation().hub, &shared_federation().edge);
    let advertised = edge.proxy().endpoint().replace("https://", "");
    assert!(TcpStream::connect(advertised).is_err(), "the proxy can be bypassed");
    let cluster = hub.get("Cluster", "", "edge");
    assert_eq!(cluster["spec"]["id"], uid(&edge.get("Namespace", "", "kube-system")));
    assert_eq!(cluster["spec"]["apiEndpoint"], edge.proxy().endpoint());
    let without_password = format!("http://{}", edge.proxy().url().split('@').nth(1).unwrap());
    assert_eq!(cluster["spec"]["proxyURL"], without_password);
    for (field, name) in [("secretRef", "edge"), ("impersonatorSecretRef", "edge-impersonator")] {
        assert_eq!(cluster["spec"][field], json!({"namespace": "karmada-cluster", "name": name}));
        let secret = hub.get("Secret", "karmada-cluster", name);
        assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], uid(&cluster));
    }
    let stored = hub.get("Secret", "karmada-cluster", "edge")["data"].take();
    assert_eq!(stored["proxyPassword"], json!(k8s_openapi::ByteString(PROXY_PASSWORD.into())));
    assert!(edge.list("Secret", "karmada-cluster").is_empty());
    for name in ["edge", "edge-impersonator"] {
        let token = hub.secret("karmada-cluster", name, "token");
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        assert_eq!(claims["exp"], claims["iat"].as_u64().unwrap() + 365 * 24 * 3600);
    }

    let objects = [
        ("Namespace", "karmada-cluster"),
        ("ServiceAccount", "karmada-edge"),
        ("ServiceAccount", "karmada-impersonator"),
        ("ClusterRole", ROLE),
        ("ClusterRoleBinding", ROLE),
    ];
    for (kind, name) in objects {
        let labels = &edge.get(kind, "karmada-cluster", name)["metadata"]["labels"];
        assert_eq!(labels["karmada.io/system"], "true", "{kind} {name}");
    }
}

#[test]
fn bad_input_gives_one_line_and_makes_nothing() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, edge, good) = (&fleet.hub, &fleet.edge, fleet.edge.joining_kubeconfig());
    let closed = format!("127.0.0.1:{}", ports::pick().unwrap());
    let wrong_password = edge.proxy().url().replace("same", "sam");
    let unproxied =
        write("unproxied", &edge.sandbox.plane.kubeconfig("edge", &edge.proxy().endpoint(), None));
    let malformed = write("malformed", "users: [{token: hunter2\n");
    let manifest = write("manifest", "kind: Service\n---\nkind: Secret\n");
    let secret = write("secret", "apiVersion: v1\nkind: Secret\n");
    let dead_proxy = format!("edge --proxy-url=http://u:hunter2@{closed}");
    let refusing_proxy = format!("edge --proxy-url={wrong_password}");
    let cases = [
        ("edge", &*folder("join").join("absent"), "cannot read the kubeconfig"),
        ("edge", &malformed, "it is malformed at line"),
        ("edge", &manifest, "it is not a kubeconfig"),
        ("edge", &secret, "it is not a kubeconfig"),
        ("edge --karmada-context=other", good, "the hub (--kubeconfig)"),
        ("edge --cluster-context=other", good, "the member (--cluster-kubeconfig)"),
        (
            "edge --cluster-context=other",
            good,
            r#"it has no context "other" (its contexts are: edge)"#,
        ),
        ("edge", &unproxied, "cannot reach the member: cannot connect to 127.0.0.1"),
        (&dead_proxy, good, "cannot connect to the proxy"),
        (&refusing_proxy, good, "answered 407 Proxy Authentication Required"),
        ("edge --proxy-url=ftp://u:hunter2@host", good, "must start with http://"),
        ("edge", &hub.kubeconfig, "leads to the hub itself"),
        ("member1", good, "the name member1 is taken"),
        ("edge", fleet.member1.joining_kubeconfig(), "has already joined as member1"),
        ("member1-impersonator", good, "is in use for something else"),
        ("edge --cluster-namespace=Not/Valid", good, "ecretRef.namespace"),
        ("Not_Valid", good, "cannot be a cluster's name"),
        (&"a".repeat(49), good, "cannot be a cluster's name"),
        ("edge-", good, "cannot be a cluster's name"),
        ("impersonator", good, "the name impersonator is reserved"),
        ("edge --cluster-region=north/east", good, "spec.region"),
    ];
    for (arguments, kubeconfig, expected) in cases {
        let outcome = hub.flotilla(&format!("join {arguments}"), Some(kubeconfig));
        let line = outcome.refused_in_one_line(expected);
        assert!(!line.contains("hunter2") && !line.contains("open%20s"), "{line}");
    }
    assert_contains(&hub.join(edge, "--dry-run"), "nothing was written");
    assert_not_joined(&fleet, edge, "edge");
    assert!(!fleet.member1.has("ServiceAccount", "karmada-cluster", "karmada-edge"));
}

#[test]
fn a_join_that_fails_halfway_takes_back_what_it_made() {
    let fleet = exclusive_federation(&["member1"]);
    let hub = &fleet.hub;
    let rights = "--verb=get,list,create,delete --resource=clusters,secrets,namespaces";
    hub.kubectl(&format!("create clusterrole half {rights}"));
    hub.kubectl("create clusterrolebinding half --clusterrole=half --group=halves");
    let arguments = "join edge --karmada-as=half --karmada-as-group=halves";
    hub.flotilla(arguments, Some(fleet.edge.joining_kubeconfig()))
        .refused_in_one_line("cannot write the Secret edge-impersonator in the hub");
    assert_not_joined(&fleet, &fleet.edge, "edge");
}

#[test]
fn join_can_be_run_again_from_any_state() {
    let fleet = exclusive_federation(&["edge"]);
    let (hub, edge) = (&fleet.hub, &fleet.edge);
    let before = hub.get("Cluster", "", "edge");
    let token = |name| hub.secret("karmada-cluster", name, "token");
    let kept = token("edge-impersonator");
    hub.kubectl("-n karmada-cluster delete secret/edge");
    edge.kubectl(&format!("delete clusterrolebinding/{ROLE}"));
    edge.kubectl("-n karmada-cluster delete serviceaccount/karmada-edge");
    let ready = hub.cluster("edge").until_condition("Ready", "False");
    assert_eq!(ready["reason"], "StatusCollectionFailed");

    let unproxied =
        write("flagged", &edge.sandbox.plane.kubeconfig("edge", &edge.proxy().endpoint(), None));
    let arguments = format!("join edge --proxy-url={}", edge.proxy().url());
    hub.flotilla(&arguments, Some(&unproxied)).says("is Ready");
    assert_eq!(uid(&hub.get("Cluster", "", "edge")), uid(&before));
    assert!(token("edge-impersonator") == kept);
    fleet.namespace("rejoined");

    // A token without an end, as karmadactl and earlier versions store it, works until the next join.
    let legacy = json!({"type": "kubernetes.io/service-account-token", "metadata": {
        "namespace": "karmada-cluster", "name": "karmada-edge", "annotations": {"kubernetes.io/service-account.name": "karmada-edge"}}});
    block_on(edge.api("Secret").unwrap().apply(&legacy)).unwrap();
    let legacy = edge.object("Secret", "karmada-cluster", "karmada-edge").until_set("/data/token");
    let data = json!({"token": legacy["data"]["token"], "tokenRenewTime": null, "joinTime": null});
    hub.patch("-n karmada-cluster secret/edge", json!({"data": data}));
    fleet.namespace("legacy-token");
    let old = token("edge");
    assert!(old == edge.secret("karmada-cluster", "karmada-edge", "token"));
    assert_contains(&hub.join(edge, ""), "revoked the token karmada-cluster/karmada-edge");
    assert!(token("edge") != old && edge.list("Secret", "karmada-cluster").is_empty());
}

#[test]
fn joining_through_another_proxy_drops_the_former_ones_headers() {
    let fleet = exclusive_federation(&["edge"]);
    let (hub, edge) = (&fleet.hub, &fleet.edge);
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
    let fleet = exclusive_federation(&[]);
    let (hub, edge) = (&fleet.hub, &fleet.edge);
    let kubeconfig = write("named", &fs::read_to_string(edge.joining_kubeconfig()).unwrap());
    Cluster::new(&kubeconfig).kubectl("config set-cluster edge --tls-server-name=localhost");
    for (cluster, kind, name) in
        [(&**edge, "ServiceAccount", "karmada-edge"), (&***hub, "Cluster", "edge")]
    {
        let mut command = flotilla_with("join edge --kubeconfig", &hub.kubeconfig);
        command.arg("--cluster-kubeconfig").arg(&kubeconfig);
        let _killed_when_dropped = Daemon::start(command, &folder("join").join("killed.log"));
        cluster.until_present(kind, "karmada-cluster", name);
    }
    hub.flotilla("join edge --wait=2m", Some(&kubeconfig)).says("is Ready");
    assert_eq!(hub.secret("karmada-cluster", "edge", "tlsServerName"), "localhost");
}

#[test]
fn credentials_in_the_spec_work_as_karmadactl_leaves_them() {
    let fleet = exclusive_federation(&["edge"]);
    let hub = &fleet.hub;
    let no_login = json!({"data": {"proxyUsername": null, "proxyPassword": null}});
    hub.patch("-n karmada-cluster secret/edge", no_login);
    hub.cluster("edge").until_condition("Ready", "False");
    hub.patch("cluster/edge", json!({"spec": {"proxyURL": fleet.edge.proxy().url()}}));
    hub.cluster("edge").until_condition("Ready", "True");
    fleet.namespace("inline-credentials");
}

/// A front end with a certificate from the member's authority for `name`. It answers with the status
/// that `refusal` gives, and passes other requests on. Returns its URL.
fn front_end(
    member: &Member,
    name: &str,
    refusal: impl Fn(&Request<Incoming>) -> Option<StatusCode> + Clone + Send + 'static,
) -> (String, AbortOnDropHandle<()>) {
    let behind = Link::http1(&member.route.anonymous()).unwrap();
    let answer = move |request: Request<Incoming>| {
        let (behind, refusal) = (behind.clone(), refusal(&request));
        async move {
            match refusal {
                Some(status) => relay::failure(status, "the front end says no"),
                None => behind.send_as_is(relay::onward(request).0).await.unwrap(),
            }
        }
    };
    let (port, server) = serve(Some(tls(&member.sandbox.plane.ca, &[name.into()])), answer);
    (format!("https://127.0.0.1:{port}"), server)
}

#[test]
fn join_finds_a_way_that_the_hub_can_verify_and_use_or_says_why_not() {
    let fleet = exclusive_federation(&[]);
    let (hub, member) = (&fleet.hub, &fleet.member2);
    let token = member.installer_token();
    // One context for each cluster, and the first is the current one.
    let join = |flags: &str, clusters: &[Value]| {
        let named = || {
            clusters.iter().enumerate().map(|(index, cluster)| (format!("way-{index}"), cluster))
        };
        let config = json!({
            "current-context": "way-0",
            "users": [{"name": "installer", "user": {"token": token}}],
            "clusters": Vec::from_iter(named().map(|(name, cluster)| json!({"name": name, "cluster": cluster}))),
            "contexts": Vec::from_iter(named().map(|(name, _)| json!({"name": name, "context": {"cluster": name, "user": "installer"}}))),
        });
        hub.flotilla(&format!("join member2 {flags}"), Some(&write("ways", &config.to_string())))
    };
    let trusting = |member: &Member, server: &str| {
        let ca = ByteString(member.sandbox.plane.ca.certificate.clone().into());
        json!({"server": server, "certificate-authority-data": ca})
    };
    let spec = || hub.get("Cluster", "", "member2")["spec"].take();

    // As Rancher's proxy does, this one takes only its own users.
    let bearer = format!("Bearer {token}");
    let (url, _rancher) = front_end(member, "rancher.test", move |request| {
        (request.headers()["authorization"] != bearer).then_some(StatusCode::UNAUTHORIZED)
    });
    let (direct, other) = (member.route.endpoint(), &fleet.member1);
    let ways = [
        trusting(member, &url),
        trusting(other, &other.route.endpoint()),
        trusting(member, &direct),
    ];
    join("", &ways[..2]).refused_in_one_line("or use Pull mode");
    assert_not_joined(&fleet, member, "member2");
    join("--wait=2m", &ways).says("is Ready");
    assert_eq!(spec()["apiEndpoint"], direct);

    let skipping = |server: &str| {
        let unchecked = json!({"insecure-skip-tls-verify": true, "tls-server-name": "wrong.test"});
        [merged(unchecked, json!({"server": server}))]
    };
    join("", &skipping(&direct)).refused("--insecure-skip-tls-verification");
    join("--wait=2m --insecure-skip-tls-verification", &skipping(&direct)).ok();
    assert_eq!(spec()["insecureSkipTLSVerification"], true);
    let (url, _verifiable) = front_end(member, "kubernetes", |_| None);
    join("--wait=2m", &skipping(&url)).ok();
    assert!(spec()["insecureSkipTLSVerification"].is_null());
    assert_eq!(hub.secret("karmada-cluster", "member2", "tlsServerName"), "kubernetes");

    let (url, _unready) = front_end(member, "unready.test", |request| {
        (request.uri().path() == "/readyz").then_some(StatusCode::INTERNAL_SERVER_ERROR)
    });
    let unready = [trusting(member, &url)];
    let complaint = "member2 has joined but is not Ready: readiness failed";
    until_it(|| join("--wait=1s", &unready).stderr, |line| line.contains(complaint));
    hub.join(member, "");
    hub.unjoin(member, "");
}
