//! Tokens, `register` and `unregister`.

use std::ffi::OsString;

use serde_json::{Value, json};

use crate::{
    harness::{manifests::*, *},
    paths,
};

fn words(command: &tokio::process::Command) -> Vec<OsString> {
    command.as_std().get_args().map(Into::into).collect()
}

/// Runs a `register` command again, with the word after `flag` replaced.
fn rerun(words: &[OsString], flag: &str, value: &str) -> Outcome {
    let mut command = flotilla("");
    let previous = [OsString::new()].into_iter().chain(words.iter().cloned());
    command.args(
        words
            .iter()
            .zip(previous)
            .map(|(word, previous)| if previous == flag { value.into() } else { word.clone() }),
    );
    run(command, "")
}

#[test]
fn a_bad_token_hash_or_name_changes_nothing() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member) = (&fleet.hub, &fleet.member2);
    let expired = words(&hub.invite(member, "boat --ttl=1s"));
    let (good, revoked) = (
        words(&hub.invite(member, "boat")),
        words(&hub.invite(member, "boat --description=revoked")),
    );
    let listed = run(hub.cli("token list"), "").ok();
    let id = listed
        .lines()
        .find(|line| line.ends_with("revoked"))
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap();
    assert!(
        !good.iter().any(|word| word.len() == 23 && listed.contains(&word.to_str().unwrap()[7..])),
        "{listed}"
    );
    run(hub.cli(&format!("token delete {id}")), "").ok();
    run(hub.cli("token create member1"), "").refused_in_one_line("is in Push mode");

    let wrong_hash = format!("sha256:{}", "0".repeat(64));
    rerun(&good, "--discovery-token-ca-cert-hash", &wrong_hash)
        .refused_in_one_line("the token was not sent");
    rerun(&good, "--token", "abcdef.0123456789abcdef")
        .refused_in_one_line("does not accept the token");
    assert!(
        !rerun(&good, "--token", "hunter2").refused_in_one_line("looks like").contains("hunter2")
    );
    rerun(&good, "--cluster-name", "other")
        .refused_in_one_line("the token is for the cluster boat");
    rerun(&good, "--kubeconfig", fleet.member1.kubeconfig.to_str().unwrap())
        .refused_in_one_line("already joined as member1");
    rerun(&good, "--kubeconfig", hub.kubeconfig.to_str().unwrap())
        .refused_in_one_line("the hub itself");
    let with = |flag: &str| rerun(&[&good[..], &[flag.into()]].concat(), "none", "");
    with("--cluster-region=not a label").refused_in_one_line("spec.region");
    with("--namespace=Not_A_Name").refused_in_one_line("create the Namespace");
    assert_contains(&with("--dry-run").ok(), "nothing was written");
    for stale in [expired, revoked] {
        rerun(&stale, "none", "").refused_in_one_line("expired");
    }
    assert_eq!(hub.list("Cluster", "").len(), 1);
    assert!(
        fleet
            .members()
            .iter()
            .all(|member| member.get("Secret", "karmada-system", "flotilla-agent").is_null())
    );
    assert!(member.get("Namespace", "", "karmada-system").is_null());

    // None of that used the token up, and one registration does. It leaves the site's own account alone.
    member.create_namespace("karmada-system");
    member.kubectl("-n karmada-system create serviceaccount flotilla-agent");
    with("--no-deploy").ok();
    member.kubectl("-n karmada-system delete serviceaccount/flotilla-agent");
    let elsewhere = Hub::up(&folder("elsewhere").join("hub"), "--listen=127.0.0.1:0");
    run(elsewhere.invite(member, "boat"), "").refused_in_one_line("holds the agent of boat");
    with("--no-deploy").refused_in_one_line("has been used");
    run(hub.invite(&fleet.edge, "boat"), "").refused_in_one_line("the name boat is taken");
    run(hub.invite(member, "other"), "").refused_in_one_line("holds the agent of boat");
    hub.flotilla("unjoin boat", None).refused_in_one_line("flotilla unregister");
    hub.flotilla("unregister member1", None).refused_in_one_line("flotilla unjoin");

    // Its agent never ran, and that holds nothing up.
    assert_contains(&hub.flotilla("unregister boat --wait=2m", None).ok(), "--agent-only");
    let mut remove = flotilla("unregister boat --agent-only --cluster-kubeconfig");
    remove.arg(&member.kubeconfig);
    run(remove, "").ok();
    assert!(member.get("Secret", "karmada-system", "flotilla-agent").is_null());
}

#[test]
fn the_installed_agent_works_with_its_own_account_and_unregister_undoes_it_all() {
    let (ship, hub) = (ship(), &connectivity_hub().hub);
    let member = &ship.member;
    let mut register = hub.invite(member, "ship");
    register.args([
        "--agent-image=example/flotilla:1",
        "--cluster-region=sea",
        "--cluster-zones=a,b",
    ]);
    assert_contains(&run(register, "").ok(), "the Deployment karmada-system/flotilla-agent");
    assert_contains(&run(hub.invite(member, "ship"), "").ok(), "with the image example/flotilla:1");
    let spec = hub.get("Cluster", "", "ship")["spec"].take();
    assert_eq!(
        (&spec["syncMode"], &spec["region"], &spec["zones"]),
        (&json!("Pull"), &json!("sea"), &json!(["a", "b"]))
    );
    assert_eq!(spec["id"], uid(&member.get("Namespace", "", "kube-system")));
    assert!(
        hub.list("Secret", "karmada-cluster")
            .iter()
            .all(|object| !text(&object["metadata"]["name"]).starts_with("ship"))
    );

    // A simulated node runs no image, so the Pod's command line runs here, with the Pod's account.
    member.kubectl("label namespace/karmada-system pod-security.kubernetes.io/enforce=restricted");
    member.kubectl("-n karmada-system rollout restart deploy/flotilla-agent");
    member.kubectl("-n karmada-system rollout status deploy/flotilla-agent");
    let pod = member.list("Pod", "karmada-system").remove(0);
    let command: Vec<_> =
        pod["spec"]["containers"][0]["command"].as_array().unwrap().iter().map(text).collect();
    assert_eq!(command[..2], ["flotilla", "agent"]);
    let token = member.kubectl(&format!(
        "-n karmada-system create token {}",
        text(&pod["spec"]["serviceAccountName"])
    ));
    let mut account = member.route.anonymous();
    account.config.auth_info.token = Some(token.trim().into());
    let file = member
        .sandbox
        .plane
        .dir
        .write("pod", &flotilla_link::kubeconfig::render("pod", &account).to_string())
        .unwrap();
    let _agent = hub.start_agent(
        member,
        "ship",
        &format!("{} --kubeconfig={}", command[2..].join(" "), file.display()),
    );
    let parcel = paths::place(member);
    paths::exec(member);

    let unregister = |arguments: &str| {
        hub.flotilla(&format!("unregister ship --wait=2m {arguments}"), Some(&member.kubeconfig))
    };
    assert_contains(&unregister("--dry-run").ok(), "nothing was written");
    assert_contains(&unregister("").ok(), "ship has left");
    assert!(member.get("ConfigMap", "default", &parcel).is_null());
    member.until_gone("Namespace", "", "karmada-system");
    let mentions = |cluster: &Cluster, kind, word: &str| {
        cluster
            .list(kind, "")
            .iter()
            .any(|object: &Value| text(&object["metadata"]["name"]).contains(word))
    };
    assert!(
        !mentions(member, "ClusterRole", "flotilla")
            && !mentions(member, "ClusterRoleBinding", "flotilla")
    );
    let kinds = ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"];
    until(|| kinds.iter().all(|kind| !mentions(hub, kind, ":ship:")));
    hub.until_gone("Lease", "karmada-cluster", "ship");
    unregister("").refused_in_one_line("no cluster is named ship");
    let mut agent = flotilla("agent --kubeconfig");
    agent.arg(&member.kubeconfig);
    run(agent, "").refused("is not registered");
}

#[test]
fn a_cluster_can_leave_with_its_resources_or_with_its_agent_dead() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let kept = paths::place(&ship.member);
    hub.flotilla("unregister ship --keep-resources --wait=2m", None).ok();
    assert!(!is_managed(&ship.member.until_present("ConfigMap", "default", &kept)));
    ship.agent.take().unwrap().until_it_says("the hub refuses this agent");

    let _proxy = ship.launch(PLAIN, "");
    let stranded = paths::place(&ship.member);
    hub.apply(
        "karmada-es-ship",
        &[work(
            "by-hand",
            &[merged(
                config_map("by-hand", json!({})),
                json!({"metadata": {"namespace": "default"}}),
            )],
        )],
    );
    ship.member.until_present("ConfigMap", "default", "by-hand");
    ship.agent = None;
    assert_contains(
        &hub.flotilla("unregister ship --wait=2m", None).ok(),
        "is not Ready, so whatever is still in it stays there",
    );
    assert!([&stranded, "by-hand"].iter().all(|name| is_managed(&ship.member.get(
        "ConfigMap",
        "default",
        name
    ))));
}

#[test]
fn deleting_a_cluster_in_the_foreground_still_withdraws() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let parcel = paths::place(&ship.member);
    // A refusal keeps the withdrawal going until the garbage collector has been at the agent's rights.
    let hold = refusal(&parcel, "DELETE", "configmaps");
    ship.member.apply("", &hold);
    until(|| {
        !ship
            .member
            .try_kubectl(&format!("delete configmap/{parcel} --dry-run=server"))
            .status
            .success()
    });
    hub.kubectl("delete cluster/ship --cascade=foreground --wait=false");
    for (kind, namespace) in [("ClusterRoleBinding", ""), ("RoleBinding", "karmada-es-ship")] {
        hub.until(kind, namespace, "system:karmada:ship:agent", |object| {
            object["metadata"]["deletionTimestamp"].is_string()
        });
    }
    ship.member.pipe("delete", &hold).ok();
    hub.until_gone("Cluster", "", "ship");
    assert!(ship.member.get("ConfigMap", "default", &parcel).is_null());
    hub.until_gone("ClusterRoleBinding", "", "system:karmada:ship:agent");
    hub.until_gone("Lease", "karmada-cluster", "ship");
}
