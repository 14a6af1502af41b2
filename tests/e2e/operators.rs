//! Services that an operator in the member provisions. Each CRD has only that operator's shape, and
//! each test writes what the operator would.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const EXTERNAL_NAME: &str = "crossplane.io/external-name";

fn custom(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    object(&format!("{group}/v1"), kind, name, json!({"spec": spec}))
}

/// A status that says Ready and, where one is given, Synced.
fn ready(synced: Option<&str>) -> Value {
    let condition = |type_, status| json!({"type": type_, "status": status, "reason": "Tested"});
    let mut conditions = vec![condition("Ready", "True")];
    conditions.extend(synced.map(|status| condition("Synced", status)));
    json!({"conditions": conditions})
}

/// Waits for an object, and asserts that its input was there first.
#[track_caller]
fn arrives_after(object: &ObjectHandle, input: &ObjectHandle) {
    let copy = object.until_present();
    assert!(revision(&input.get()) < revision(&copy), "{}", input.target());
}

#[test]
fn a_crossplane_database_gets_its_secret_from_another_namespace_and_keeps_its_external_name() {
    const GROUP: &str = "rds.aws.upbound.io";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("crossplane"));
    let crds =
        [crd(GROUP, "Instance", "Cluster"), crd("aws.upbound.io", "ProviderConfig", "Cluster")];
    fleet.define(&crds, &["edge"]);
    let key = |name| json!({"namespace": ns, "name": name, "key": "password"});
    let database = |storage| {
        let wanted = json!({"allocatedStorage": storage, "passwordSecretRef": key("master"), "tags": [{"name": "team"}]});
        let spec = json!({"forProvider": wanted, "providerConfigRef": {"name": "aws"}});
        annotated(custom(GROUP, "Instance", "orders", spec), json!({EXTERNAL_NAME: "orders"}))
    };
    let credentials = json!({"credentials": {"secretRef": key("account")}});
    let provider = custom("aws.upbound.io", "ProviderConfig", "aws", credentials);
    let policy = cluster_policy(ns, &[&database(20)], with_dependencies_on(&["edge"]));
    hub.apply(ns, &[secret("master", "x"), secret("account", "y"), provider, database(20), policy]);
    let instance = edge.object("Instance", "", "orders");
    let provider = edge.object("ProviderConfig", "", "aws");
    arrives_after(&instance, &edge.object("Secret", ns, "master"));
    arrives_after(&instance, &provider);
    arrives_after(&provider, &edge.object("Secret", ns, "account"));
    hub.until_health("", "orders-instance", "Unhealthy");

    let filled = json!({"engineVersion": "16.3", "tags": [{"name": "team", "id": "t-1"}]});
    edge.patch(&format!("instances.{GROUP}/orders"), json!({"metadata": {"annotations": {EXTERNAL_NAME: "db-4711"}}, "spec": {"forProvider": filled}}));
    edge.set_status("Instance", "", "orders", ready(Some("True")));
    hub.object("Instance", "", "orders").until_condition("Ready", "True");
    hub.apply(ns, &[database(40)]);
    let copy = instance.until_field("/spec/forProvider/allocatedStorage", 40);
    assert_eq!(copy["metadata"]["annotations"][EXTERNAL_NAME], "db-4711");
    let wanted = database(40)["spec"]["forProvider"].take();
    assert_eq!(copy["spec"]["forProvider"], merged(wanted, filled));
    edge.set_status("Instance", "", "orders", ready(Some("False")));
    hub.until_health("", "orders-instance", "Unhealthy");

    edge.kubectl(&format!("delete instances.{GROUP}/orders --wait=false"));
    let again = instance.until(|again| uid(again) != uid(&copy));
    assert_eq!(again["metadata"]["annotations"][EXTERNAL_NAME], "db-4711");
}

#[test]
fn the_example_team_orders_a_database_on_one_cluster_and_can_order_nothing_else() {
    const KIND: &str = "PostgreSQLInstance";
    const TARGET: &str = "postgresqlinstance/orders-db";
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
    until(|| hub.api(KIND).is_some());
    apply(TEAM, "order.yaml");
    let database = member.object(KIND, "orders", "orders-db");
    arrives_after(&database, &member.object("Secret", "orders", "orders-db-password"));
    hub.until_placed("orders", "orders-db-postgresqlinstance", "member1");
    hub.pipe(&format!("create {TEAM}"), &[deployment("miner", 1)]).refused("forbidden");
    hub.pipe(&format!("create {TEAM}"), &[policy("own", &[&secret("x", "")], json!({}))])
        .refused("forbidden");

    member.patch(&database.target(), json!({"spec": {"resourceRef": {"name": "orders-db-x7"}}}));
    member.set_status(KIND, "orders", "orders-db", ready(Some("True")));
    hub.kubectl(&format!("wait {TEAM} {TARGET} --for=condition=Ready --timeout=2m"));
    hub.patch(&format!("{TEAM} {TARGET}"), json!({"spec": {"parameters": {"storageGB": 50}}}));
    let copy = database.until_field("/spec/parameters/storageGB", 50);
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
    let store = |instances| custom(GROUP, KIND, "store", gateway(instances));
    hub.propagate_after(ns, &[secret("tls", "x")], store(1), with_dependencies_on(&["edge"]));
    let copy = edge.object(KIND, ns, "store");
    arrives_after(&copy, &edge.object("Secret", ns, "tls"));
    let why = "Secret default/rook-foreign is not sent";
    hub.until_warning(ns, "store", "GetDependenciesFailed", why);
    assert!(!edge.has("Secret", "default", "rook-foreign"));

    edge.set_finalizers("-n rook cephobjectstore/store", &["cephobjectstore.ceph.rook.io"]);
    edge.set_status(KIND, ns, "store", json!({"phase": "Ready", "observedGeneration": 1}));
    hub.until_health(ns, "store-cephobjectstore", "Healthy");
    hub.object(KIND, ns, "store").until_field("/status/phase", "Ready");
    hub.apply(ns, &[store(2)]);
    hub.until_health(ns, "store-cephobjectstore", "Unhealthy");
    assert_eq!(copy.get()["metadata"]["finalizers"], json!(["cephobjectstore.ceph.rook.io"]));
}

#[test]
fn a_pulsar_cluster_gets_its_token_keys_and_reports_without_its_whole_spec() {
    const GROUP: &str = "kaap.oss.datastax.com";
    const KIND: &str = "PulsarCluster";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("kaap"));
    fleet.define(&[crd(GROUP, KIND, "Namespaced")], &["edge"]);
    let spec = |image| json!({"global": {"image": image, "auth": {"enabled": true}}});
    let pulsar = |image| custom(GROUP, KIND, "pulsar", spec(image));
    let keys = [secret("token-private-key", "x"), secret("token-public-key", "y")];
    hub.propagate_after(ns, &keys, pulsar("pulsar:3"), with_dependencies_on(&["edge"]));
    for key in &keys {
        arrives_after(&edge.object(KIND, ns, "pulsar"), &edge.object("Secret", ns, name_of(key)));
    }

    edge.patch("-n kaap pulsarcluster/pulsar", json!({"spec": {"broker": {"replicas": 5}}}));
    edge.set_status(KIND, ns, "pulsar", merged(ready(None), json!({"lastApplied": "{}"})));
    hub.object(KIND, ns, "pulsar").until_condition("Ready", "True");
    assert!(hub.get(KIND, ns, "pulsar")["status"]["lastApplied"].is_null());
    hub.apply(ns, &[pulsar("pulsar:4")]);
    let copy = edge.object(KIND, ns, "pulsar").until_field("/spec/global/image", "pulsar:4");
    assert_eq!(copy["spec"]["broker"]["replicas"], 5);
}

#[test]
fn a_service_binding_follows_its_instance_which_keeps_its_external_id() {
    const GROUP: &str = "servicecatalog.k8s.io";
    const KIND: &str = "ServiceInstance";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("catalog"));
    let approved = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    let approved_crd = |kind| annotated(crd(GROUP, kind, "Namespaced"), approved.clone());
    fleet.define(&[KIND, "ServiceBinding"].map(approved_crd), &["edge"]);
    let from_secret = json!([{"secretKeyRef": {"name": "parameters", "key": "password"}}]);
    let instance = |plan| {
        let spec = json!({"externalID": "", "servicePlanExternalName": plan, "parametersFrom": from_secret});
        custom(GROUP, KIND, "db", spec)
    };
    let binding = custom(GROUP, "ServiceBinding", "db", json!({"instanceRef": {"name": "db"}}));
    let inputs = [secret("parameters", "x"), instance("small")];
    hub.propagate_after(ns, &inputs, binding, with_dependencies_on(&["edge"]));
    arrives_after(&edge.object("ServiceBinding", ns, "db"), &edge.object(KIND, ns, "db"));
    arrives_after(&edge.object(KIND, ns, "db"), &edge.object("Secret", ns, "parameters"));

    edge.patch("-n catalog serviceinstance/db", json!({"spec": {"externalID": "7f3a"}}));
    edge.set_status(KIND, ns, "db", ready(None));
    hub.object(KIND, ns, "db").until_condition("Ready", "True");
    hub.apply(ns, &[instance("large")]);
    let copy = edge.object(KIND, ns, "db").until_field("/spec/servicePlanExternalName", "large");
    assert_eq!(copy["spec"]["externalID"], "7f3a");
    edge.set_status(KIND, ns, "db", json!({"asyncOpInProgress": true}));
    hub.until_health(ns, "db-serviceinstance", "Unhealthy");
}
