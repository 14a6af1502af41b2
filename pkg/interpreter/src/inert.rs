//! An apiserver acts on some objects just by storing them. The hub stores one that is meant for
//! members in an inert form, and [`restore`]s it for propagation.
//!
//! Where possible, that form only adds an entry to a list, which the user's next apply leaves alone.
//! A field that must change has its value kept in an annotation.

use flotilla_api::names::CONVERSION_PATH;
use serde_json::{Map, Value, json};

use crate::json::{items, items_mut, merge_patch, remove};

const ORIGINAL_FIELDS: &str = "flotilla.io/original-fields";
const CONVERSION: &str = "/spec/conversion/webhook/clientConfig";
const ANNOTATION: &str = "/metadata/annotations/flotilla.io~1original-fields";

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";

/// A kind that an apiserver acts on just by storing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Webhooks,
    ApiService,
    Crd,
    AdmissionPolicy,
    AdmissionPolicyBinding,
    FlowSchema,
    PriorityLevel,
}

/// Each kind's API version, name and plural.
pub const KINDS: [(Kind, &str, &str, &str); 8] = [
    (Kind::Webhooks, ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    (
        Kind::Webhooks,
        ADMISSION,
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    ),
    (Kind::AdmissionPolicy, ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    (
        Kind::AdmissionPolicyBinding,
        ADMISSION,
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
    ),
    (Kind::ApiService, "apiregistration.k8s.io/v1", "APIService", "apiservices"),
    (Kind::Crd, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"),
    (Kind::FlowSchema, FLOW_CONTROL, "FlowSchema", "flowschemas"),
    (
        Kind::PriorityLevel,
        FLOW_CONTROL,
        "PriorityLevelConfiguration",
        "prioritylevelconfigurations",
    ),
];

/// What the hub knows about one object.
#[derive(Default)]
pub struct InertFacts {
    /// A policy has claimed it.
    pub is_claimed: bool,
    /// The claiming policy selects it by name or label, not only by kind.
    pub is_singled_out: bool,
    /// The object's [`services`] that the hub cannot reach.
    pub unreachable: Vec<(String, String)>,
    /// The `clientConfig` by which the hub's apiserver has a CRD's conversions relayed.
    pub relay: Option<Value>,
    /// The hub does not serve an admission policy's `paramKind`.
    pub lacks_param_kind: bool,
}

impl Kind {
    pub fn of(object: &Value) -> Option<Self> {
        let (api_version, kind) = (&object["apiVersion"], &object["kind"]);
        KINDS.iter().find(|entry| api_version == entry.1 && kind == entry.2).map(|entry| entry.0)
    }

    /// The fields that change, each with its value in the hub.
    fn replaced(self) -> Vec<(&'static str, Value)> {
        match self {
            // With no Service the group is the hub's own, and empty.
            Self::ApiService => ["/spec/service", "/spec/caBundle", "/spec/insecureSkipTLSVerify"]
                .map(|field| (field, Value::Null))
                .into(),
            Self::Crd => vec![(CONVERSION, Value::Null)],
            // An unknown `paramKind` fails a request before any binding is matched.
            Self::AdmissionPolicy => vec![("/spec/failurePolicy", "Ignore".into())],
            // The stock `global-default` takes every request first.
            Self::FlowSchema => vec![("/spec/matchingPrecedence", 10000.into())],
            Self::PriorityLevel => vec![("/spec/limited/nominalConcurrencyShares", 0.into())],
            Self::Webhooks | Self::AdmissionPolicyBinding => Vec::new(),
        }
    }
}

fn never() -> Value {
    json!({"name": "flotilla.io/members-only", "expression": "false"})
}

fn everything() -> Value {
    json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"], "scope": "*"})
}

fn at<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}

/// Sets a field, and the maps above it that are missing. `None` removes it.
fn set(object: &mut Value, pointer: &str, value: Option<Value>) {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return };
    let key = key.replace("~1", "/");
    let Some(value) = value else { return remove(object, parent, &[&key]) };
    if at(object, parent).is_null() {
        set(object, parent, Some(json!({})));
    }
    crate::json::insert(object, parent, &key, value);
}

fn present(value: &Value) -> Option<Value> {
    (!value.is_null()).then(|| value.clone())
}

fn push(object: &mut Value, pointer: &str, entry: Value) {
    let mut entries = items(at(object, pointer)).to_vec();
    if !entries.contains(&entry) {
        entries.push(entry);
        set(object, pointer, Some(entries.into()));
    }
}

/// Whether the list had that entry.
fn pull(object: &mut Value, pointer: &str, entry: &Value) -> bool {
    let mut entries = items(at(object, pointer)).to_vec();
    let Some(index) = entries.iter().position(|other| other == entry) else { return false };
    entries.remove(index);
    set(object, pointer, (!entries.is_empty()).then(|| entries.into()));
    true
}

fn service_at(object: &Value, pointer: &str) -> Option<(String, String)> {
    let service = at(object, pointer);
    Some((service["namespace"].as_str()?.into(), service["name"].as_str()?.into()))
}

/// The Service of a restored CRD's conversion webhook.
pub fn conversion_service(crd: &Value) -> &Value {
    &at(crd, CONVERSION)["service"]
}

/// The namespace and name of each Service that an apiserver would call for a restored object.
pub fn services(kind: Kind, object: &Value) -> Vec<(String, String)> {
    let mut services = match kind {
        Kind::Webhooks => items(&object["webhooks"])
            .iter()
            .filter_map(|hook| service_at(hook, "/clientConfig/service"))
            .collect(),
        Kind::ApiService => Vec::from_iter(service_at(object, "/spec/service")),
        Kind::Crd => Vec::from_iter(service_at(conversion_service(object), "")),
        _ => Vec::new(),
    };
    services.sort();
    services.dedup();
    services
}

/// Converts a restored object, or a patch of webhooks, to the form that the hub stores.
pub fn make_inert(kind: Kind, object: &mut Value, facts: &InertFacts) {
    let is_unreachable = |service: &(String, String)| facts.unreachable.contains(service);
    let mut replaced = kind.replaced();
    let must_replace = match kind {
        Kind::Webhooks => {
            for hook in items_mut(object.get_mut("webhooks")) {
                let service = service_at(hook, "/clientConfig/service");
                if facts.is_singled_out || service.iter().any(is_unreachable) {
                    disable_webhook(hook);
                }
            }
            false
        }
        Kind::AdmissionPolicyBinding => {
            if facts.is_claimed {
                push(object, "/spec/matchResources/excludeResourceRules", everything());
                set(object, ANNOTATION, Some("{}".into()));
            }
            false
        }
        Kind::ApiService => services(kind, object).iter().any(is_unreachable),
        Kind::Crd => {
            replaced = Vec::from_iter(facts.relay.clone().map(|relay| (CONVERSION, relay)));
            facts.relay.is_some() && services(kind, object).iter().any(is_unreachable)
        }
        Kind::AdmissionPolicy => facts.is_claimed && facts.lacks_param_kind,
        Kind::FlowSchema | Kind::PriorityLevel => facts.is_claimed,
    };
    if must_replace {
        let originals =
            replaced.iter().filter_map(|(field, _)| Some((*field, present(at(object, field))?)));
        let originals = Value::from_iter(originals).to_string();
        replaced.iter().for_each(|(field, value)| set(object, field, present(value)));
        set(object, ANNOTATION, Some(originals.into()));
    }
}

fn disable_webhook(hook: &mut Value) {
    push(hook, "/matchConditions", never());
    if let Some(Value::Array(order)) = hook.get_mut("$setElementOrder/matchConditions") {
        order.retain(|entry| entry["name"] != never()["name"]);
        order.push(json!({"name": never()["name"]}));
    }
}

/// Undoes [`make_inert`]. A field that somebody has written since stays as they wrote it.
pub fn restore(kind: Kind, object: &mut Value) {
    let stored = at(object, ANNOTATION).as_str();
    let originals = stored.and_then(|text| serde_json::from_str::<Map<String, Value>>(text).ok());
    remove(object, "/metadata/annotations", &[ORIGINAL_FIELDS]);
    match (kind, originals) {
        (Kind::Webhooks, _) => {
            for hook in items_mut(object.get_mut("webhooks")) {
                pull(hook, "/matchConditions", &never());
            }
        }
        (_, None) => {}
        (Kind::AdmissionPolicyBinding, _) => {
            let defaults =
                json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}});
            if pull(object, "/spec/matchResources/excludeResourceRules", &everything())
                && [json!({}), defaults].contains(at(object, "/spec/matchResources"))
            {
                set(object, "/spec/matchResources", None);
            }
        }
        (_, Some(originals)) => {
            let (replaced, url) = (kind.replaced(), at(object, CONVERSION)["url"].as_str());
            let is_inert = match kind {
                Kind::Crd => url.is_some_and(|url| url.contains(CONVERSION_PATH)),
                _ => replaced.iter().all(|(field, value)| at(object, field) == value),
            };
            for (field, _) in replaced.iter().filter(|_| is_inert) {
                set(object, field, originals.get(*field).cloned());
            }
        }
    }
}

/// If a merge patch writes a field that the hub may replace, the restored object with that part applied.
pub fn patched(kind: Kind, stored: &Value, patch: &Value) -> Option<Value> {
    let fields =
        kind.replaced().into_iter().filter_map(|(field, _)| Some((field, patch.pointer(field)?)));
    let fields = Vec::from_iter(fields);
    let mut object = (!fields.is_empty()).then(|| stored.clone())?;
    restore(kind, &mut object);
    for (field, change) in fields {
        let value = merged(at(&object, field), change);
        set(&mut object, field, present(&value));
    }
    Some(object)
}

/// Edits a merge patch so that it sets the replaced fields to their values in `wanted`.
pub fn redirect(kind: Kind, patch: &mut Value, stored: &Value, wanted: &Value) {
    for field in kind.replaced().into_iter().map(|(field, _)| field).chain([ANNOTATION]) {
        set(patch, field, merge_patch(at(stored, field), at(wanted, field)));
    }
}

fn merged(old: &Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else { return patch.clone() };
    let mut fields = old.as_object().cloned().unwrap_or_default();
    fields.extend(changes.iter().map(|(key, change)| (key.clone(), merged(&old[key], change))));
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

#[cfg(test)]
mod tests;
