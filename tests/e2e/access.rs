//! The hub is administrator of every member, and lends that to no one.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn a_tenant_writes_policies_and_only_reads_bindings() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("tenant"));
    hub.kubectl("-n tenant create rolebinding admin --clusterrole=admin --user=tenant");
    until(|| hub.try_kubectl("-n tenant --as=tenant auth can-i create pp").status.success());
    hub.pipe(
        "apply -n tenant --as=tenant",
        &with_policy(config_map("own", json!({})), on(&["member1"])),
    )
    .ok();
    hub.until_fully_applied(ns, "own-configmap");
    assert_contains(&hub.kubectl("-n tenant --as=tenant get rb"), "own-configmap");

    let move_it = || {
        hub.try_patch(
            "-n tenant --as=tenant rb/own-configmap",
            json!({"spec": {"clusters": [{"name": "edge"}]}}),
        )
    };
    move_it().refused("cannot patch resource");
    hub.try_kubectl("--as=tenant get works -n karmada-es-member1").refused("forbidden");
    hub.kubectl("-n tenant create role everything --verb=* --resource=*.*");
    hub.kubectl("-n tenant create rolebinding everything --role=everything --user=tenant");
    until(|| hub.try_kubectl("-n tenant --as=tenant auth can-i patch rb").status.success());
    move_it().refused("only a user who may update ResourceBindings in every namespace");
}

#[test]
fn a_policy_selects_only_what_its_author_may_update() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("authors"));
    let mut irregular = crd("authors.example", "Cactus", "Namespaced");
    irregular["metadata"]["name"] = "cacti.authors.example".into();
    irregular["spec"]["names"]["plural"] = "cacti".into();
    let grant = |name: &str, kind, user| {
        let subjects = json!([{"kind": "User", "name": user}]);
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": name}, "roleRef": {"kind": kind, "name": name}, "subjects": subjects})
    };
    let role = |name, groups: &[&str], resources: &[&str]| {
        let rule =
            json!({"apiGroups": groups, "resources": resources, "verbs": ["create", "update"]});
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": [rule]})
    };
    let selecting = |kinds: &[(&str, &str)]| {
        let selectors = kinds
            .iter()
            .map(|(version, kind)| json!({"apiVersion": version, "kind": kind, "name": "x"}));
        json!({"resourceSelectors": Vec::from_iter(selectors)})
    };
    let quota = || selecting(&[("v1", "ConfigMap"), ("v1", "ResourceQuota")]);
    hub.apply(
        ns,
        &[
            irregular,
            role("cacti", &["authors.example"], &["cacti"]),
            grant("cacti", "Role", "editor"),
            grant("edit", "ClusterRole", "editor"),
            grant("view", "ClusterRole", "viewer"),
            override_policy("quota", quota()),
        ],
    );
    let create = |user: &str, object| {
        hub.pipe(
            &format!("create --dry-run=server --validate=false -n {ns} --as={user}"),
            &[object],
        )
    };
    let own = selecting(&[
        ("apps/v1", "Deployment"),
        ("networking.k8s.io/v1", "Ingress"),
        ("v1", "Service"),
        ("authors.example/v1", "Cactus"),
    ]);
    let preempting = policy("own", &[], merged(own, json!({"preemption": "Always"})));
    until(|| create("editor", preempting.clone()).status.success());
    create("editor", override_policy("all", json!({}))).ok();
    create("editor", policy("quota", &[], quota())).refused("may update resourcequotas");
    let rbac = selecting(&[("rbac.authorization.k8s.io/v1", "RoleBinding")]);
    create("editor", override_policy("rbac", rbac)).refused("may update rolebindings");
    hub.try_patch(
        "-n authors --as=editor op/quota",
        json!({"spec": selecting(&[("v1", "Secret")])}),
    )
    .refused("may update resourcequotas");
    hub.try_kubectl("-n authors --as=editor delete op/quota").refused("may delete resourcequotas");

    hub.kubectl("-n authors --as=viewer get pp");
    hub.try_kubectl("-n authors --as=viewer get op").refused("forbidden");
}

#[test]
fn a_work_counts_only_in_an_execution_namespace() {
    shared_federation()
        .hub
        .pipe("create -n default", &[work("stray", &[])])
        .refused("a Work belongs in a cluster's execution namespace");
}

#[test]
fn a_namespaced_policy_and_its_bindings_stay_in_their_namespace() {
    let fleet = shared_federation();
    let (hub, inside, outside) =
        (&fleet.hub, fleet.namespace("inside"), fleet.namespace("outside"));
    let reach =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": outside, "name": "secrets"});
    hub.pipe("create -n inside", &[policy("reach", &[], json!({"resourceSelectors": [reach]}))])
        .refused("selects only in its own namespace");
    let binding = json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"name": "reach"}, "spec": {"resource": reach}});
    hub.pipe("create -n inside", &[binding]).refused("refers only to its own namespace");

    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "coveted"}});
    let map = config_map("secrets", json!({}));
    hub.apply(outside, &[map.clone(), role.clone()]);
    hub.apply(inside, &[map.clone(), policy("greedy", &[&map, &role], json!({}))]);
    hub.until_fully_applied(inside, "secrets-configmap");
    assert!(hub.get("ResourceBinding", outside, "secrets-configmap").is_null());
    assert!(hub.get("ClusterResourceBinding", "", "coveted-clusterrole").is_null());
}

#[test]
fn not_even_a_cluster_wide_policy_sends_the_members_credentials() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("decoy"));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "member2"}});
    hub.apply(ns, &[cluster_policy("credentials", &[&secret], on(&["edge"])), secret]);
    hub.until_fully_applied(ns, "member2-secret");
    assert!(hub.list("ResourceBinding", "karmada-cluster").is_empty());
    assert!(fleet.edge.get("Secret", "karmada-cluster", "member2").is_null());
}

#[test]
fn only_a_reader_of_its_secrets_may_repoint_a_cluster() {
    let hub = &shared_federation().hub;
    hub.kubectl("create clusterrole steward --verb=get,create,patch --resource=clusters");
    hub.kubectl(
        "create clusterrolebinding steward --clusterrole=steward --user=steward --user=keeper",
    );
    hub.kubectl("create role own-secret --verb=get --resource=secrets --resource-name=own");
    hub.kubectl("create rolebinding own-secret --role=own-secret --user=steward");
    hub.kubectl("-n karmada-cluster create role keeper --verb=get --resource=secrets");
    hub.kubectl("-n karmada-cluster create rolebinding keeper --role=keeper --user=keeper");
    let edit = |user: &str, spec| {
        hub.try_patch(&format!("cluster/edge --dry-run=server --as={user}"), json!({"spec": spec}))
    };
    let own = json!({"namespace": "default", "name": "own"});
    let changes = [
        ("apiEndpoint", json!("https://elsewhere.test")),
        ("proxyURL", json!("http://elsewhere.test")),
        ("proxyURL", json!(null)),
        ("proxyHeader", json!({"X-Route": "elsewhere"})),
        ("insecureSkipTLSVerification", json!(true)),
        ("secretRef", own.clone()),
        ("impersonatorSecretRef", own.clone()),
    ];
    for (field, value) in changes {
        edit("steward", json!({field: value}))
            .refused(&format!("spec.{field}: only a user who may read the Secrets"));
    }
    edit("steward", json!({"secretRef": own, "impersonatorSecretRef": own}))
        .refused("only a user who may read the Secrets");
    edit("steward", json!({"region": "elsewhere"})).ok();
    edit("keeper", json!({"apiEndpoint": "https://elsewhere.test"})).ok();

    let twin = cluster(
        "twin",
        json!({"apiEndpoint": "https://elsewhere.test", "secretRef": {"namespace": "karmada-cluster", "name": "edge"}}),
    );
    hub.pipe("create --dry-run=server --as=steward", &[twin])
        .refused("only a user who may read the Secrets");
}
