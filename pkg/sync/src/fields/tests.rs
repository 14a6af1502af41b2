use super::*;

fn port_fields(port: u16) -> Value {
    json!({format!(r#"k:{{"port":{port},"protocol":"TCP"}}"#): {".": {}, "f:port": {}, "f:name": {}}})
}

fn entry(manager: &str, operation: &str, set: Value) -> Value {
    json!({"manager": manager, "operation": operation, SET: set})
}

fn service(ports: &[(&str, u16)], managers: Value) -> Value {
    let port = |(name, port): &(&str, u16)| json!({"name": name, "port": port, "protocol": "TCP"});
    let ports = Vec::from_iter(ports.iter().map(port));
    json!({"metadata": {"managedFields": managers}, "spec": {"ports": ports, "selector": {"app": "web"}}})
}

fn manifest() -> Value {
    json!({"apiVersion": "v1", "metadata": {"name": "web"}, "spec": {"ports": [{"name": "http", "port": 80}], "selector": {"app": "web"}}})
}

#[test]
fn additions_by_others_are_not_drift_but_edits_are() {
    let all = json!({"f:spec": {"f:ports": port_fields(80), "f:selector": {}}});
    let lost_selector = json!({"f:spec": {"f:ports": port_fields(80)}});
    let cases = [
        (service(&[("http", 80)], json!([])), &all, true),
        (service(&[("mesh", 15001), ("http", 80)], json!([])), &all, true),
        (service(&[("renamed", 80)], json!([])), &all, false),
        (service(&[], json!([])), &all, false),
        (service(&[("http", 80)], json!([])), &lost_selector, false),
    ];
    for (live, owned, expected) in cases {
        assert_eq!(are_intact(&manifest(), &live, owned), expected, "{live}");
    }
}

#[test]
fn an_edited_key_is_a_stray_and_an_added_entry_is_not() {
    let ports = |port| json!({"f:spec": {"f:ports": port_fields(port)}});
    let (edit, mesh) =
        (entry("kubectl-edit", "Update", ports(81)), entry("mesh", "Update", ports(15001)));
    let ours = |set| entry(FIELD_MANAGER, "Apply", set);

    let edited = service(&[("mesh", 15001), ("http", 81)], json!([ours(json!({})), edit, mesh]));
    let expected = [ours(ports(81)), entry("kubectl-edit", "Update", json!({})), mesh.clone()];
    assert_eq!(with_strays(&edited, &manifest()).unwrap(), expected);

    let extended = service(&[("http", 80), ("mesh", 15001)], json!([ours(ports(80)), mesh]));
    assert_eq!(with_strays(&extended, &manifest()), None);
}

#[test]
fn a_takeover_spares_controllers_and_unmentioned_labels() {
    let labels = |fields| json!({"f:labels": fields});
    let helm =
        json!({"f:metadata": labels(json!({"f:app": {}, "f:team": {}})), "f:data": {"f:old": {}}});
    let operator = entry("operator", "Update", json!({"f:data": {"f:injected": {}}}));
    let live = json!({"metadata": {"managedFields": [entry("helm", "Update", helm), operator]}});
    let entries =
        taken_over(&live, &json!({"apiVersion": "v1", "metadata": {"labels": {"app": "web"}}}));
    assert_eq!(entries[0][SET], json!({"f:metadata": labels(json!({"f:team": {}}))}));
    assert_eq!(entries[1], operator);
    assert_eq!(entries[2][SET], json!({"f:data": {"f:old": {}}}));
}
