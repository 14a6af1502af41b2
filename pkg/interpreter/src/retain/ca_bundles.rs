//! The CA that an add-on injects into its webhooks, CRDs and APIServices in each member.

use flotilla_api::{keys::annotation, names};
use serde_json::Value;

use crate::json::{self, group_kind, items, set_annotation};

/// No certificate is shorter than this in base64, so a shorter bundle is a placeholder.
const MIN_BUNDLE_CHARS: usize = 200;

/// Keeps the member's bundles, unless the template has a real one that was not sent before. An
/// annotation lists the hashes of the bundles already sent.
pub fn keep(desired: &mut Value, observed: &Value) {
    let earlier = json::annotation(observed, annotation::SENT_ENTRIES);
    let mut sent = Vec::new();
    for (pointer, injected) in places(desired, observed) {
        // Sent bundles are tracked for each webhook separately.
        let name_pointer = pointer.replace("/clientConfig/caBundle", "/name");
        let webhook = desired.pointer(&name_pointer).filter(|_| name_pointer != pointer);
        let webhook = webhook.and_then(Value::as_str).unwrap_or_default().to_owned();
        let Some(Value::String(bundle)) = desired.pointer_mut(&pointer) else { continue };
        let hash = format!("{:x}", names::fnv1a(&(webhook + bundle)));
        let is_real = bundle.len() >= MIN_BUNDLE_CHARS;
        let is_new = is_real && !earlier.unwrap_or_default().split(',').any(|old| old == hash);
        sent.extend(is_real.then_some(hash));
        if let Some(injected) = injected.filter(|_| !is_new) {
            *bundle = injected.into();
        }
    }
    if !sent.is_empty() {
        sent.dedup();
        set_annotation(desired, annotation::SENT_ENTRIES, &sent.join(","));
    }
}

/// The pointer to each bundle that `desired` may have, and the member's value for it.
fn places<'a>(desired: &Value, observed: &'a Value) -> Vec<(String, Option<&'a str>)> {
    let at =
        |pointer: &str| vec![(pointer.into(), observed.pointer(pointer).and_then(Value::as_str))];
    match group_kind(desired) {
        ("apiextensions.k8s.io", _) => at("/spec/conversion/webhook/clientConfig/caBundle"),
        ("apiregistration.k8s.io", _) => at("/spec/caBundle"),
        ("admissionregistration.k8s.io", _) => {
            let place = |(index, ours): (usize, &Value)| {
                let mut theirs = items(&observed["webhooks"]).iter();
                let same = theirs.find(|webhook| webhook["name"] == ours["name"]);
                let injected = same.and_then(|same| same["clientConfig"]["caBundle"].as_str());
                (format!("/webhooks/{index}/clientConfig/caBundle"), injected)
            };
            items(&desired["webhooks"]).iter().enumerate().map(place).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Interpreter;

    #[test]
    fn a_webhook_takes_the_bundle_that_another_already_has() {
        let with = |letters: [&str; 2]| {
            let webhook = |(name, letter): (&str, &str)| json!({"name": name, "clientConfig": {"caBundle": letter.repeat(900)}});
            let webhooks = Vec::from_iter(["a", "b"].into_iter().zip(letters).map(webhook));
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "webhooks": webhooks})
        };
        let live = Interpreter::default().retain(&with(["A", "B"]), None).unwrap();
        let merged = Interpreter::default().retain(&with(["B", "B"]), Some(&live)).unwrap();
        assert_eq!(merged["webhooks"], with(["B", "B"])["webhooks"]);
    }

    #[test]
    fn an_injected_ca_stays_until_the_template_brings_another() {
        let config = json!({"clientConfig": {"caBundle": ""}, "name": "hook"});
        let kinds = [
            ("apiextensions.k8s.io/v1", "/spec/conversion/webhook/clientConfig/caBundle"),
            ("apiregistration.k8s.io/v1", "/spec/caBundle"),
            ("admissionregistration.k8s.io/v1", "/webhooks/0/clientConfig/caBundle"),
        ];
        let [first, second, injected] = ["A", "B", "C"].map(|letter| letter.repeat(900));
        for (api_version, pointer) in kinds {
            let spec = json!({"caBundle": "", "conversion": {"webhook": config}});
            let object = json!({"apiVersion": api_version, "spec": spec, "webhooks": [config]});
            let with = |mut object: Value, bundle: &str| {
                *object.pointer_mut(pointer).unwrap() = bundle.into();
                object
            };
            let retained = |bundle, live: Option<&Value>| {
                Interpreter::default().retain(&with(object.clone(), bundle), live).unwrap()
            };
            for (created, edited, expected) in [
                ("Cg==", "Cg==", &injected),
                (&*first, &*first, &injected),
                (&*first, &*second, &second),
                ("Cg==", &*first, &first),
            ] {
                let live = with(retained(created, None), &injected);
                let merged = retained(edited, Some(&live));
                assert_eq!(merged.pointer(pointer).unwrap(), expected, "{api_version}");
            }
        }
    }
}
