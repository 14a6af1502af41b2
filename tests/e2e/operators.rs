//! Services that an operator in the member provisions. Each CRD has only that operator's shape, and
//! each test writes what the operator would.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const EXTERNAL_NAME: &str = "crossplane.io/external-name";

fn object(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn conditions(pairs: &[(&str, &str)]) -> Value {
    let conditions = pairs
        .iter()
        .map(|(type_, status)| json!({"type": type_, "status": status, "reason": "Tested"}));
    json!({"conditions": Value::from_iter(conditions)})
}

/// Asserts that the member got its inputs before the object, and returns the object.
#[track_caller]
fn arrives_after(
    member: &Member,
    (kind, namespace, name): (&str, &str, &str),
    inputs: &[(&str, &str, &str)],
) -> Value {
    let copy = member.until_present(kind, namespace, name);
    for (kind, namespace, name) in inputs {
        assert!(revision(&member.get(kind, namespace, name)) < revision(&copy), "{kind} {name}");
    }
    copy
}

#[test]
fn a_crossplane_database_gets_its_secret_from_another_namespace_and_keeps_its_external_name() {
    const GROUP: &str = "rds.aws.upbound.io";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("crossplane"));
    fleet.define(
        &[crd(GROUP, "Instance", "Cluster"), crd("aws.upbound.io", "ProviderConfig", "Cluster")],
        &["edge"],
    );
    let key = |name| json!({"namespace": ns, "name": name, "key": "password"});
    let database = |storage| {
        let wanted = json!({"allocatedStorage": storage, "passwordSecretRef": key("master"), "tags": [{"name": "team"}]});
        let database = object(
            GROUP,
            "Instance",
            "orders",
            json!({"forProvider": wanted, "providerConfigRef": {"name": "aws"}}),
        );
        merged(database, json!({"metadata": {"annotations": {EXTERNAL_NAME: "orders"}}}))
    };
    let provider = object(
        "aws.upbound.io",
        "ProviderConfig",
        "aws",
        json!({"credentials": {"secretRef": key("account")}}),
    );
    let policy = cluster_policy(ns, &[&database(20)], with_dependencies_on(&["edge"]));
    hub.apply(ns, &[secret("master", "x"), secret("account", "y"), provider, database(20), policy]);
    arrives_after(
        edge,
        ("Instance", "", "orders"),
        &[("Secret", ns, "master"), ("ProviderConfig", "", "aws")],
    );
    arrives_after(edge, ("ProviderConfig", "", "aws"), &[("Secret", ns, "account")]);
    hub.until_health("", "orders-instance", "Unhealthy");

    let filled = json!({"engineVersion": "16.3", "tags": [{"name": "team", "id": "t-1"}]});
    edge.patch(&format!("instances.{GROUP}/orders"), json!({"metadata": {"annotations": {EXTERNAL_NAME: "db-4711"}}, "spec": {"forProvider": filled}}));
    edge.set_status("Instance", "", "orders", conditions(&[("Ready", "True"), ("Synced", "True")]));
    hub.until_condition("Instance", "", "orders", "Ready", "True");
    hub.apply(ns, &[database(40)]);
    let copy = edge.until("Instance", "", "orders", |instance| {
        instance["spec"]["forProvider"]["allocatedStorage"] == 40
    });
    assert_eq!(copy["metadata"]["annotations"][EXTERNAL_NAME], "db-4711");
    assert_eq!(
        copy["spec"]["forProvider"],
        merged(database(40)["spec"]["forProvider"].take(), filled)
    );
    edge.set_status(
        "Instance",
        "",
        "orders",
        conditions(&[("Ready", "True"), ("Synced", "False")]),
    );
    hub.until_health("", "orders-instance", "Unhealthy");

    edge.kubectl(&format!("delete instances.{GROUP}/orders --wait=false"));
    let again = edge.until("Instance", "", "orders", |again| uid(again) != uid(&copy));
    assert_eq!(again["metadata"]["annotations"][EXTERNAL_NAME], "db-4711");
}

#[test]
fn the_example_team_orders_a_database_on_one_cluster_and_can_order_nothing_else() {
    const TEAM: &str = "--as=ada --as-group=team-orders -n orders";
    let fleet = shared_federation();
    let (hub, member) = (&fleet.hub, &fleet.member1);
    let examples = source("examples/database");
    let apply = |user: &str, file: &str| {
        let mut command = hub.command(&format!("apply {user} -f"));
        command.arg(examples.join(file));
        run(command, "").ok()
    };
    apply("", "platform.yaml");
    until(|| hub.api("PostgreSQLInstance").is_some());
    apply(TEAM, "order.yaml");
    arrives_after(
        member,
        ("PostgreSQLInstance", "orders", "orders-db"),
        &[("Secret", "orders", "orders-db-password")],
    );
    hub.until_placed("orders", "orders-db-postgresqlinstance", "member1");
    hub.pipe(&format!("create {TEAM}"), &[deployment("miner", 1)]).refused("forbidden");
    hub.pipe(&format!("create {TEAM}"), &[policy("own", &[&secret("x", "")], json!({}))])
        .refused("forbidden");

    member.patch(
        "-n orders postgresqlinstance/orders-db",
        json!({"spec": {"resourceRef": {"name": "orders-db-x7"}}}),
    );
    member.set_status(
        "PostgreSQLInstance",
        "orders",
        "orders-db",
        conditions(&[("Ready", "True"), ("Synced", "True")]),
    );
    hub.kubectl(&format!(
        "wait {TEAM} postgresqlinstance/orders-db --for=condition=Ready --timeout=2m"
    ));
    hub.patch(
        &format!("{TEAM} postgresqlinstance/orders-db"),
        json!({"spec": {"parameters": {"storageGB": 50}}}),
    );
    let copy = member.until("PostgreSQLInstance", "orders", "orders-db", |copy| {
        copy["spec"]["parameters"]["storageGB"] == 50
    });
    assert_eq!(copy["spec"]["resourceRef"]["name"], "orders-db-x7");
}

#[test]
fn a_rook_store_gets_its_certificate_and_shows_its_phase_and_a_namespaced_policy_stays_in_its_namespace()
 {
    const GROUP: &str = "ceph.rook.io";
    const KIND: &str = "CephObjectStore";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("rook"));
    fleet.define(&[crd(GROUP, KIND, "Namespaced")], &["edge"]);
    hub.apply("default", &[secret("rook-foreign", "x")]);
    let foreign = json!({"rgw_key": {"name": "rook-foreign", "namespace": "default"}});
    let gateway = |instances| json!({"gateway": {"instances": instances, "sslCertificateRef": "tls", "rgwConfigFromSecret": foreign}});
    let store = |instances| object(GROUP, KIND, "store", gateway(instances));
    hub.apply(
        ns,
        &[&[secret("tls", "x")], &with_policy(store(1), with_dependencies_on(&["edge"]))[..]]
            .concat(),
    );
    arrives_after(edge, (KIND, ns, "store"), &[("Secret", ns, "tls")]);
    assert_contains(
        &hub.until_event(ns, "store", "GetDependenciesFailed"),
        "Secret default/rook-foreign is not sent",
    );
    assert!(edge.get("Secret", "default", "rook-foreign").is_null());

    edge.patch(
        "-n rook cephobjectstore/store",
        json!({"metadata": {"finalizers": ["cephobjectstore.ceph.rook.io"]}}),
    );
    edge.set_status(KIND, ns, "store", json!({"phase": "Ready", "observedGeneration": 1}));
    hub.until_health(ns, "store-cephobjectstore", "Healthy");
    hub.until(KIND, ns, "store", |template| template["status"]["phase"] == "Ready");
    hub.apply(ns, &[store(2)]);
    hub.until_health(ns, "store-cephobjectstore", "Unhealthy");
    assert_eq!(
        edge.get(KIND, ns, "store")["metadata"]["finalizers"],
        json!(["cephobjectstore.ceph.rook.io"])
    );
}

#[test]
fn a_pulsar_cluster_gets_its_token_keys_and_reports_without_its_whole_spec() {
    const GROUP: &str = "kaap.oss.datastax.com";
    const KIND: &str = "PulsarCluster";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("kaap"));
    fleet.define(&[crd(GROUP, KIND, "Namespaced")], &["edge"]);
    let pulsar = |image| {
        object(
            GROUP,
            KIND,
            "pulsar",
            json!({"global": {"image": image, "auth": {"enabled": true}}}),
        )
    };
    let keys = [secret("token-private-key", "x"), secret("token-public-key", "y")];
    hub.apply(
        ns,
        &[keys, with_policy(pulsar("pulsar:3"), with_dependencies_on(&["edge"]))].concat(),
    );
    arrives_after(
        edge,
        (KIND, ns, "pulsar"),
        &[("Secret", ns, "token-private-key"), ("Secret", ns, "token-public-key")],
    );

    edge.patch("-n kaap pulsarcluster/pulsar", json!({"spec": {"broker": {"replicas": 5}}}));
    edge.set_status(
        KIND,
        ns,
        "pulsar",
        merged(conditions(&[("Ready", "True")]), json!({"lastApplied": "{}"})),
    );
    hub.until_condition(KIND, ns, "pulsar", "Ready", "True");
    assert!(hub.get(KIND, ns, "pulsar")["status"]["lastApplied"].is_null());
    hub.apply(ns, &[pulsar("pulsar:4")]);
    let copy = edge.until(KIND, ns, "pulsar", |copy| copy["spec"]["global"]["image"] == "pulsar:4");
    assert_eq!(copy["spec"]["broker"]["replicas"], 5);
}

#[test]
fn a_service_binding_follows_its_instance_which_keeps_its_external_id() {
    const GROUP: &str = "servicecatalog.k8s.io";
    const KIND: &str = "ServiceInstance";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("catalog"));
    let approved = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}});
    fleet.define(
        &[KIND, "ServiceBinding"]
            .map(|kind| merged(crd(GROUP, kind, "Namespaced"), approved.clone())),
        &["edge"],
    );
    let from_secret = json!([{"secretKeyRef": {"name": "parameters", "key": "password"}}]);
    let instance = |plan| {
        object(
            GROUP,
            KIND,
            "db",
            json!({"externalID": "", "servicePlanExternalName": plan, "parametersFrom": from_secret}),
        )
    };
    let binding = object(GROUP, "ServiceBinding", "db", json!({"instanceRef": {"name": "db"}}));
    hub.apply(
        ns,
        &[
            [secret("parameters", "x"), instance("small")],
            with_policy(binding, with_dependencies_on(&["edge"])),
        ]
        .concat(),
    );
    arrives_after(edge, ("ServiceBinding", ns, "db"), &[(KIND, ns, "db")]);
    arrives_after(edge, (KIND, ns, "db"), &[("Secret", ns, "parameters")]);

    edge.patch("-n catalog serviceinstance/db", json!({"spec": {"externalID": "7f3a"}}));
    edge.set_status(KIND, ns, "db", conditions(&[("Ready", "True")]));
    hub.until_condition(KIND, ns, "db", "Ready", "True");
    hub.apply(ns, &[instance("large")]);
    let copy =
        edge.until(KIND, ns, "db", |copy| copy["spec"]["servicePlanExternalName"] == "large");
    assert_eq!(copy["spec"]["externalID"], "7f3a");
    edge.set_status(KIND, ns, "db", json!({"asyncOpInProgress": true}));
    hub.until_health(ns, "db-serviceinstance", "Unhealthy");
}
