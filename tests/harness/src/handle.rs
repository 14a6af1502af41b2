//! One object of a cluster, and what tests wait for in it.

use flotilla_control::Error;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{Cluster, assert_contains, block_on, condition, text, uid};

/// Names an object, which need not exist. A `path` is a JSON pointer, such as `/spec/replicas`.
pub struct ObjectHandle<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) kind: &'a str,
    pub namespace: String,
    pub name: String,
}

impl ObjectHandle<'_> {
    /// How kubectl names a namespaced object.
    pub fn target(&self) -> String {
        format!("-n {} {}/{}", self.namespace, self.kind, self.name)
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self) -> Value {
        self.cluster.get(self.kind, &self.namespace, &self.name)
    }

    /// Adds a label in a dry run, which shows whether an admission policy is in effect.
    pub fn try_edit(&self) -> Result<Value, Error> {
        let (namespace, name) = (Some(self.namespace.clone()), Some(self.name.clone()));
        let metadata = ObjectMeta { namespace, name, ..ObjectMeta::default() };
        let label = json!({"metadata": {"labels": {"a": "b"}}});
        block_on(self.cluster.api(self.kind).unwrap().patch_at(&metadata, "?dryRun=All", label))
    }

    #[track_caller]
    pub fn until(&self, test: impl Fn(&Value) -> bool) -> Value {
        self.cluster.until(self.kind, &self.namespace, &self.name, test)
    }

    #[track_caller]
    pub fn until_present(&self) -> Value {
        self.until(|_| true)
    }

    #[track_caller]
    pub fn until_gone(&self) {
        self.cluster.until_gone(self.kind, &self.namespace, &self.name);
    }

    #[track_caller]
    pub fn until_deleting(&self) {
        self.until(is_deleting);
    }

    /// Waits for a successor to `old` in which a condition of this type is true.
    #[track_caller]
    pub fn until_replaced(&self, old: &Value, type_: &str) {
        self.until(|new| uid(new) != uid(old) && condition(new, type_)["status"] == "True");
    }

    /// A missing field counts as null.
    #[track_caller]
    pub fn until_field(&self, path: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        self.until(|object| *field(object, path) == expected)
    }

    #[track_caller]
    pub fn until_field_contains(&self, path: &str, expected: &str) -> Value {
        self.until(|object| text(field(object, path)).contains(expected))
    }

    #[track_caller]
    pub fn until_set(&self, path: &str) -> Value {
        self.until(|object| !field(object, path).is_null())
    }

    /// Waits until a condition has the status given, and returns the condition.
    #[track_caller]
    pub fn until_condition(&self, type_: &str, status: &str) -> Value {
        condition(&self.until(|object| condition(object, type_)["status"] == status), type_).clone()
    }

    /// Waits until a condition is false, and asserts that its message then contains `why`.
    #[track_caller]
    pub fn until_false(&self, type_: &str, why: &str) {
        assert_contains(text(&self.until_condition(type_, "False")["message"]), why);
    }

    /// Waits until a condition's message contains `expected`, and returns the whole message.
    #[track_caller]
    pub fn until_message(&self, type_: &str, expected: &str) -> String {
        let message = |object: &Value| text(&condition(object, type_)["message"]).to_owned();
        message(&self.until(|object| message(object).contains(expected)))
    }

    #[track_caller]
    pub fn until_no_condition(&self, type_: &str) {
        self.until(|object| condition(object, type_).is_null());
    }
}

fn field<'a>(object: &'a Value, path: &str) -> &'a Value {
    object.pointer(path).unwrap_or(&Value::Null)
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The first container of a workload's Pods.
pub fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

/// The name of the policy that claims a template, or the empty string.
pub fn claimant(template: &Value) -> &str {
    let annotations = &template["metadata"]["annotations"];
    let own = annotations.get("propagationpolicy.karmada.io/name");
    text(own.unwrap_or(&annotations["clusterpropagationpolicy.karmada.io/name"]))
}
