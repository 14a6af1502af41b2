use flotilla_harness::{manifests::*, *};
use flotilla_hub::controllers::{endpoints, service_import};
use serde_json::{Value, json};

use crate::environment::{Environment, condition, run};

const ADDRESS: &str = "/spec/workload/manifests/0/endpoints/0/addresses/0";

fn set_ready(hub: &Environment, cluster: &str, status: &str, since: &str) {
    let ready = merged(condition("Ready", status), json!({"lastTransitionTime": since}));
    hub.set_status("Cluster", "", cluster, json!({"conditions": [ready], "apiEnablements": null}));
}

#[test]
fn a_hub_that_restarts_or_is_cut_off_removes_no_endpoint() {
    let mut hub = run(&[endpoints::register]);
    let ns = hub.namespace("outage");
    for name in ["giver", "taker"] {
        hub.add_cluster(name);
        set_ready(&hub, name, "True", "2026-01-01T00:00:00Z");
    }
    hub.create(ns, &[service("web"), shared_service("web", &["giver"], &["taker"])]);
    let report = |hub: &Environment, address: &str| {
        let slice = json!({"name": "web-x", "addressType": "IPv4", "endpoints": [{"addresses": [address]}]});
        hub.until_present("Work", "karmada-es-giver", "web.outage.endpoints");
        hub.set_status(
            "Work",
            "karmada-es-giver",
            "web.outage.endpoints",
            json!({"endpointSlices": [slice]}),
        );
    };
    let delivered = |hub: &Environment, address: Value| {
        hub.object("Work", "karmada-es-taker", "web.outage.giver.slices")
            .until_field(ADDRESS, address)
    };
    report(&hub, "10.1.0.1");
    let first = delivered(&hub, "10.1.0.1".into());

    // The consumer is the first to return. Only the two reports may have changed its Work by then.
    set_ready(&hub, "taker", "False", "2026-01-02T00:00:00Z");
    set_ready(&hub, "giver", "False", "2026-01-02T00:00:00Z");
    hub.restart(&[endpoints::register]);
    report(&hub, "10.1.0.2");
    delivered(&hub, "10.1.0.2".into());
    set_ready(&hub, "taker", "True", "2999-01-01T00:00:00Z");
    hub.object("MultiClusterService", ns, "web").until_message("ServiceApplied", "waits for taker");
    report(&hub, "10.1.0.3");
    let last = delivered(&hub, "10.1.0.3".into());
    assert_eq!((uid(&last), &last["metadata"]["generation"]), (uid(&first), &json!(3)));

    set_ready(&hub, "taker", "True", "2026-01-03T00:00:00Z");
    delivered(&hub, Value::Null);
    hub.restart(&[]);
    hub.kubectl("-n outage delete mcs/web");
    hub.restart(&[endpoints::register]);
    hub.object("Work", "karmada-es-taker", "web.outage.giver.slices").until_deleting();
}

#[test]
fn a_derived_service_follows_its_import_and_never_replaces_anothers() {
    let hub = run(&[service_import::register]);
    let ns = hub.namespace("imports");
    let import = |name| {
        let spec = json!({"type": "ClusterSetIP", "ips": ["10.9.9.9"], "sessionAffinity": "ClientIP", "ports": [{"port": 53, "protocol": "UDP"}]});
        object("multicluster.x-k8s.io/v1alpha1", "ServiceImport", name, json!({"spec": spec}))
    };
    let own = hub.create(ns, &[service("derived-taken")]).remove(0);
    hub.create(ns, &[import("dns"), import("taken")]);
    let derived = hub.object("Service", ns, "derived-dns");
    let spec = &derived.until_present()["spec"];
    assert_eq!(
        [&spec["sessionAffinity"], &spec["ports"][0]["protocol"], &spec["selector"]],
        [&json!("ClientIP"), &json!("UDP"), &Value::Null]
    );
    hub.patch("-n imports serviceimport/dns", json!({"spec": {"type": "Headless"}}));
    derived.until_field("/spec/clusterIP", "None");
    hub.until_warning(ns, "taken", "SyncDerivedServiceFailed", "derived-taken exists");

    hub.kubectl("-n imports delete serviceimports --all");
    derived.until_gone();
    assert_eq!(
        hub.get("Service", ns, "derived-taken")["metadata"]["resourceVersion"],
        own["metadata"]["resourceVersion"]
    );
}

#[test]
fn malformed_services_ingresses_registries_and_webhooks_are_refused() {
    let hub = run(&[]);
    let shared = |spec| with_spec(shared_service("web", &[], &[]), spec);
    let ingress = |spec| {
        object(
            "networking.karmada.io/v1alpha1",
            "MultiClusterIngress",
            "web",
            json!({"spec": spec}),
        )
    };
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let routed = |host, path, backend: &Value| {
        ingress(
            json!({"rules": [{"host": host, "http": {"paths": [{"path": path, "pathType": "Prefix", "backend": backend}]}}]}),
        )
    };
    let hooked = |fields| {
        let rule = json!({"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "kinds": ["None"]});
        let hook = json!({"name": "a.b.c", "clientConfig": {"url": "https://a.invalid/"}, "rules": [rule], "interpreterContextVersions": ["v1alpha1"]});
        object(
            "config.karmada.io/v1alpha1",
            "ResourceInterpreterWebhookConfiguration",
            "w",
            json!({"webhooks": [merged(hook, fields)]}),
        )
    };
    let exporting = |address| {
        with_spec(
            registry("a", "v1", "Pod"),
            json!({"backendStore": {"openSearch": {"addresses": [address]}}}),
        )
    };
    for (object, expected) in [
        (shared(json!({"ports": [{"name": "a", "port": 1}, {"port": 2}]})), None),
        (shared(json!({"types": ["CrossCluster", "LoadBalancer"]})), Some("spec.types")),
        (
            shared(json!({"ports": [{"name": "a", "port": 1}, {"name": "a", "port": 2}]})),
            Some("only once"),
        ),
        (shared(json!({"ports": [{"port": 65536}]})), Some("65535")),
        (shared_service("1web", &[], &[]), Some("that of a Service")),
        (shared_service("web", &["No Name"], &[]), Some("providerClusters")),
        (routed("*.example.com", "/", &backend), None),
        (ingress(json!({})), Some("rules or a defaultBackend")),
        (routed("10.0.0.1", "/", &backend), Some("not an address")),
        (routed("example.com", "api", &backend), Some("path")),
        (routed("example.com", "/", &json!({})), Some("either service or resource")),
        (hooked(json!({})), None),
        (hooked(json!({"name": "short"})), Some("name")),
        (hooked(json!({"clientConfig": {"url": "http://a.invalid/"}})), Some("https URL")),
        (
            hooked(json!({"clientConfig": {"service": {"name": "a", "namespace": "b"}}})),
            Some("either url or service"),
        ),
        (hooked(json!({"interpreterContextVersions": ["v2"]})), Some("v1alpha1")),
        (hooked(json!({"timeoutSeconds": 31})), Some("30")),
        (exporting("http://a.invalid:9200"), None),
        (exporting("a.invalid:9200"), Some("http or https URL")),
        (registry("a", "apps/v1/x", "Pod"), Some("apiVersion")),
    ] {
        let outcome = hub.pipe("create --dry-run=server", &[object]);
        match expected {
            Some(why) => drop(outcome.refused(why)),
            None => drop(outcome.ok()),
        }
    }
}
