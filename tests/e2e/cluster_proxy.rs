//! `clusters/NAME/proxy`: who may use it, and who they then are.

use std::{process::Stdio, time::Duration};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::harness::{manifests::*, *};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const REVIEW: &str = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#;

fn path(cluster: &str, inside: &str) -> String {
    flotilla_api::names::cluster_path(cluster, &format!("proxy{inside}"))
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
    read(send(
        &hub.route.anonymous(),
        path,
        &[headers, &[("Authorization", &bearer)]].concat(),
        body,
    ))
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
    assert_eq!(
        serde_json::from_str::<Value>(&review).unwrap()["status"]["userInfo"],
        json!({"username": format!("system:serviceaccount:default:{name}"), "groups": groups}),
    );
    let claims = [("Impersonate-User", "system:admin"), ("Impersonate-Group", "system:masters")];
    assert_contains(&ask(hub, &token, &me, &claims, Some(REVIEW)).1, "cannot impersonate");
    assert!(ask(hub, &token, &me, &claims[1..], Some(REVIEW)).0 >= 400);

    // The member's own rules decide from there on.
    let secrets = path(cluster, "/api/v1/namespaces/default/secrets");
    assert_contains(
        &ask(hub, &token, &secrets, &[], None).1,
        "cannot list resource \\\"secrets\\\"",
    );
    member.kubectl(&format!(
        "create rolebinding {name} --clusterrole=edit --user=system:serviceaccount:default:{name}"
    ));
    until(|| ask(hub, &token, &secrets, &[], None).0 == 200);
}

#[test]
fn a_caller_cannot_choose_whom_to_be() {
    callers_are_themselves(&shared_federation().hub, &shared_federation().edge);
}

#[test]
fn the_hub_decides_by_cluster_and_by_verb() {
    let hub = &shared_federation().hub;
    let (token, version) =
        (hub.user_token("reader", "member1", "get"), path("member1", "/version"));
    until(|| ask(hub, &token, &version, &[], None).0 == 200);
    let refusals = [
        (
            ask(hub, &token, &path("member2", "/version"), &[], None),
            403,
            "cannot get resource \\\"clusters/proxy\\\"",
        ),
        (
            ask(hub, &token, &path("member1", WHO_AM_I), &[], Some(REVIEW)),
            403,
            "cannot create resource",
        ),
        (
            ask(
                hub,
                &token,
                &path("member1", "/api/v1/namespaces/a/pods/b/exec"),
                &[("Connection", "Upgrade"), ("Upgrade", "websocket")],
                None,
            ),
            403,
            "cannot create resource \\\"clusters/proxy\\\"",
        ),
        (ask(hub, &token, &path("nowhere", "/version"), &[], None), 403, "forbidden"),
        (
            ask(hub, &token, &flotilla_api::names::cluster_path("member1", "doctor"), &[], None),
            403,
            "forbidden",
        ),
        (ask(hub, "wrong", &version, &[], None), 401, "Unauthorized"),
        (read(send(&hub.route.anonymous(), &version, &[], None)), 403, "system:anonymous"),
        (read(send(&hub.route, &path("nowhere", "/version"), &[], None)), 404, "not found"),
        (
            read(send(&hub.route, &path("member1", "/api/%2e%2e/version"), &[], None)),
            400,
            "dot segments",
        ),
    ];
    for ((status, reply), expected_status, expected) in refusals {
        assert!(
            status == expected_status && reply.contains(expected),
            "{expected}: {status} {reply}"
        );
    }

    let subprotocol = format!(
        "base64url.bearer.authorization.k8s.io.{}, binary.k8s.io",
        BASE64_URL_SAFE_NO_PAD.encode(&token)
    );
    assert_eq!(
        send(&hub.route.anonymous(), &version, &[("Sec-WebSocket-Protocol", &subprotocol)], None)
            .status(),
        200
    );
    // Whom the hub lets a caller impersonate, the member sees.
    let as_reader = run(
        hub.cli("get secrets -C member1 --karmada-as=system:serviceaccount:default:reader"),
        "",
    );
    as_reader.refused_in_one_line(
        "User \"system:serviceaccount:default:reader\" cannot list resource \"secrets\"",
    );

    let allows_reader = |member: &Member| {
        member.get("ClusterRole", "", "karmada-impersonator").to_string().contains("\"reader\"")
    };
    assert!(
        allows_reader(&shared_federation().member1) && !allows_reader(&shared_federation().member2)
    );
    hub.kubectl("delete clusterrolebinding/reader");
    until(|| {
        ask(hub, &token, &version, &[], None).0 == 403
            && !allows_reader(&shared_federation().member1)
    });
}

#[test]
fn idle_streams_outlast_every_timeout_of_the_link() {
    /// Longer than the link's timeout, a request's deadline, and the apiserver's own 60 s.
    const IDLE: Duration = Duration::from_secs(90);
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("idle"));
    hub.apply(ns, &with_policy(deployment("web", 1), on(&["edge"])));
    hub.kubectl("-n idle rollout status deploy/web");
    hub.until_reachable("edge");
    let several = hub.cli("exec -n idle deploy/web -C edge -- echo a&b=c %20 a&b=c");
    assert_eq!(run(several, "").ok(), "a&b=c %20 a&b=c\n");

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
        all.iter()
            .filter(|object| text(&object["metadata"]["name"]).contains("impersonator"))
            .count()
    };
    assert_eq!(roles(), 2);
    fleet.hub.unjoin(&fleet.member1, "");
    until(|| roles() == 1);
    second.until_reachable("member1");
    second.unjoin(&fleet.member1, "");
    assert_eq!(roles(), 0);
}
