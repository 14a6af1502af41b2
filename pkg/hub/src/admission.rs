//! The mutating webhook, which applies defaults. It refuses only Lua that does not compile, and a
//! schedule that never comes. The apiserver does all other validation, which therefore works while this process is down.

pub(crate) mod authors;
pub(crate) mod fields;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::{
    Cluster, CronFederatedHPA, MetaExt, MultiClusterService, ResourceInterpreterCustomization,
    keys::label,
};
use flotilla_autoscaler::cron;
use flotilla_interpreter::lua::{self, Operation};
use flotilla_policy::{Override, Policy};
use flotilla_rollout::Rollout;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{defaults, helm_release};

/// Answers an AdmissionReview. `None` if `body` is not one.
pub fn review(body: &[u8]) -> Option<Vec<u8>> {
    let review: Value = serde_json::from_slice(body).ok()?;
    let request = &review["request"];
    let mut response = json!({"uid": request["uid"].as_str()?, "allowed": true});
    if let Some(error) =
        syntax_error(request).map(|error| error.to_string()).or(schedule_error(request))
    {
        response["allowed"] = false.into();
        response["status"] = json!({"code": 400, "message": error});
    } else if let Some(patch) = patch(request).filter(|patch| !patch.is_empty()) {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
    }
    serde_json::to_vec(&json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})).ok()
}

fn syntax_error(request: &Value) -> Option<lua::Error> {
    let script = ResourceInterpreterCustomization::deserialize(&request["object"]).ok()?;
    let mut given =
        Operation::ALL.into_iter().filter(|operation| operation.source(&script).is_some());
    given.find_map(|operation| lua::compile(&script, operation).err())
}

fn schedule_error(request: &Value) -> Option<String> {
    let (object, now) = (&request["object"], Timestamp::now());
    match request["kind"]["kind"].as_str()? {
        "RolloutPolicy" | "ClusterRolloutPolicy" => {
            Rollout::deserialize(object).ok()?.window_error(now)
        }
        "CronFederatedHPA" => {
            let rules = CronFederatedHPA::deserialize(object).ok()?.spec.rules;
            rules.iter().find_map(|rule| cron::next_run(rule, now).err())
        }
        _ => None,
    }
}

/// `None` for an object that does not decode, which the schema will refuse with a better message.
fn patch(request: &Value) -> Option<Vec<Value>> {
    let written = &request["object"];
    match request["kind"]["kind"].as_str()? {
        "Secret" => helm_release::author_patch(request).map(|patch| vec![patch]),
        "Cluster" => changes::<Cluster>(written, defaults::cluster),
        "MultiClusterService" => changes(written, |service: &mut MultiClusterService| {
            let stored = request["oldObject"]["metadata"]["labels"][label::SERVICE_ID].as_str();
            let id = service.metadata.label(label::SERVICE_ID).or(stored);
            let id = id.map_or_else(|| Uuid::new_v4().to_string(), Into::into);
            service.metadata.set_label(label::SERVICE_ID, Some(&id));
        }),
        "OverridePolicy" => changes(written, |policy: &mut Override| {
            defaults::selectors(&mut policy.spec.resource_selectors, &policy.metadata.namespace);
        }),
        "PropagationPolicy" | "ClusterPropagationPolicy" => {
            changes(written, |policy| default_policy(policy, &request["oldObject"]))
        }
        _ => None,
    }
}

fn default_policy(policy: &mut Policy, old: &Value) {
    match Policy::deserialize(old).ok() {
        // A replace that omits the ID keeps it.
        Some(old) => defaults::policy(policy, old.id()),
        None => {
            // A copy of another policy must not inherit its claims, unless they are copied with it.
            if !policy.metadata.is_migrating() {
                policy.metadata.set_label(policy.id_label(), None);
            }
            defaults::policy(policy, &Uuid::new_v4().to_string());
        }
    }
}

fn changes<T: DeserializeOwned + Serialize>(
    written: &Value,
    edit: impl FnOnce(&mut T),
) -> Option<Vec<Value>> {
    let mut object = T::deserialize(written).ok()?;
    let before = json!(object);
    edit(&mut object);
    let (after, mut edited) = (json!(object), written.clone());
    carry_over(&before, &after, &mut edited);
    let changed = ["/metadata/labels", "/metadata/finalizers", "/spec"]
        .into_iter()
        .filter(|path| before.pointer(path) != after.pointer(path));
    let add = |path| json!({"op": "add", "path": path, "value": edited.pointer(path)});
    Some(changed.map(add).collect())
}

/// Applies to `written` the edit from `before` to `after`. Fields that our types do not know are
/// kept, so that validation can refuse them.
fn carry_over(before: &Value, after: &Value, written: &mut Value) {
    match (before, after, written) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new), Value::Object(fields)) => {
            fields.retain(|name, _| new.contains_key(name) || !old.contains_key(name));
            for (name, value) in new {
                carry_over(&before[name], value, fields.entry(name).or_insert(value.clone()));
            }
        }
        (Value::Array(old), Value::Array(new), Value::Array(items)) if old.len() == new.len() => {
            for ((old, new), item) in old.iter().zip(new).zip(items) {
                carry_over(old, new, item);
            }
        }
        (_, _, written) => written.clone_from(after),
    }
}
