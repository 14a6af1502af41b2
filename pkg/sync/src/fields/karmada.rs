//! The fields of an object that Karmada wrote. It replaces objects whole, and so owns all that it sent.

use flotilla_api::keys::annotation;
use flotilla_control::FIELD_MANAGER;
use serde_json::{Value, json};

use super::{SET, cut, entries, unite};

/// Whether Karmada, rather than any Flotilla, was the last federation to write the object.
pub fn is_karmadas(live: &Value) -> bool {
    entries(live).iter().any(is_its_entry)
}

/// Karmada's manager name varies with its binary, so it is recognised by its annotations. A manager
/// that also set our hub annotation has only copied one of our objects, as a restore does.
fn is_its_entry(entry: &Value) -> bool {
    let owns = |key| entry[SET]["f:metadata"]["f:annotations"].get(format!("f:{key}")).is_some();
    entry["operation"] == "Update"
        && entry["manager"] != FIELD_MANAGER
        && [annotation::MANAGED_ANNOTATIONS, annotation::TEMPLATE_UID].into_iter().any(owns)
        && !owns(annotation::HUB)
}

/// Removes Karmada's entries, and returns those of their fields that a manifest decides.
pub fn take(entries: &mut Vec<Value>, manifest: &Value) -> Value {
    let mut taken = json!({});
    for mut entry in entries.extract_if(.., |entry| is_its_entry(entry)) {
        unite(&mut taken, entry[SET].take());
    }
    let mut leave = |path: [&str; 2]| drop(cut(&mut taken, &path.map(String::from)));
    // Karmada sends these back as it finds them.
    leave(["f:metadata", "f:finalizers"]);
    leave(["f:metadata", "f:ownerReferences"]);
    // Karmada sends an empty selector, the member fills it in, and it cannot be removed.
    if manifest["kind"] == "Job" && manifest["spec"]["selector"].is_null() {
        leave(["f:spec", "f:selector"]);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(operation: &str, annotations: &[&str]) -> Value {
        let keys: Value = annotations.iter().map(|key| (format!("f:{key}"), json!({}))).collect();
        let metadata = json!({"f:annotations": keys, "f:finalizers": {}});
        let spec = json!({"f:selector": {}, "f:parallelism": {}});
        json!({"operation": operation, SET: {"f:metadata": metadata, "f:spec": spec}})
    }

    #[test]
    fn karmada_is_known_by_the_annotations_that_it_wrote() {
        for (operation, annotations, expected) in [
            ("Update", &[annotation::MANAGED_ANNOTATIONS][..], true),
            ("Update", &[annotation::TEMPLATE_UID], true),
            ("Update", &["team"], false),
            ("Update", &[annotation::TEMPLATE_UID, annotation::HUB], false),
            ("Apply", &[annotation::TEMPLATE_UID], false),
        ] {
            let live = json!({"metadata": {"managedFields": [entry(operation, annotations)]}});
            assert_eq!(is_karmadas(&live), expected, "{operation} {annotations:?}");
        }
    }

    #[test]
    fn what_the_member_filled_in_is_not_taken() {
        let other = entry("Update", &["team"]);
        let mut entries = vec![entry("Update", &[annotation::TEMPLATE_UID]), other.clone()];
        let taken = take(&mut entries, &json!({"kind": "Job"}));
        assert_eq!(entries, [other]);
        assert_eq!(taken["f:spec"], json!({"f:parallelism": {}}));
        assert_eq!(taken["f:metadata"].get("f:finalizers"), None);
    }
}
