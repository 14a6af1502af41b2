//! What two objects must have in common to mean the same.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::dice::without_nulls;

/// An apiserver allocates node ports from here on, while lower ones are free.
const FIRST_DYNAMIC_NODE_PORT: i64 = 30086;

/// One line for each value in which the copy differs.
pub fn differences(direct: &Value, copy: &Value) -> Vec<String> {
    let mut found = Vec::new();
    compare(&meaning(direct), &meaning(copy), "", &mut found);
    found
}

fn compare(direct: &Value, copy: &Value, path: &str, found: &mut Vec<String>) {
    match (direct, copy) {
        _ if direct == copy => {}
        (Value::Object(left), Value::Object(right)) => {
            for name in BTreeSet::from_iter(left.keys().chain(right.keys())) {
                compare(&direct[name], &copy[name], &format!("{path}/{name}"), found);
            }
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for (index, (left, right)) in left.iter().zip(right).enumerate() {
                compare(left, right, &format!("{path}/{index}"), found);
            }
        }
        _ => found.push(format!("{path} is {direct} directly, and {copy} through the hub")),
    }
}

/// The object without its status, the federation's marks and what each apiserver chooses for itself.
fn meaning(object: &Value) -> Value {
    let mut object = object.clone();
    let own = |map: &Value| -> Value {
        let is_bookkeeping = |key: &str| {
            ["karmada.io/", "flotilla.io/", "last-applied-configuration", "template.generation"]
                .iter()
                .any(|part| key.contains(part))
        };
        let entries = map.as_object().into_iter().flatten();
        entries
            .filter(|(key, _)| !is_bookkeeping(key))
            .map(|(key, value)| (key, value.clone()))
            .collect()
    };
    let metadata = &object["metadata"];
    let uid = metadata["uid"].as_str().unwrap().to_owned();
    object["metadata"] =
        json!({"labels": own(&metadata["labels"]), "annotations": own(&metadata["annotations"])});
    object["status"] = Value::Null;
    if object["kind"] == "Service" {
        hide_allocations(&mut object["spec"]);
    }
    // A Job's selector holds its UID.
    without_nulls(serde_json::from_str(&object.to_string().replace(&uid, "UID")).unwrap())
}

fn hide_allocations(spec: &mut Value) {
    let hide_port = |port: &mut Value| {
        if port.as_i64() >= Some(FIRST_DYNAMIC_NODE_PORT) {
            *port = "allocated".into();
        }
    };
    if spec["clusterIP"].is_string() && spec["clusterIP"] != "None" {
        (spec["clusterIP"], spec["clusterIPs"]) = ("allocated".into(), Value::Null);
    }
    hide_port(&mut spec["healthCheckNodePort"]);
    for port in spec["ports"].as_array_mut().into_iter().flatten() {
        hide_port(&mut port["nodePort"]);
    }
}
