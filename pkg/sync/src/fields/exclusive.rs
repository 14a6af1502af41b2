//! Fields that exclude each other. An apply that sets one must remove the other, whoever owns it.

use flotilla_interpreter::{json::items, pod, repeats};
use serde_json::{Map, Value};

const HANDLERS: [&str; 5] = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"];
const OTHER_KINDS: [(&str, &str); 3] =
    [("v1", "Service"), ("policy/v1", "PodDisruptionBudget"), ("networking.k8s.io/v1", "Ingress")];

/// The path, as in a field set, of each field of `live` that `manifest` rules out.
pub fn find(manifest: &Value, live: &Value) -> Vec<Vec<String>> {
    let is_kind = |(version, kind): &(&str, &str)| {
        manifest["apiVersion"] == *version && manifest["kind"] == *kind
    };
    let mut found = Vec::new();
    if pod::spec_pointer(manifest).is_some() || OTHER_KINDS.iter().any(is_kind) {
        walk("spec", &manifest["spec"], &live["spec"], &["f:spec".into()], &mut found);
    }
    found
}

fn walk(name: &str, wanted: &Value, live: &Value, path: &[String], found: &mut Vec<Vec<String>>) {
    let under = |step: String| [path, &[step]].concat();
    if let (Value::Object(ours), Value::Object(theirs)) = (wanted, live) {
        for (field, live) in theirs {
            match ours.get(field) {
                Some(wanted) => walk(field, wanted, live, &under(format!("f:{field}")), found),
                None if is_ruled_out(name, ours, field) => found.push(under(format!("f:{field}"))),
                None => {}
            }
        }
    }
    for wanted in items(wanted) {
        let Some(key) = repeats::key(name, wanted) else { return };
        let same =
            items(live).iter().find(|entry| repeats::key(name, entry).as_ref() == Some(&key));
        if let Some(same) = same {
            walk(name, wanted, same, &under(format!("k:{key}")), found);
        }
    }
}

/// Whether `field` cannot stand beside `ours`, in the map or the list entry under `parent`.
fn is_ruled_out(parent: &str, ours: &Map<String, Value>, field: &str) -> bool {
    let one_of = |group: &[&str]| {
        group.contains(&field) && group.iter().any(|other| ours.contains_key(*other))
    };
    let needs_type = |dependent: &str, type_: &str| {
        field == dependent && ours.get("type").is_some_and(|own| own != type_)
    };
    match parent {
        "strategy" | "updateStrategy" => needs_type("rollingUpdate", "RollingUpdate"),
        "seccompProfile" | "appArmorProfile" => needs_type("localhostProfile", "Localhost"),
        "livenessProbe" | "readinessProbe" | "startupProbe" | "postStart" | "preStop" => {
            one_of(&HANDLERS)
        }
        "env" => one_of(&["value", "valueFrom"]),
        "volumeMounts" => one_of(&["subPath", "subPathExpr"]),
        "volumes" => ours.keys().any(|own| own != "name"),
        "valueFrom" | "defaultBackend" => !ours.is_empty(),
        "spec" => {
            one_of(&["minAvailable", "maxUnavailable"])
                || needs_type("loadBalancerSourceRanges", "LoadBalancer")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_field_that_cannot_stay_is_found() {
        let deployment = |strategy, container: Value, volume| {
            let pod = json!({"containers": [container], "volumes": [volume]});
            let spec = json!({"strategy": strategy, "template": {"spec": pod}});
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec})
        };
        let manifest = deployment(
            json!({"type": "Recreate"}),
            json!({"name": "app", "livenessProbe": {"exec": {}}, "env": [{"name": "A", "value": "1"}]}),
            json!({"name": "v", "secret": {}}),
        );
        let live = deployment(
            json!({"type": "RollingUpdate", "rollingUpdate": {}}),
            json!({"name": "app", "tty": true, "livenessProbe": {"grpc": {}, "periodSeconds": 1}, "env": [{"name": "A", "valueFrom": {}}]}),
            json!({"name": "v", "emptyDir": {}}),
        );
        let mut found =
            Vec::from_iter(find(&manifest, &live).into_iter().flat_map(|mut path| path.pop()));
        found.sort();
        assert_eq!(found, ["f:emptyDir", "f:grpc", "f:rollingUpdate", "f:valueFrom"]);
        assert!(find(&live, &live).is_empty());
    }
}
