use serde_json::from_value;

use super::*;

const ROOK: &str = "ceph.rook.io/v1";
const CATALOG: &str = "servicecatalog.k8s.io/v1beta1";

fn object(api_version: &str, kind: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"]["name"] = "it".into();
    rest
}

fn with_spec(api_version: &str, kind: &str, spec: Value) -> Value {
    object(api_version, kind, json!({"spec": spec}))
}

/// By the built-in rules.
fn retained(desired: &Value, observed: Option<&Value>) -> Value {
    Interpreter::default().retain(desired, observed).unwrap()
}

fn components(api_version: &str, kind: &str, spec: Value) -> Value {
    json!(Interpreter::default().demand(&with_spec(api_version, kind, spec)).unwrap().components)
}

fn widget(rest: Value) -> Value {
    object("x.io/v1", "Widget", rest)
}

fn scripted(key: &str, source: &str) -> Interpreter {
    let spec = json!({"target": {"apiVersion": "x.io/v1", "kind": "Widget"}, "customizations": {key: {"luaScript": source}}});
    let script = from_value(json!({"metadata": {"name": "mine"}, "spec": spec})).unwrap();
    Interpreter::new("x.io/v1", "Widget", vec![Arc::new(script)], None)
}

fn needs(interpreter: &Interpreter, object: &Value) -> Vec<String> {
    let dependencies = interpreter.dependencies(object).unwrap();
    dependencies.iter().map(|dependency| dependency.id().to_string()).collect()
}

#[test]
fn scripts_have_the_kube_library() {
    let pod = json!({"spec": {"serviceAccountName": "robot", "containers": [{"resources": {"requests": {"cpu": "250m"}}}]}});
    let object = widget(json!({"spec": {"template": pod}}));
    let source = r#"local kube = require("kube")
        function GetReplicas(o)
          return kube.getResourceQuantity(kube.resourceAdd("1500m", nil, "500m")), kube.accuratePodRequirements(o.spec.template)
        end"#;
    let demand = scripted("replicaResource", source).demand(&object).unwrap();
    assert_eq!(demand.replicas, Some(2));
    assert_eq!(json!(demand.requirements), json!({"resourceRequest": {"cpu": "250m"}}));
    let source =
        "function GetDependencies(o) return kube.getPodDependencies(o.spec.template, nil) end";
    let interpreter = scripted("dependencyInterpretation", source);
    assert_eq!(needs(&interpreter, &object), ["ServiceAccount default/robot"]);
}

#[test]
fn an_object_passes_through_a_script_whole() {
    let spec = json!({"map": {}, "list": [], "items": [{"emptyDir": {}}, {}], "ratio": 0.5});
    let mut object = widget(json!({"spec": spec}));
    let source = "function ReviseReplica(o, n) o.spec.size = n; o.spec.new = {}; return o end";
    let mut expected = object.clone();
    expected["spec"]["size"] = 3.into();
    let division = [TargetCluster { name: "a".into(), replicas: Some(3) }];
    scripted("replicaRevision", source).assign(&mut object, "a", &division, "").unwrap();
    assert_eq!(object, expected);
}

#[test]
fn a_script_that_sets_a_label_to_a_number_fails() {
    let source = "function ReviseReplica(o, n) o.metadata.labels = {share = n}; return o end";
    let division = [TargetCluster { name: "a".into(), replicas: Some(3) }];
    let revised =
        scripted("replicaRevision", source).assign(&mut widget(json!({})), "a", &division, "");
    assert!(revised.unwrap_err().to_string().contains("must be strings"));
}

#[test]
fn a_bad_script_fails_with_its_name_and_the_cause() {
    let scattered = String::from_iter((0..30).map(|power| format!("[{}] = 1, ", 1 << power)));
    let cases = [
        ("return o.no.such", "line 1: attempt to index"),
        ("return (", "line 1: unexpected symbol"),
        ("return 'text'", "wrong shape: expected a map"),
        ("while true do pcall(function() while true do end end) end", "more than 1s"),
        ("local s = 'x' while true do s = s .. s end", "more than 64 MiB"),
        ("local s = 'a' for i = 1, 12 do s = s .. s end s:find('a*a*a*a*b')", "more than 1s"),
        (&format!("table.remove({{{scattered}}}, 1)"), "the list is too long"),
        ("table.insert({}, -2^30, 1)", "out of bounds"),
        ("local t = {} t.t = t return t", "holds itself"),
        ("local t = {1} for i = 1, 60 do t = {t, t} end return {t = t}", "too large"),
        ("return {n = 0/0}", "not finite"),
        ("return loadstring('x')", "not available"),
        ("return os.getenv('HOME')", "getenv"),
        ("return io.open('x')", "'io'"),
    ];
    for (body, expected) in cases {
        let interpreter =
            scripted("statusReflection", &format!("function ReflectStatus(o) {body} end"));
        let error = interpreter.reflect(&widget(json!({}))).unwrap_err().to_string();
        let culprit = "ResourceInterpreterCustomization mine: ReflectStatus: ";
        assert!(error.starts_with(culprit), "{error}");
        assert!(error.contains(expected), "{body}: {error}");
    }
}

#[test]
fn no_call_sees_the_globals_of_another_and_ordinary_patterns_work() {
    let source = r#"function InterpretHealth(o)
          calls = (calls or 0) + 1
          return calls == 1 and ("v1.22.3-rc"):match("(%d+)%.(%d+)%.(%d+)-([a-z]*)") == "1"
        end"#;
    let interpreter = scripted("healthInterpretation", source);
    for _ in 0..2 {
        assert_eq!(interpreter.health(&widget(json!({}))), Ok(Health::Healthy));
    }
}

#[test]
fn a_script_cannot_rename_its_object() {
    let source = "function Retain(d, o) d.metadata.name = 'other' return d end";
    let object = widget(json!({}));
    assert!(scripted("retention", source).retain(&object, Some(&object)).is_err());
}

#[test]
fn inputs_are_found_and_outputs_are_not() {
    let secret = |name: &str| json!({"name": name, "key": "k"});
    let pod = json!({
        "serviceAccountName": "default", "imagePullSecrets": [{"name": "pull"}],
        "initContainers": [{"envFrom": [{"configMapRef": {"name": "env"}}]}],
        "volumes": [
            {"projected": {"sources": [{"secret": {"name": "projected"}}]}},
            {"persistentVolumeClaim": {"claimName": "own"}}, {"persistentVolumeClaim": {"claimName": "shared"}},
        ],
    });
    let set =
        json!({"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "own"}}]});
    let of_set =
        ["ConfigMap env", "Secret pull", "Secret projected", "PersistentVolumeClaim shared"];
    let ingress = json!({"tls": [{"secretName": "tls"}]});
    let database = json!({"forProvider": {"passwordSecretRef": {"name": "pw", "namespace": "vault"}}, "writeConnectionSecretToRef": secret("out")});
    let release = json!({"forProvider": {
        "valuesFrom": [{"configMapKeyRef": secret("values")}, {"secretKeyRef": secret("keys")}],
        "set": [{"valueFrom": {"secretKeyRef": secret("password")}}],
        "values": {"env": [{"valueFrom": {"secretKeyRef": secret("the-charts-own")}}]},
    }});
    let of_release = ["Secret keys", "Secret password", "ConfigMap values"];
    let mirrored = json!({"dataPools": [{"mirroring": {"peers": {"secretNames": ["a", "b"]}}}]});
    let pulsar = json!({"global": {"auth": {"enabled": false}}, "broker": {"sets": {"x": {"serviceAccountName": "robot"}}}});
    let binding = json!({"instanceRef": {"name": "db"}, "secretName": "out", "parametersFrom": [{"secretKeyRef": secret("in")}]});
    let cases: [(_, _, _, &[&str]); _] = [
        ("apps/v1", "StatefulSet", set, &of_set),
        ("networking.k8s.io/v1", "Ingress", ingress, &["Secret tls"]),
        ("rds.aws.upbound.io/v1beta1", "Instance", database, &["Secret vault/pw"]),
        ("helm.crossplane.io/v1beta1", "Release", release, &of_release),
        (ROOK, "CephClient", json!({"secretName": "out"}), &[]),
        (ROOK, "CephFilesystem", mirrored, &["Secret a", "Secret b"]),
        ("kaap.oss.datastax.com/v1beta1", "PulsarCluster", pulsar, &["ServiceAccount robot"]),
        (CATALOG, "ServiceBinding", binding, &["Secret in", "ServiceInstance db"]),
    ];
    for (api_version, kind, spec, expected) in cases {
        assert_eq!(needs(&Interpreter::default(), &with_spec(api_version, kind, spec)), expected);
    }
}

#[test]
fn each_kind_is_healthy_by_its_own_rule() {
    let conditions = |pairs: &[(&str, &str)], generation: i64| {
        let each = pairs.iter().map(|(type_, status)| json!({"type": type_, "status": status, "observedGeneration": generation}));
        json!({"conditions": Vec::from_iter(each)})
    };
    let rolled_out = |generation, available| json!({"observedGeneration": generation, "updatedReplicas": 2, "availableReplicas": available});
    let (ready, aws) = (("Ready", "True"), "rds.aws.upbound.io/v1");
    let cases = [
        ("apps/v1", "Deployment", rolled_out(2, 2), true),
        ("apps/v1", "Deployment", rolled_out(2, 1), false),
        ("apps/v1", "Deployment", rolled_out(1, 2), false),
        ("x.io/v1", "Widget", json!({}), true),
        ("x.io/v1", "Widget", conditions(&[ready], 2), true),
        ("x.io/v1", "Widget", conditions(&[ready], 1), false),
        ("x.io/v1", "Widget", conditions(&[("Ready", "False")], 2), false),
        ("x.io/v1", "Widget", json!({"replicas": 2, "readyReplicas": 1}), false),
        (aws, "Instance", json!({}), false),
        (aws, "Instance", conditions(&[ready, ("Synced", "False")], 2), false),
        (aws, "Instance", conditions(&[ready, ("Synced", "True")], 2), true),
        (ROOK, "CephCluster", json!({"phase": "Ready", "observedGeneration": 1}), false),
        (ROOK, "CephCluster", json!({"phase": "Connected", "observedGeneration": 1}), true),
        (CATALOG, "ServiceInstance", conditions(&[ready, ("Failed", "True")], 2), false),
    ];
    for (api_version, kind, status, expected) in cases {
        let rest = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2, "forProvider": {}}, "status": status});
        let health = Interpreter::default().health(&object(api_version, kind, rest)).unwrap();
        assert_eq!(health == Health::Healthy, expected, "{kind} {status}");
    }
}

#[test]
fn what_the_member_wrote_is_retained() {
    let merged = |desired: &Value, observed: &Value| {
        let mut merged = retained(desired, Some(observed));
        crate::json::remove(&mut merged, "/metadata/annotations", &["flotilla.io/sent-entries"]);
        merged
    };
    let instance = |name: &str, fields: Value| {
        let metadata = json!({"annotations": {"crossplane.io/external-name": name}});
        let rest = json!({"metadata": metadata, "spec": {"forProvider": fields}});
        object("rds.aws.upbound.io/v1", "Instance", rest)
    };
    let observed = instance("db-7", json!({"zone": "z", "disk": [{"size": 1, "iops": 9}]}));
    assert_eq!(
        merged(&instance("mine", json!({"disk": [{"size": 2}]})), &observed),
        instance("db-7", json!({"disk": [{"size": 2, "iops": 9}]}))
    );

    let pulls =
        |names: &[&str]| json!(Vec::from_iter(names.iter().map(|name| json!({"name": name}))));
    let account = |names| object("v1", "ServiceAccount", json!({"imagePullSecrets": pulls(names)}));
    let mut observed = retained(&account(&["old"]), None);
    observed["imagePullSecrets"] = pulls(&["old", "local"]);
    assert_eq!(merged(&account(&["new"]), &observed)["imagePullSecrets"], pulls(&["new", "local"]));
}

#[test]
fn flink_and_volcano_have_components() {
    let resource = json!({"resource": {"cpu": 0.5, "memory": "1Gi"}});
    let flink = json!({"jobManager": resource, "taskManager": resource, "job": {"parallelism": 5}, "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2"}});
    let volcano = json!({"tasks": [{"name": "worker", "replicas": 6, "minAvailable": 4}]});
    let each = json!({"resourceRequest": {"cpu": "500m", "memory": "1Gi"}});
    assert_eq!(
        components("flink.apache.org/v1beta1", "FlinkDeployment", flink),
        json!([
            {"name": "jobmanager", "replicas": 1, "replicaRequirements": each},
            {"name": "taskmanager", "replicas": 3, "replicaRequirements": each},
        ])
    );
    let tasks = components("batch.volcano.sh/v1alpha1", "Job", volcano);
    assert_eq!(tasks, json!([{"name": "worker", "replicas": 4}]));
}

#[test]
fn a_field_that_leaves_a_list_item_is_not_taken_for_the_operators() {
    let group = |rule| json!({"apiVersion": "ec2.aws.upbound.io/v1", "kind": "Group", "metadata": {"name": "g"}, "spec": {"forProvider": {"ingress": [rule]}}});
    let mut live = retained(&group(json!({"port": 1, "cidr": "0.0.0.0/0"})), None);
    live["spec"]["forProvider"]["ingress"][0]["id"] = "r-1".into();
    let merged = retained(&group(json!({"port": 1, "peer": "sg"})), Some(&live));
    assert_eq!(merged["spec"], group(json!({"port": 1, "peer": "sg", "id": "r-1"}))["spec"]);
}

#[test]
fn a_scale_subresource_says_where_the_replicas_to_judge_and_to_keep_are() {
    let scale = Scale { wanted: "/spec/size".into(), running: "/running".into() };
    let interpreter = Interpreter::default().with_scale(Some(scale));
    let sized = |size, status| json!({"apiVersion": "example.com/v1", "kind": "Pool", "spec": {"size": size}, "status": status});
    let health = [Value::Null, json!({"running": 2}), json!({"running": 3})]
        .map(|status| interpreter.health(&sized(3, status)).unwrap());
    assert_eq!(health, [Health::Unhealthy, Health::Unhealthy, Health::Healthy]);
    let mut desired = sized(3, Value::Null);
    interpreter.keep_replicas(&mut desired, &sized(7, Value::Null), true);
    assert_eq!(desired["spec"]["size"], 7);
}

#[test]
fn flinks_memory_is_read_in_its_own_units() {
    for (memory, expected) in [
        ("2g", "2Gi"),
        ("1024 MB", "1Gi"),
        ("512M", "512Mi"),
        ("1.5Gi", "1536Mi"),
        ("100m", "100m"),
    ] {
        let spec = json!({"jobManager": {"resource": {"memory": memory}}});
        let parts = components("flink.apache.org/v1beta1", "FlinkDeployment", spec);
        assert_eq!(parts[0]["replicaRequirements"]["resourceRequest"]["memory"], expected);
    }
}

#[test]
fn an_autoscalers_zero_stands_and_the_templates_own_ends_with_it() {
    let sent = |replicas: i64, live: &Value, is_autoscaled| {
        let mut desired = with_spec("apps/v1", "Deployment", json!({"replicas": replicas}));
        Interpreter::default().keep_replicas(&mut desired, live, is_autoscaled);
        desired
    };
    let mut idle = sent(2, &Value::Null, false);
    idle["spec"]["replicas"] = 0.into();
    assert_eq!(sent(3, &idle, true)["spec"]["replicas"], 0);
    assert_eq!(sent(3, &idle, false)["spec"]["replicas"], 3);
    for stopped in [sent(0, &idle, true), sent(0, &Value::Null, false)] {
        assert_eq!(sent(2, &stopped, true), sent(2, &Value::Null, false));
    }
}
