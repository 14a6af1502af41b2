//! The hub is administrator of every member, and lends that to no one.

use flotilla_harness::{assert_contains, manifests::*, until, until_success};
use flotilla_hub::controllers::admission_policy;
use serde_json::json;

use crate::environment::{run, run_propagation};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[test]
fn a_tenant_writes_policies_and_only_reads_bindings() {
    let hub = run_propagation();
    let ns = hub.namespace("tenant");
    hub.add_cluster("tenants");
    hub.grant_role(ns, "tenant", "admin");
    until(|| hub.may(ns, "tenant", "create", "PropagationPolicy"));
    hub.pipe("apply -n tenant --as=tenant", &with_policy(empty_map("own"), on(&["tenants"]))).ok();
    hub.until_placed(ns, "own-configmap", "tenants");
    assert_contains(&hub.kubectl("-n tenant --as=tenant get rb"), "own-configmap");

    let elsewhere = json!({"spec": {"clusters": [{"name": "edge"}]}});
    let move_it = || hub.try_patch("-n tenant --as=tenant rb/own-configmap", elsewhere.clone());
    move_it().refused("cannot patch resource");
    hub.try_kubectl("--as=tenant get works -n karmada-es-tenants").refused("forbidden");
    hub.kubectl("-n tenant create role everything --verb=* --resource=*.*");
    hub.kubectl("-n tenant create rolebinding everything --role=everything --user=tenant");
    until(|| hub.may(ns, "tenant", "patch", "ResourceBinding"));
    move_it().refused("only a user who may update ResourceBindings in every namespace");
}

#[test]
fn a_policy_selects_only_what_its_author_may_update() {
    let hub = run(&[admission_policy::register]);
    let ns = hub.namespace("authors");
    let mut irregular = crd("authors.example", "Cactus", "Namespaced");
    irregular["metadata"]["name"] = "cacti.authors.example".into();
    irregular["spec"]["names"]["plural"] = "cacti".into();
    let selecting = |kinds: &[(&str, &str)]| {
        let selector = |&(version, kind)| json!({"apiVersion": version, "kind": kind, "name": "x"});
        json!({"resourceSelectors": Vec::from_iter(kinds.iter().map(selector))})
    };
    let quota = || selecting(&[("v1", "ConfigMap"), ("v1", "ResourceQuota")]);
    hub.create(ns, &[irregular, override_policy("quota", quota())]);
    until(|| hub.api("Cactus").is_some());
    hub.grant(ns, "editor", &["create", "update"], &["Cactus"]);
    hub.grant_role(ns, "viewer", "view");
    hub.grant_role(ns, "editor", "edit");
    let create = |object| {
        hub.pipe("create --dry-run=server --validate=false -n authors --as=editor", &[object])
    };
    let own = selecting(&[
        ("apps/v1", "Deployment"),
        ("networking.k8s.io/v1", "Ingress"),
        ("v1", "Service"),
        ("authors.example/v1", "Cactus"),
    ]);
    let preempting = policy("own", &[], merged(own, json!({"preemption": "Always"})));
    until_success(|| create(preempting.clone()));
    create(override_policy("all", json!({}))).ok();
    create(policy("quota", &[], quota())).refused("may update resourcequotas");
    let rbac = selecting(&[("rbac.authorization.k8s.io/v1", "RoleBinding")]);
    create(override_policy("rbac", rbac)).refused("may update rolebindings");
    let secrets = json!({"spec": selecting(&[("v1", "Secret")])});
    hub.try_patch("-n authors --as=editor op/quota", secrets).refused("may update resourcequotas");
    hub.try_kubectl("-n authors --as=editor delete op/quota").refused("may delete resourcequotas");

    hub.kubectl("-n authors --as=viewer get pp");
    hub.try_kubectl("-n authors --as=viewer get op").refused("forbidden");
}

#[test]
fn a_work_counts_only_in_an_execution_namespace() {
    run(&[])
        .pipe("create -n default", &[work("stray", &[])])
        .refused("a Work belongs in a cluster's execution namespace");
}

#[test]
fn a_namespaced_policy_and_its_bindings_stay_in_their_namespace() {
    let hub = run_propagation();
    let (inside, outside) = (hub.namespace("inside"), hub.namespace("outside"));
    let reach =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": outside, "name": "secrets"});
    hub.pipe("create -n inside", &[policy("reach", &[], json!({"resourceSelectors": [reach]}))])
        .refused("selects only in its own namespace");
    let binding = json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"name": "reach"}, "spec": {"resource": reach}});
    hub.pipe("create -n inside", &[binding]).refused("refers only to its own namespace");

    let role = object(RBAC, "ClusterRole", "coveted", json!({}));
    let map = empty_map("secrets");
    hub.apply(outside, &[map.clone(), role.clone()]);
    hub.apply(inside, &[map.clone(), policy("greedy", &[&map, &role], json!({}))]);
    hub.until_present("ResourceBinding", inside, "secrets-configmap");
    // Once later objects of those kinds have bindings, the hub has dealt with these two.
    let later = [empty_map("later"), object(RBAC, "ClusterRole", "later", json!({}))];
    hub.apply(outside, &[cluster_policy("later", &later.each_ref(), json!({}))]);
    hub.apply(outside, &later);
    hub.until_present("ResourceBinding", outside, "later-configmap");
    hub.until_present("ClusterResourceBinding", "", "later-clusterrole");
    assert!(!hub.has("ResourceBinding", outside, "secrets-configmap"));
    assert!(!hub.has("ClusterResourceBinding", "", "coveted-clusterrole"));
}

#[test]
fn only_a_reader_of_its_secrets_may_repoint_a_cluster() {
    let hub = run(&[]);
    let secret = |name| json!({"namespace": "karmada-cluster", "name": name});
    let connection = json!({
        "apiEndpoint": "https://edge.test",
        "proxyURL": "http://proxy.test",
        "secretRef": secret("edge"),
        "impersonatorSecretRef": secret("edge-impersonator"),
    });
    hub.create("", &[cluster("edge", connection)]);
    hub.kubectl("create role own-secret --verb=get --resource=secrets --resource-name=own");
    hub.kubectl("create rolebinding own-secret --role=own-secret --user=steward");
    for user in ["steward", "keeper"] {
        hub.grant("", user, &["get", "create", "patch"], &["Cluster"]);
    }
    hub.grant("karmada-cluster", "keeper", &["get"], &["Secret"]);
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

    let twin = json!({"apiEndpoint": "https://elsewhere.test", "secretRef": secret("edge")});
    hub.pipe("create --dry-run=server --as=steward", &[cluster("twin", twin)])
        .refused("only a user who may read the Secrets");
}
