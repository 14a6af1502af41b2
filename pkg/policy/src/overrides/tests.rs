use serde_json::{from_value, json};

use super::*;

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef";

fn policy(namespace: &str, name: &str, selectors: Value, overriders: Value) -> Override {
    from_value(json!({
        "metadata": {"namespace": namespace, "name": name, "annotations": {annotation::VARIABLES: "true"}},
        "spec": {"resourceSelectors": selectors, "overrideRules": [{"overriders": overriders}]},
    }))
    .unwrap()
}

fn pod(image: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "shop", "name": "web", "labels": {"app": "web"}},
        "spec": {"containers": [{"name": "app", "image": image, "args": ["a", "b", "a"]}]},
        "json": r#"{"db":{"port":1}}"#, "yaml": "db:\n  port: 1\nmode: on\n",
    })
}

fn run(mut manifest: Value, policies: &[&Override]) -> Result<Value, String> {
    let cluster = json!({"metadata": {"name": "edge", "labels": {"a.io/site": "7"}}, "spec": {"syncMode": "Push", "region": "eu"}});
    // "hunter2", "${cluster.name}" and a byte that is not text.
    let data = json!({"edge": "aHVudGVyMg==", "nested": "JHtjbHVzdGVyLm5hbWV9", "binary": "/w=="});
    let secrets = Secrets::from([(ObjectId::new("v1", "Secret", Some("shop"), "keys"), data)]);
    let cluster = from_value(cluster).unwrap();
    let applied = apply(&mut manifest, Some("/spec/containers"), &cluster, policies, &secrets)
        .map_err(|error| error.to_string())?;
    assert!(!json!(applied).to_string().contains("hunter2"));
    Ok(manifest)
}

fn plain(operator: &str, path: &str, value: impl Serialize) -> Value {
    json!({"plaintext": [{"operator": operator, "path": path, "value": value}]})
}

fn append(word: &str) -> Value {
    json!({"argsOverrider": [{"containerName": "app", "operator": "add", "value": [word]}]})
}

fn overridden(image: &str, overriders: Value) -> Result<Value, String> {
    run(pod(image), &[&policy("shop", "p", json!([]), overriders)])
}

#[test]
fn images_change_part_by_part_and_keep_their_digest() {
    let cases = [
        ("nginx:1", "Registry", "replace", "r.io:5000", "r.io:5000/nginx:1"),
        ("a.io/x/nginx", "Registry", "remove", "", "x/nginx"),
        ("team/nginx", "Registry", "add", "r.io", "r.io/team/nginx"),
        ("localhost/nginx", "Repository", "add", "-arm", "localhost/nginx-arm"),
        ("nginx:1@D", "Registry", "replace", "r.io", "r.io/nginx:1@D"),
        ("nginx@D", "Repository", "replace", "httpd", "httpd@D"),
        ("nginx:1@D", "Tag", "add", "-rc", "nginx:1-rc@D"),
        ("nginx:1@D", "Tag", "replace", "2", "nginx:2"),
        ("nginx:1", "Tag", "replace", "D", "nginx:1@D"),
        ("nginx:1", "Tag", "remove", "", "nginx"),
    ];
    for (image, component, operator, value, expected) in cases {
        let [image, value, expected] =
            [image, value, expected].map(|text| text.replace('D', DIGEST));
        let edit = json!({"imageOverrider": [{"component": component, "operator": operator, "value": value}]});
        assert_eq!(overridden(&image, edit).unwrap()["spec"]["containers"][0]["image"], expected);
    }
}

#[test]
fn each_overrider_has_its_effect() {
    let words =
        |operator, value| json!([{"containerName": "app", "operator": operator, "value": [value]}]);
    let map = |operator| json!([{"operator": operator, "value": {"app": "x", "new": "y"}}]);
    let field = |format: &str| json!({"fieldOverrider": [{"fieldPath": format!("/{format}"), format: [{"subPath": "/db/port", "operator": "replace", "value": 2}]}]});
    let (command, args) = ("/spec/containers/0/command", "/spec/containers/0/args");
    let variables = "${cluster.name} ${cluster.labels.a.io/site} ${cluster.zone:-z} ${HOME}";
    let cases = [
        (json!({"commandOverrider": words("add", "sh")}), command, json!(["sh"])),
        (json!({"argsOverrider": words("remove", "a")}), args, json!(["b"])),
        (json!({"labelsOverrider": map("replace")}), "/metadata/labels", json!({"app": "x"})),
        (json!({"labelsOverrider": map("remove")}), "/metadata/labels", Value::Null),
        (json!({"annotationsOverrider": map("add")}), "/metadata/annotations/new", json!("y")),
        (field("json"), "/json", json!(r#"{"db":{"port":2}}"#)),
        (field("yaml"), "/yaml", json!("db:\n  port: 2\nmode: \"on\"\n")),
        (plain("add", "/spec/containers/-1/args/-", "c"), args, json!(["a", "b", "a", "c"])),
        (plain("replace", &format!("{args}/-2"), "c"), args, json!(["a", "c", "a"])),
        (plain("remove", &format!("{args}/0"), ""), args, json!(["b", "a"])),
        (plain("add", "/a~1b", variables), "/a~1b", json!("edge 7 z ${HOME}")),
    ];
    for (overriders, path, expected) in cases {
        let result = overridden("nginx", overriders.clone()).unwrap();
        assert_eq!(result.pointer(path).unwrap_or(&Value::Null), &expected, "{overriders}");
    }
}

#[test]
fn a_failure_names_the_policy_and_the_cause() {
    let tag = |value| json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": value}]});
    let cases = [
        ("nginx", plain("replace", "/spec/nope", 1), "there is nothing at /spec/nope"),
        ("nginx", plain("add", "/spec/a/b", 1), "there is nothing at /spec/a"),
        ("nginx", plain("add", "spec", 1), "does not begin with /"),
        ("nginx", plain("remove", "/spec/containers/-2", 1), "nothing at"),
        (
            "nginx",
            plain("replace", "/metadata/namespace", "bank"),
            "cannot change /metadata/namespace",
        ),
        ("nginx", plain("add", "/metadata/labels/n", 1), "malformed metadata"),
        ("nginx", plain("add", "/x", "${cluster.zone}"), "no value for ${cluster.zone}"),
        ("nginx", plain("add", "/x", "${cluster.nam}"), "not a variable"),
        ("Not An Image", tag("2"), "container \"app\" is not an image name"),
        ("nginx", tag("a b"), "would not be an image name"),
    ];
    for (image, overriders, expected) in cases {
        let error = overridden(image, overriders).unwrap_err();
        assert!(error.starts_with("OverridePolicy p: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn scope_then_specificity_then_name_order_policies_however_they_are_listed() {
    let by_name = json!([{"apiVersion": "v1", "kind": "Pod", "name": "web"}]);
    let by_label = json!([{"apiVersion": "v1", "kind": "Pod", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let policies = [
        policy("", "z", by_name.clone(), append("1")),
        policy("shop", "x", json!([]), append("2")),
        policy("shop", "y", json!([]), append("3")),
        policy("shop", "b", by_label, append("4")),
        policy("shop", "a", by_name, append("5")),
        policy("bank", "outsider", json!([]), append("never")),
    ];
    let mut listed: Vec<_> = policies.iter().collect();
    for _ in 0..policies.len() {
        listed.rotate_left(1);
        listed.swap(0, 2);
        let args = run(pod("nginx"), &listed).unwrap()["spec"]["containers"][0]["args"].take();
        assert_eq!(args, json!(["a", "b", "a", "1", "2", "3", "4", "5"]));
    }
}

#[test]
fn rights_and_limits_change_only_under_a_selector_for_their_kind() {
    let metadata = &from_value(json!({"namespace": "shop", "name": "team"})).unwrap();
    for (api_version, kind, is_open) in [
        ("rbac.authorization.k8s.io/v1", "RoleBinding", false),
        ("rbac.authorization.k8s.io/v1", "Role", false),
        ("v1", "ResourceQuota", false),
        ("v1", "LimitRange", false),
        ("v1", "ConfigMap", true),
    ] {
        let selects = |selectors| {
            let object = Candidate { api_version, kind, metadata };
            policy("shop", "p", selectors, json!({})).selects(object).is_some()
        };
        assert_eq!(selects(json!([])), is_open, "{kind}");
        assert!(selects(json!([{"apiVersion": api_version, "kind": kind}])));
    }
}

#[test]
fn a_value_comes_from_the_policys_secret_and_shows_nowhere_else() {
    let into = |kind: &str, namespace, secret, overriders| {
        let mut policy = policy(namespace, "p", json!([]), overriders);
        policy.metadata.set_annotation(annotation::SECRET, secret);
        let mut object = pod("nginx");
        object["kind"] = kind.into();
        run(object, &[&policy])
    };
    let with = |namespace, secret, overriders| into("Secret", namespace, secret, overriders);
    for (namespace, secret, value, expected) in [
        ("shop", Some("keys"), "${cluster.region}:${secret.${cluster.name}}}", Ok("eu:hunter2}")),
        ("", Some("shop/keys"), "${secret.edge:base64}", Ok("aHVudGVyMg==")),
        ("shop", Some("keys"), "${secret.nested}", Ok("${cluster.name}")),
        ("shop", None, "${secret.edge}", Ok("${secret.edge}")),
        ("shop", Some("keys"), "${secret.binary}", Err("is not text")),
        ("shop", Some("keys"), "${secret.other}", Err("has no key \"other\"")),
        ("shop", Some("keys"), "${secret.edge", Err("closing brace")),
        ("shop", Some("shop/keys"), "x", Err("does not exist")),
    ] {
        match (with(namespace, secret, plain("add", "/x", value)), expected) {
            (Ok(manifest), Ok(expected)) => assert_eq!(manifest["x"], expected),
            (Err(error), Err(expected)) => assert!(error.contains(expected), "{error}"),
            (found, _) => panic!("{value}: {found:?}"),
        }
    }
    let error = with("shop", Some("keys"), plain("add", "/${secret.edge}/x", "x")).unwrap_err();
    assert!(!error.contains("hunter2"), "{error}");
    let error =
        into("Pod", "shop", Some("keys"), plain("add", "/x", "${secret.edge}")).unwrap_err();
    assert!(error.contains("only into a Secret"), "{error}");
}

#[test]
fn a_copy_for_a_charts_hooks_changes_only_hooks_and_yields_to_its_original() {
    let original = policy("shop", "p", json!([]), append("c"));
    let mut copy = policy("shop", "helm-hooks.p", json!([]), append("c"));
    copy.metadata.set_annotation(annotation::HELM_RELEASE, Some("shop/release"));
    let mut hook = pod("nginx");
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install"});
    for (object, policies, added) in [
        (pod("nginx"), &[&copy][..], 0),
        (hook.clone(), &[&copy], 1),
        (hook, &[&copy, &original], 1),
    ] {
        let args = run(object, policies).unwrap()["spec"]["containers"][0]["args"].take();
        assert_eq!(args.as_array().unwrap().len(), 3 + added);
    }
}
