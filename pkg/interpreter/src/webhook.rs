//! What an interpreter webhook is asked, and what its response means. A [`Caller`] does the I/O.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::{
    MetaExt, ResourceInterpreterWebhookConfiguration as Configuration,
    webhook::{Webhook, WebhookRule},
};
use json_patch::PatchOperation;
use serde_json::{Value, json};

use crate::lua::{Error, Operation};

const MAX_COPIES: usize = 100;
const MAX_DEPTH: usize = 100;
const MAX_PATCHED_BYTES: usize = 3 << 20;

/// One webhook of a configuration.
#[derive(Clone)]
pub struct Hook {
    pub configuration: Arc<Configuration>,
    index: usize,
}

/// Decisions do no I/O, so a caller answers from memory, and fetches what it lacks for the next try.
pub trait Caller: Send + Sync {
    /// The `response` to a `request`, which has no UID yet. The error says why there is none.
    fn response(&self, hook: &Hook, request: &Value) -> Result<Arc<Value>, String>;
    /// Is told of each operation that failed, since some decisions go on without its result.
    fn failed(&self, error: &Error);
}

/// For a program that is not to reach the webhooks.
pub struct NoCaller;

impl NoCaller {
    pub const CAUSE: &str =
        "only the hub and its agents call webhooks, so the result is not known here";
}

impl Caller for NoCaller {
    fn response(&self, _: &Hook, _: &Value) -> Result<Arc<Value>, String> {
        Err(Self::CAUSE.into())
    }

    fn failed(&self, _: &Error) {}
}

impl Hook {
    /// The webhooks that have a rule for a kind, in the order in which they count.
    pub(crate) fn all(
        configurations: &[Arc<Configuration>],
        api_version: &str,
        kind: &str,
    ) -> Vec<Self> {
        let each = |own: &Arc<Configuration>| {
            Vec::from_iter(
                (0..own.webhooks.len()).map(|index| Self { configuration: own.clone(), index }),
            )
        };
        let mut hooks = Vec::from_iter(configurations.iter().flat_map(each));
        hooks.retain(|hook| hook.rules(api_version, kind).next().is_some());
        hooks.sort_by_cached_key(Self::to_string);
        hooks
    }

    pub fn webhook(&self) -> &Webhook {
        &self.configuration.webhooks[self.index]
    }

    fn rules(&self, api_version: &str, kind: &str) -> impl Iterator<Item = &WebhookRule> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let has =
            |list: &[String], wanted: &str| list.iter().any(|item| item == "*" || item == wanted);
        self.webhook().rules.iter().filter(move |rule| {
            has(&rule.api_groups, group)
                && has(&rule.api_versions, version)
                && has(&rule.kinds, kind)
        })
    }

    /// `*` leaves out InterpretComponent, which Karmada does not send by default and older webhooks refuse.
    pub(crate) fn covers(&self, operation: Operation, api_version: &str, kind: &str) -> bool {
        let mut listed = self.rules(api_version, kind).flat_map(|rule| &rule.operations);
        listed.any(|own| {
            own == name_of(operation) || (own == "*" && operation != Operation::Components)
        })
    }

    /// Takes a script's arguments, and returns what that script would.
    pub(crate) fn call(
        &self,
        caller: &dyn Caller,
        operation: Operation,
        arguments: &[&Value],
    ) -> Result<Value, String> {
        let [object, second] =
            [0, 1].map(|index| arguments.get(index).copied().unwrap_or(&Value::Null));
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let mut request = json!({
            "kind": {"group": group, "version": version, "kind": object["kind"]},
            "name": object["metadata"]["name"],
            "namespace": object["metadata"]["namespace"].as_str().unwrap_or_default(),
            "operation": name_of(operation),
            "object": object,
        });
        match operation {
            Operation::Revise => request["replicas"] = second.clone(),
            Operation::Retain => request["observedObject"] = second.clone(),
            Operation::Aggregate => request["aggregatedStatus"] = second.clone(),
            _ => {}
        }
        results(operation, object, &*caller.response(self, &request)?)
    }
}

impl std::fmt::Display for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.configuration.metadata.name(), self.webhook().name)
    }
}

pub(crate) fn name_of(operation: Operation) -> &'static str {
    match operation {
        Operation::Replicas => "InterpretReplica",
        Operation::Components => "InterpretComponent",
        Operation::Revise => "ReviseReplica",
        Operation::Retain => "Retain",
        Operation::Reflect => "InterpretStatus",
        Operation::Aggregate => "AggregateStatus",
        Operation::Health => "InterpretHealth",
        Operation::Dependencies => "InterpretDependency",
    }
}

fn results(operation: Operation, object: &Value, response: &Value) -> Result<Value, String> {
    let required = |field: &str| {
        Some(&response[field])
            .filter(|own| !own.is_null())
            .ok_or_else(|| format!("its response lacks {field}"))
    };
    Ok(match operation {
        Operation::Replicas => json!([required("replicas")?, response["replicaRequirements"]]),
        Operation::Components => json!([response["components"]]),
        Operation::Reflect => json!([required("rawStatus")?]),
        Operation::Health => json!([required("healthy")?]),
        Operation::Dependencies => json!([response["dependencies"]]),
        Operation::Revise | Operation::Retain | Operation::Aggregate => {
            json!([patched(object, response)?])
        }
    })
}

fn fits(object: &Value) -> bool {
    let text = object.to_string();
    text.len() <= MAX_PATCHED_BYTES && serde_json::from_str::<Value>(&text).is_ok()
}

fn patched(object: &Value, response: &Value) -> Result<Value, String> {
    let mut object = object.clone();
    let Some(encoded) = response["patch"].as_str().filter(|patch| !patch.is_empty()) else {
        return Ok(object);
    };
    if response["patchType"] != "JSONPatch" {
        return Err("a patch needs patchType: JSONPatch".into());
    }
    let text = BASE64_STANDARD.decode(encoded).ok();
    let patch = text.and_then(|text| serde_json::from_slice::<json_patch::Patch>(&text).ok());
    let patch = patch.ok_or("its patch is not a JSON Patch in base64")?;
    let mut copies = 0;
    for operation in patch.iter() {
        let is_copy = matches!(operation, PatchOperation::Copy(_) | PatchOperation::Move(_));
        copies += usize::from(is_copy);
        if copies > MAX_COPIES || operation.path().count() > MAX_DEPTH {
            return Err(format!(
                "its patch copies or moves over {MAX_COPIES} times, or has a path of over {MAX_DEPTH} parts"
            ));
        }
        // This is the variant without an undo, which a clone does not need.
        json_patch::patch_unsafe(&mut object, std::slice::from_ref(operation))
            .map_err(|error| format!("its patch does not apply: {error}"))?;
        // Each copy can double the size, and each move add to the depth.
        if is_copy && !fits(&object) {
            return Err("its patch makes the object too large or too deep".into());
        }
    }
    Ok(object)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use flotilla_api::{binding::TargetCluster, work::Health};

    use super::*;
    use crate::Interpreter;

    /// Gives one response, and notes who was asked what.
    struct Fixed(Value, Mutex<Vec<String>>);

    impl Caller for Fixed {
        fn response(&self, hook: &Hook, request: &Value) -> Result<Arc<Value>, String> {
            self.1
                .lock()
                .unwrap()
                .push(format!("{hook} {}", request["operation"].as_str().unwrap()));
            Ok(Arc::new(self.0.clone()))
        }

        fn failed(&self, error: &Error) {
            self.1.lock().unwrap().push(error.cause.clone());
        }
    }

    fn interpreter(response: Value) -> (Interpreter, Arc<Fixed>) {
        let configuration = |name: &str, kind: &str, operation: &str| {
            let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "kinds": [kind], "operations": [operation]});
            let hook = json!({"name": "a.b.c", "clientConfig": {}, "interpreterContextVersions": [], "rules": [rule]});
            Arc::new(
                serde_json::from_value(json!({"metadata": {"name": name}, "webhooks": [hook]}))
                    .unwrap(),
            )
        };
        let all = [
            configuration("late", "Game", "*"),
            configuration("early", "*", "InterpretHealth"),
            configuration("apart", "Other", "*"),
        ];
        let caller = Arc::new(Fixed(response, Mutex::default()));
        let interpreter = Interpreter::new("example.io/v1", "Game", Vec::new(), None);
        (interpreter.with_webhooks(&all, caller.clone()), caller)
    }

    fn game() -> Value {
        json!({"apiVersion": "example.io/v1", "kind": "Game", "metadata": {"name": "go"}, "spec": {"size": 6}})
    }

    #[test]
    fn the_first_webhook_with_a_rule_for_the_operation_is_asked() {
        let (interpreter, caller) = interpreter(json!({"replicas": 6, "healthy": false}));
        assert_eq!(interpreter.demand(&game()).unwrap().replicas, Some(6));
        assert_eq!(interpreter.health(&game()), Ok(Health::Unhealthy));
        assert_eq!(interpreter.known_dependencies(&game()), []);
        assert_eq!(
            *caller.1.lock().unwrap(),
            ["late/a.b.c InterpretReplica", "early/a.b.c InterpretHealth"]
        );
    }

    #[test]
    fn a_patch_applies_or_is_reported_as_a_failure() {
        let encoded = |patch: Value| json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())});
        let patch = |path: &str| encoded(json!([{"op": "replace", "path": path, "value": 2}]));
        let doubling =
            (0..40).map(|to| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{to}")}));
        let moved = json!({"op": "move", "from": "/spec/size", "path": "/spec"});
        for (response, expected) in [
            (patch("/spec/size"), Ok(2)),
            (json!({}), Ok(6)),
            (patch("/spec/absent/size"), Err("does not apply")),
            (patch("/metadata/name"), Err("the object that it was given")),
            (encoded(doubling.collect()), Err("too large")),
            (encoded(json!([moved, {"op": "remove", "path": "/absent"}])), Err("does not apply")),
            (patch(&"/spec".repeat(101)), Err("100 parts")),
            (json!({"patch": "W10="}), Err("patchType")),
            (json!({"patchType": "JSONPatch", "patch": "?"}), Err("base64")),
        ] {
            let ((interpreter, caller), mut object) = (interpreter(response), game());
            let division = [TargetCluster { name: "a".into(), replicas: Some(2) }];
            let assigned = interpreter.assign(&mut object, "a", &division, "");
            let told = caller.1.lock().unwrap().pop().unwrap();
            match expected {
                Ok(size) => assert_eq!((assigned, &object["spec"]["size"]), (Ok(()), &json!(size))),
                Err(why) => assert!(assigned.is_err() && told.contains(why), "{told}"),
            }
        }
    }

    #[test]
    fn a_response_without_its_result_is_a_failure_and_never_a_zero() {
        let (interpreter, _) = interpreter(json!({}));
        assert!(interpreter.demand(&game()).unwrap_err().cause.contains("replicas"));
        assert!(interpreter.health(&game()).is_err() && interpreter.reflect(&game()).is_err());
    }
}
