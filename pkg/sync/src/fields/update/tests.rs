use super::*;

fn workload(kind: &str, generation: &str, container: Value) -> Value {
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let metadata = json!({"annotations": {TEMPLATE_GENERATION: generation}});
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn app(env: &[(&str, &str)]) -> Value {
    let env = env.iter().map(|(name, value)| json!({"name": name, "value": value}));
    json!({"name": "app", "env": Value::from_iter(env)})
}

fn prepared(mut manifest: Value, live: &Value) -> Value {
    prepare(&mut manifest, live, !live.is_null());
    manifest
}

fn containers(object: &mut Value) -> &mut Value {
    &mut object["spec"]["template"]["spec"]["containers"]
}

const REPEATED: [(&str, &str); 3] = [("A", "x"), ("B", "$(A)"), ("A", "$(A):y")];

#[test]
fn an_update_removes_what_we_dropped_and_keeps_what_others_added() {
    let mut first = app(&REPEATED);
    first["livenessProbe"] = json!({"exec": {}});
    let mut live = prepared(workload("Deployment", "1", first), &Value::Null);
    let sent = live.clone();
    let mut theirs = app(&[("MESH", "on"), REPEATED[0], REPEATED[1], REPEATED[2]]);
    theirs["livenessProbe"] = json!({"exec": {}, "periodSeconds": 10});
    *containers(&mut live) = json!([{"name": "mesh"}, theirs]);
    assert!(is_intact(&sent, &live));
    assert_eq!(applied(&sent, &live), live);

    let edited = prepared(workload("Deployment", "2", app(&[("A", "z")])), &live);
    assert!(is_used_for(&edited));
    let expected = json!([{"name": "mesh"}, app(&[("MESH", "on"), ("A", "z")])]);
    assert_eq!(*containers(&mut applied(&edited, &live)), expected);
}

#[test]
fn a_lost_changed_or_moved_repeat_is_drift_and_is_repaired() {
    let sent = prepared(workload("Deployment", "1", app(&REPEATED)), &Value::Null);
    let [first, middle, last] = REPEATED;
    for env in [&[middle, last][..], &[("A", "0"), middle, last], &[last, middle, first]] {
        let mut live = sent.clone();
        *containers(&mut live) = json!([app(env)]);
        assert!(!is_intact(&sent, &live), "{env:?}");
        assert_eq!(applied(&sent, &live), sent);
    }
}

#[test]
fn a_copy_that_an_earlier_release_collapsed_keeps_its_pods_until_the_next_edit() {
    for (kind, generation, expected) in [
        ("Deployment", "1", &REPEATED[1..]),
        ("Deployment", "2", &REPEATED[..]),
        ("Job", "2", &REPEATED[1..]),
    ] {
        let live = workload(kind, "1", app(&REPEATED[1..]));
        let mut merged = prepared(workload(kind, generation, app(&REPEATED)), &live);
        assert_eq!(*containers(&mut merged), json!([app(expected)]), "{kind} {generation}");
    }
}
