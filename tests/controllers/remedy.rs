use flotilla_hub::controllers::remedy;
use serde_json::{Value, json};

use crate::environment::{condition, run};

#[test]
fn actions_come_and_go_with_their_remedies_and_the_clusters_conditions() {
    let hub = run(&[remedy::register]);
    hub.add_cluster("ailing");
    let until_listed = |actions: Value| {
        hub.cluster("ailing").until_field("/status/remedyActions", actions);
    };
    let remedy = |name, spec| json!({"kind": "Remedy", "metadata": {"name": name}, "spec": spec});
    let test = json!({"conditionType": "Dns", "operator": "Equal", "conditionStatus": "False"});
    let on_failure = json!({"decisionMatches": [{"clusterConditionMatch": test}], "actions": ["TrafficControl", "Page"]});
    hub.create("", &[remedy("dns", on_failure), remedy("always", json!({"actions": ["Page"]}))]);
    until_listed(json!(["Page"]));

    hub.set_status("Cluster", "", "ailing", json!({"conditions": [condition("Dns", "False")]}));
    until_listed(json!(["Page", "TrafficControl"]));
    hub.kubectl("delete remedies --all");
    until_listed(Value::Null);
}
