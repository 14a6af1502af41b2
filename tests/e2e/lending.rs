//! A member whose owner lends only some namespaces.

use serde_json::json;

use crate::harness::{manifests::*, *};

/// `account` is the user that the hub or the agent has in the member.
fn only_the_lent_namespace_is_used(hub: &Hub, member: &Member, account: &str) {
    let here = || on(&[&member.name]);
    ["lent", "private"].iter().for_each(|name| hub.create_namespace(name));
    hub.deliver("lent", config_map("note", json!({"v": "1"})), here());
    member.patch("-n lent configmap/note", json!({"data": {"v": "by hand"}}));
    member.object("ConfigMap", "lent", "note").until_field("/data/v", "1");
    hub.propagate("private", empty_map("note"), here());
    hub.binding("private", "note-configmap")
        .until_message("Scheduled", "1 lending only other namespaces");
    assert!(!member.has("Namespace", "", "private"));
    for (namespace, verb, kind) in [
        ("default", "get", "Secret"),
        ("default", "create", "Pod"),
        ("", "create", "ClusterRoleBinding"),
    ] {
        assert!(!member.may(namespace, account, verb, kind), "{verb} {kind}");
    }
}

fn nothing_is_left(member: &Member) {
    assert!(member.has("Namespace", "", "lent") && !member.has("ConfigMap", "lent", "note"));
    for kind in ["ClusterRole", "ClusterRoleBinding", "RoleBinding"] {
        assert!(
            !member.list(kind, "").iter().any(|own| name_of(own).starts_with("flotilla:lent")),
            "{kind}"
        );
    }
}

#[test]
fn a_joined_member_lends_some_namespaces_and_joining_again_widens_nothing() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member) = (&fleet.hub, &fleet.member2);
    let narrowing =
        hub.flotilla("join member1 --namespaces=lent", Some(fleet.member1.joining_kubeconfig()));
    narrowing.refused_in_one_line("already administers all of this member");
    hub.join(member, "--namespaces=lent,spare");
    hub.join(member, "--namespaces=lent");
    assert_contains(&hub.join(member, ""), "only these namespaces of member2: lent\n");
    let elsewhere =
        hub.flotilla("join member2 --cluster-namespace=other", Some(member.joining_kubeconfig()));
    elsewhere.refused_in_one_line("give --namespaces");
    assert_contains(&member.get("Namespace", "", "lent").to_string(), "baseline");
    let account = "system:serviceaccount:karmada-cluster:karmada-member2";
    only_the_lent_namespace_is_used(hub, member, account);
    let token = || hub.secret("karmada-cluster", "member2", "token");
    let (old, due) = (token(), json!({"tokenRenewTime": "2001-01-01T00:00:00Z"}));
    hub.patch("-n karmada-cluster secret/member2", json!({"stringData": due}));
    until(|| token() != old);
    assert!(!member.may("spare", account, "create", "Pod"));
    assert!(member.may("karmada-cluster", account, "list", "Node"));
    hub.unjoin(member, "");
    nothing_is_left(member);
}

#[test]
fn an_agent_lends_some_namespaces_and_runs_with_no_other_rights() {
    let fleet = exclusive_federation(&[]);
    let (hub, member) = (&fleet.hub, &fleet.member2);
    let mut register = hub.invite(member, "member2");
    register.args(["--namespaces=lent", "--agent-image=example/flotilla:1"]);
    run(register, "").ok();
    let token = member.kubectl("-n karmada-system create token flotilla-agent");
    let kubeconfig =
        flotilla_link::kubeconfig::render("pod", &member.route.with_token(token.trim()));
    let file = member.sandbox.plane.dir.write("pod", &kubeconfig.to_string()).unwrap();
    let _agent = member.agent(&format!("--kubeconfig={}", file.display()));
    hub.cluster("member2").until_condition("Ready", "True");
    only_the_lent_namespace_is_used(
        hub,
        member,
        "system:serviceaccount:karmada-system:flotilla-agent",
    );
    hub.flotilla("unregister member2 --wait=2m", Some(&member.kubeconfig)).ok();
    nothing_is_left(member);
}
