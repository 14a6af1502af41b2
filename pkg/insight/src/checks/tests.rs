use flotilla_control::Resource;
use serde_json::{from_value, json};

use super::*;

fn template(kind: &str, name: &str) -> Template {
    let metadata = json!({"namespace": "shop", "name": name, "labels": {"app": name}});
    let spec = json!({"template": {"spec": {"containers": [{"name": "nginx"}]}}});
    Template::decode(
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
    )
    .unwrap()
}

fn policy(kind: &str, namespace: &str, mut spec: Value) -> AnyPolicy {
    if spec["resourceSelectors"].is_null() {
        spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    }
    let metadata = json!({"namespace": namespace, "name": "p"});
    AnyPolicy::decode(&json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})).unwrap()
}

fn warnings_of(kind: &str, spec: Value) -> String {
    let cluster = |name| {
        from_value(json!({"metadata": {"name": name, "labels": {"tier": "edge"}}, "spec": {"syncMode": "Push", "region": "eu"}})).map(Arc::new).unwrap()
    };
    let (api_version, plural) = ("apps/v1".to_owned(), "deployments".into());
    let catalog = Catalog::from_iter([Resource {
        api_version: api_version.clone(),
        kind: "Deployment".into(),
        plural,
        is_namespaced: true,
    }]);
    let pod = json!({"type": "object", "properties": {"nodeSelector": {"type": "object", "additionalProperties": {"type": "string"}}}});
    let fields = json!({"replicas": {"type": "integer"}, "pod": {"allOf": [{"$ref": "#/components/schemas/Pod"}]}, "free": {"type": "object"}});
    let root = json!({"x-kubernetes-group-version-kind": [{"kind": "Deployment"}], "properties": {"spec": {"properties": fields}}});
    let document =
        from_value(json!({"components": {"schemas": {"Deployment": root, "Pod": pod}}})).unwrap();
    let templates = ["web", "cfg-7mcfcbhfb6"].map(|name| Arc::new(template("Deployment", name)));
    let facts = Facts {
        tenant: None,
        catalog: &catalog,
        clusters: vec![cluster("member2"), cluster("ship")],
        templates: [(("apps".into(), "Deployment".into()), templates.into())].into(),
        schemas: [(api_version, Arc::new(document))].into(),
    };
    // This catalog's kinds support no verb, which has a warning of its own.
    let mut all = warnings(&policy(kind, "shop", spec).rules(), &facts);
    all.retain(|warning| !warning.ends_with("stays in the hub"));
    all.join("\n")
}

#[test]
fn a_propagation_policy_is_warned_of_what_matches_nothing() {
    let among = |affinity| json!({"placement": {"clusterAffinity": affinity}});
    let weights =
        json!({"staticWeightList": [{"targetCluster": {"clusterNames": ["mars"]}, "weight": 1}]});
    let selecting = |mut selector: Value| {
        (selector["apiVersion"], selector["kind"]) = ("apps/v1".into(), "Deployment".into());
        json!({"resourceSelectors": [selector]})
    };
    let not_in = |key, value| json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]});
    for (spec, expected) in [
        (among(json!({"clusterNames": ["ship"], "labelSelector": not_in("repair", "true")})), ""),
        (among(json!({"exclude": ["shp"]})), "no cluster is named shp; did you mean ship?"),
        (
            among(json!({"clusterNames": ["membr2"]})),
            "no cluster is named membr2; did you mean member2?",
        ),
        (
            json!({"placement": {"replicaScheduling": {"weightPreference": weights}}}),
            "no cluster is named mars",
        ),
        (
            json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["mars"]}}}),
            "no cluster is named mars",
        ),
        (
            among(json!({"labelSelector": {"matchLabels": {"region": "eu"}}})),
            "no cluster has the label region; the region is a field, so use a fieldSelector",
        ),
        (
            among(json!({"labelSelector": not_in("teir", "edge")})),
            "no cluster has the label teir; did you mean tier?",
        ),
        (
            among(json!({"fieldSelector": not_in("region", "EU")})),
            "no cluster has the region EU; did you mean eu?",
        ),
        (selecting(json!({"name": "web"})), ""),
        (
            selecting(json!({"name": "wbe"})),
            "no Deployment is named wbe in the namespace shop; did you mean web?",
        ),
        (
            selecting(json!({"name": "w*"})),
            "no Deployment is named w* in the namespace shop; a name is not a pattern, so use a labelSelector",
        ),
        (
            selecting(json!({"name": "cfg"})),
            "no Deployment is named cfg in the namespace shop; cfg-7mcfcbhfb6 has a generated name, so select it by a label",
        ),
        (
            selecting(json!({"labelSelector": {"matchLabels": {"app": "x"}}})),
            "it selects no object in the namespace shop",
        ),
    ] {
        assert_eq!(warnings_of("PropagationPolicy", spec), expected);
    }
}

#[test]
fn a_warning_reveals_no_secrets_name() {
    let secrets = ["token", "key-7mcfcbhfb6"].map(|name| Arc::new(template("Secret", name)));
    let facts = Facts {
        tenant: None,
        catalog: &Catalog::default(),
        clusters: Vec::new(),
        templates: [((String::new(), "Secret".into()), secrets.into())].into(),
        schemas: BTreeMap::new(),
    };
    let selectors =
        ["tokn", "key"].map(|name| json!({"apiVersion": "v1", "kind": "Secret", "name": name}));
    let policy = policy("PropagationPolicy", "shop", json!({"resourceSelectors": selectors}));
    let expected = [
        "no Secret is named tokn in the namespace shop",
        "no Secret is named key in the namespace shop; one has a generated name, so select it by a label",
    ];
    assert_eq!(objects::check(&policy.rules(), &facts), expected);
}

#[test]
fn an_override_is_warned_of_what_its_kind_does_not_have() {
    let add =
        |path, value| json!({"plaintext": [{"path": path, "operator": "add", "value": value}]});
    let args = |name| json!({"argsOverrider": [{"containerName": name, "operator": "add"}]});
    for (overriders, expected) in [
        (add("/spec/pod/nodeSelector/a~1b", json!("c")), ""),
        (add("/spec/free/any", json!(1)), ""),
        (
            add("/spec/pod/nodeSelecter", json!({})),
            "in a Deployment, /spec/pod/nodeSelecter is not a field; did you mean nodeSelector?",
        ),
        (
            add("/spec/replicas", json!("5")),
            "in a Deployment, /spec/replicas must be a whole number, not a string",
        ),
        (
            add("/spec/pod", json!({"nodeSelector": {"gpu": true}})),
            "in a Deployment, /spec/pod/nodeSelector/gpu must be a string",
        ),
        (args("nginx"), ""),
        (
            args("ngnix"),
            "no object that it selects has a container named ngnix, so that rule does nothing; did you mean nginx?",
        ),
    ] {
        assert_eq!(
            warnings_of("OverridePolicy", json!({"overrideRules": [{"overriders": overriders}]})),
            expected
        );
    }
}

#[test]
fn a_near_miss_names_the_field_that_differs() {
    for (namespace, api_version, kind, name, expected) in [
        (
            "default",
            "apps/v1",
            "Deployment",
            "web",
            "it selects in the namespace default, not in shop",
        ),
        ("shop", "v1", "Deployment", "web", "its selector's apiVersion is v1, not apps/v1"),
        (
            "shop",
            "apps/v1",
            "deployment",
            "web",
            "its selector's kind is deployment, not Deployment",
        ),
        (
            "shop",
            "apps/v1",
            "Deployment",
            "w*",
            "its selector's name is w*, and a name is not a pattern",
        ),
        ("shop", "apps/v1", "Deployment", "database", ""),
        ("shop", "apps/v1", "StatefulSet", "web", ""),
        ("default", "apps/v1", "Deployment", "", ""),
    ] {
        let selectors = json!([{"apiVersion": api_version, "kind": kind, "name": name}]);
        let policy =
            policy("PropagationPolicy", namespace, json!({"resourceSelectors": selectors}));
        let why = near_miss::why_not(&policy.rules(), &template("Deployment", "web"));
        assert_eq!(why.unwrap_or_default(), expected);
    }
}
