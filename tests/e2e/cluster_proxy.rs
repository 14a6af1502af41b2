//! `clusters/NAME/proxy`: who may use it, and who they then are.

use std::{process::Stdio, time::Duration};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flotilla_api::names::cluster_path;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::harness::{manifests::*, *};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const REVIEW: &str = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#;

fn path(cluster: &str, inside: &str) -> String {
    cluster_path(cluster, &format!("proxy{inside}"))
}

/// Asks as the holder of `token`, with further headers.
fn ask(
    hub: &Hub,
    token: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: Option<&str>,
) -> (u16, String) {
    let bearer = format!("Bearer {token}");
    let headers = [headers, &[("Authorization", &bearer)]].concat();
    read(send(&hub.route.anonymous(), path, &headers, body))
}

/// The same rules hold whichever side dials.
pub fn callers_are_themselves(hub: &Hub, member: &Member) {
    let (cluster, name) = (&member.name, format!("visitor-{}", member.name));
    let (token, me) = (hub.user_token(&name, cluster, "get,create"), path(cluster, WHO_AM_I));
    let forged = [
        ("X-Remote-User", "system:admin"),
        ("X-Remote-Group", "system:masters"),
        ("Connection", "Impersonate-User"),
    ];
    let (_, review) =
        until_it(|| ask(hub, &token, &me, &forged, Some(REVIEW)), |(status, _)| *status == 201);
    let groups =
        ["system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"];
    let user = format!("system:serviceaccount:default:{name}");
    let review: Value = serde_json::from_str(&review).unwrap();
    assert_eq!(review["status"]["userInfo"], json!({"username": user, "groups": groups}));
    let claims = [("Impersonate-User", "system:admin"), ("Impersonate-Group", "system:masters")];
    assert_contains(&ask(hub, &token, &me, &claims, Some(REVIEW)).1, "cannot impersonate");
    assert!(ask(hub, &token, &me, &claims[1..], Some(REVIEW)).0 >= 400);

    // The member's own rules decide from there on.
    let secrets = path(cluster, "/api/v1/namespaces/default/secrets");
    let list_secrets = || ask(hub, &token, &secrets, &[], None);
    assert_contains(&list_secrets().1, "cannot list resource \\\"secrets\\\"");
    member.grant_role("default", &user, "edit");
    until(|| list_secrets().0 == 200);
}

#[test]
fn a_caller_cannot_choose_whom_to_be() {
    callers_are_themselves(&shared_federation().hub, &shared_federation().edge);
}

#[test]
fn the_hub_decides_by_cluster_and_by_verb() {
    let fleet = shared_federation();
    let hub = &fleet.hub;
    let (token, version) =
        (hub.user_token("reader", "member1", "get"), path("member1", "/version"));
    let get = |path: &str| ask(hub, &token, path, &[], None);
    let get_as_admin = |path: &str| read(send(&hub.route, path, &[], None));
    until(|| get(&version).0 == 200);
    let post = ask(hub, &token, &path("member1", WHO_AM_I), &[], Some(REVIEW));
    let websocket = [("Connection", "Upgrade"), ("Upgrade", "websocket")];
    let exec =
        ask(hub, &token, &path("member1", "/api/v1/namespaces/a/pods/b/exec"), &websocket, None);
    let refusals = [
        (get(&path("member2", "/version")), 403, "cannot get resource \\\"clusters/proxy\\\""),
        (post, 403, "cannot create resource"),
        (exec, 403, "cannot create resource \\\"clusters/proxy\\\""),
        (get(&path("nowhere", "/version")), 403, "forbidden"),
        (get(&cluster_path("member1", "doctor")), 403, "forbidden"),
        (ask(hub, "wrong", &version, &[], None), 401, "Unauthorized"),
        (read(send(&hub.route.anonymous(), &version, &[], None)), 403, "system:anonymous"),
        (get_as_admin(&path("nowhere", "/version")), 404, "not found"),
        (get_as_admin(&path("member1", "/api/%2e%2e/version")), 400, "dot segments"),
    ];
    for ((status, reply), expected_status, expected) in refusals {
        assert_contains(&reply, expected);
        assert_eq!(status, expected_status, "{reply}");
    }

    let encoded = BASE64_URL_SAFE_NO_PAD.encode(&token);
    let subprotocol = format!("base64url.bearer.authorization.k8s.io.{encoded}, binary.k8s.io");
    let headers = [("Sec-WebSocket-Protocol", subprotocol.as_str())];
    assert_eq!(send(&hub.route.anonymous(), &version, &headers, None).status(), 200);
    // Whom the hub lets a caller impersonate, the member sees.
    let reader = "system:serviceaccount:default:reader";
    hub.run_cli(&format!("get secrets -C member1 --karmada-as={reader}"))
        .refused_in_one_line(&format!("User \"{reader}\" cannot list resource \"secrets\""));

    let allows_reader = |member: &Member| {
        member.get("ClusterRole", "", "karmada-impersonator").to_string().contains("\"reader\"")
    };
    assert!(allows_reader(&fleet.member1) && !allows_reader(&fleet.member2));
    hub.kubectl("delete clusterrolebinding/reader");
    until(|| get(&version).0 == 403 && !allows_reader(&fleet.member1));
}

#[test]
fn idle_streams_outlast_every_timeout_of_the_link() {
    /// Longer than the link's timeout, a request's deadline, and the apiserver's own 60 s.
    const IDLE: Duration = Duration::from_secs(90);
    need_no_seat();
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("idle"));
    hub.propagate(ns, deployment("web", 1), on(&["edge"]));
    hub.kubectl("-n idle rollout status deploy/web");
    hub.until_reachable("edge");
    let several = hub.run_cli("exec -n idle deploy/web -C edge -- echo a&b=c %20 a&b=c");
    assert_eq!(several.ok(), "a&b=c %20 a&b=c\n");

    let mut watch =
        send(&hub.route, &path("edge", "/api/v1/namespaces/idle/configmaps?watch=true"), &[], None);
    let mut cat = hub.cli("exec -i -n idle deploy/web -C edge -- cat");
    cat.stdin(Stdio::piped()).stdout(Stdio::piped());
    let echoed = block_on(async {
        let mut cat = flotilla_local::process::spawn(cat).await.unwrap();
        tokio::time::sleep(IDLE).await;
        cat.stdin.take().unwrap().write_all(b"still here").await.unwrap();
        cat.wait_with_output().await.unwrap().stdout
    });
    assert_eq!(echoed, b"still here");
    fleet.edge.kubectl("-n idle create configmap at-last");
    assert!(hears(&mut watch, "at-last"));
}

#[test]
fn two_hubs_share_a_member_and_neither_depends_on_the_other() {
    let fleet = exclusive_federation(&["member1"]);
    let second = Hub::up(&folder("second").join("hub"), "--listen=127.0.0.1:0");
    fleet.hub.until_reachable("member1");
    second.join(&fleet.member1, "--cluster-namespace=second-hub");
    second.until_reachable("member1");
    let roles = || {
        let all = fleet.member1.list("ClusterRole", "");
        all.iter().filter(|object| name_of(object).contains("impersonator")).count()
    };
    assert_eq!(roles(), 2);
    fleet.hub.unjoin(&fleet.member1, "");
    until(|| roles() == 1);
    second.until_reachable("member1");
    second.unjoin(&fleet.member1, "");
    assert_eq!(roles(), 0);
}
