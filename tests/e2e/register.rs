//! Tokens, `register` and `unregister`.

use std::ffi::OsString;

use serde_json::json;

use crate::{
    harness::{manifests::*, *},
    paths,
};

fn words(command: &tokio::process::Command) -> Vec<OsString> {
    command.as_std().get_args().map(Into::into).collect()
}

/// Runs a `register` command again, with the word after `flag` replaced.
fn rerun(words: &[OsString], flag: &str, value: &str) -> Outcome {
    let mut words = words.to_vec();
    if let Some(index) = words.iter().position(|word| word == flag) {
        words[index + 1] = value.into();
    }
    let mut command = flotilla("");
    command.args(words);
    run(command, "")
}

#[test]
fn a_bad_token_hash_or_name_changes_nothing() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member) = (&fleet.hub, &fleet.member2);
    let expired = words(&hub.invite(member, "boat --ttl=1s"));
    let good = words(&hub.invite(member, "boat"));
    let revoked = words(&hub.invite(member, "boat --description=revoked"));
    let listed = hub.run_cli("token list").ok();
    let row = listed.lines().find(|line| line.ends_with("revoked")).unwrap();
    let id = row.split_whitespace().next().unwrap();
    let mut tokens = good.iter().filter(|word| word.len() == 23);
    assert!(!tokens.any(|token| listed.contains(&token.to_str().unwrap()[7..])), "{listed}");
    hub.run_cli(&format!("token delete {id}")).ok();
    hub.run_cli("token create member1").refused_in_one_line("is in Push mode");

    let wrong_hash = format!("sha256:{}", "0".repeat(64));
    rerun(&good, "--discovery-token-ca-cert-hash", &wrong_hash)
        .refused_in_one_line("the token was not sent");
    rerun(&good, "--token", "abcdef.0123456789abcdef")
        .refused_in_one_line("does not accept the token");
    let malformed = rerun(&good, "--token", "hunter2").refused_in_one_line("looks like");
    assert!(!malformed.contains("hunter2"));
    rerun(&good, "--cluster-name", "other")
        .refused_in_one_line("the token is for the cluster boat");
    rerun(&good, "--kubeconfig", fleet.member1.kubeconfig.to_str().unwrap())
        .refused_in_one_line("already joined as member1");
    rerun(&good, "--kubeconfig", hub.kubeconfig.to_str().unwrap())
        .refused_in_one_line("the hub itself");
    let with = |flag: &str| rerun(&[&good[..], &[flag.into()]].concat(), "none", "");
    with("--cluster-region=not a label").refused_in_one_line("spec.region");
    with("--namespace=Not_A_Name").refused_in_one_line("create the Namespace");
    with("--dry-run").says("nothing was written");
    for stale in [expired, revoked] {
        rerun(&stale, "none", "").refused_in_one_line("expired");
    }
    assert_eq!(hub.count("Cluster", ""), 1);
    for member in fleet.members() {
        assert!(!member.has("Secret", "karmada-system", "flotilla-agent"));
    }
    assert!(!member.has("Namespace", "", "karmada-system"));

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
    hub.flotilla("unregister boat --wait=2m", None).says("--agent-only");
    let remove =
        flotilla_with("unregister boat --agent-only --cluster-kubeconfig", &member.kubeconfig);
    run(remove, "").ok();
    assert!(!member.has("Secret", "karmada-system", "flotilla-agent"));
}

#[test]
fn the_installed_agent_works_with_its_own_account_and_unregister_undoes_it_all() {
    let (ship, hub) = (ship(), &connectivity_hub().hub);
    let member = &ship.member;
    let mut register = hub.invite(member, "ship");
    register.arg("--agent-image=example/flotilla:1");
    register.args(["--cluster-region=sea", "--cluster-zones=a,b"]);
    run(register, "").says("the Deployment karmada-system/flotilla-agent");
    run(hub.invite(member, "ship"), "").says("with the image example/flotilla:1");
    let spec = hub.get("Cluster", "", "ship")["spec"].take();
    assert_eq!(spec["syncMode"], "Pull");
    assert_eq!(spec["region"], "sea");
    assert_eq!(spec["zones"], json!(["a", "b"]));
    assert_eq!(spec["id"], uid(&member.get("Namespace", "", "kube-system")));
    let secrets = hub.list("Secret", "karmada-cluster");
    assert!(!secrets.iter().any(|secret| name_of(secret).starts_with("ship")));

    // A simulated node runs no image, so the Pod's command line runs here, with the Pod's account.
    member.kubectl("label namespace/karmada-system pod-security.kubernetes.io/enforce=restricted");
    member.kubectl("-n karmada-system rollout restart deploy/flotilla-agent");
    member.kubectl("-n karmada-system rollout status deploy/flotilla-agent");
    let pod = member.list("Pod", "karmada-system").remove(0);
    let command: Vec<_> =
        pod["spec"]["containers"][0]["command"].as_array().unwrap().iter().map(text).collect();
    assert_eq!(command[..2], ["flotilla", "agent"]);
    let name = text(&pod["spec"]["serviceAccountName"]);
    let token = member.kubectl(&format!("-n karmada-system create token {name}"));
    let mut account = member.route.anonymous();
    account.config.auth_info.token = Some(token.trim().into());
    let kubeconfig = flotilla_link::kubeconfig::render("pod", &account).to_string();
    let file = member.sandbox.plane.dir.write("pod", &kubeconfig).unwrap();
    let arguments = format!("{} --kubeconfig={}", command[2..].join(" "), file.display());
    let _agent = hub.start_agent(member, "ship", &arguments);
    let parcel = paths::place(member);
    paths::exec(member);

    let unregister = |arguments: &str| {
        hub.flotilla(&format!("unregister ship --wait=2m {arguments}"), Some(&member.kubeconfig))
    };
    unregister("--dry-run").says("nothing was written");
    unregister("").says("ship has left");
    assert!(!member.has("ConfigMap", "default", &parcel));
    member.until_gone("Namespace", "", "karmada-system");
    let mentions = |cluster: &Cluster, kind, word: &str| {
        cluster.list(kind, "").iter().any(|object| name_of(object).contains(word))
    };
    assert!(!mentions(member, "ClusterRole", "flotilla"));
    assert!(!mentions(member, "ClusterRoleBinding", "flotilla"));
    let kinds = ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"];
    until(|| kinds.iter().all(|kind| !mentions(hub, kind, ":ship:")));
    hub.until_gone("Lease", "karmada-cluster", "ship");
    unregister("").refused_in_one_line("no cluster is named ship");
    run(flotilla_with("agent --kubeconfig", &member.kubeconfig), "").refused("is not registered");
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
    let map = in_namespace(empty_map("by-hand"), "default");
    hub.apply("karmada-es-ship", &[work("by-hand", &[map])]);
    ship.member.until_present("ConfigMap", "default", "by-hand");
    ship.agent = None;
    hub.flotilla("unregister ship --wait=2m", None)
        .says("is not Ready, so whatever is still in it stays there");
    for name in [&stranded, "by-hand"] {
        assert!(is_managed(&ship.member.get("ConfigMap", "default", name)));
    }
}

#[test]
fn deleting_a_cluster_in_the_foreground_still_withdraws() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let parcel = paths::place(&ship.member);
    // A refusal keeps the withdrawal going until the garbage collector has been at the agent's rights.
    let hold = refusal(&parcel, "DELETE", "configmaps");
    ship.member.apply("", &hold);
    let delete = format!("delete configmap/{parcel} --dry-run=server");
    until(|| !ship.member.try_kubectl(&delete).status.success());
    hub.kubectl("delete cluster/ship --cascade=foreground --wait=false");
    for (kind, namespace) in [("ClusterRoleBinding", ""), ("RoleBinding", "karmada-es-ship")] {
        hub.object(kind, namespace, "system:karmada:ship:agent").until_deleting();
    }
    ship.member.pipe("delete", &hold).ok();
    hub.until_gone("Cluster", "", "ship");
    assert!(!ship.member.has("ConfigMap", "default", &parcel));
    hub.until_gone("ClusterRoleBinding", "", "system:karmada:ship:agent");
    hub.until_gone("Lease", "karmada-cluster", "ship");
}
