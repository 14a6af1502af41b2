//! The patterns and CEL rules that the schemas carry.
//!
//! A rule about a URL sits on the enclosing object: the apiserver quotes the value that a rule
//! is attached to, and a URL can hold a password.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::names;

pub const NAMESPACE: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
pub const CLUSTER_NAME: &str = "^[a-z0-9]([-a-z0-9]{0,46}[a-z0-9])?$";
pub const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";
pub const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

pub const SERVICE_NAME: &str = "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$";
pub const HOST: &str = r"^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub const QUALIFIED_NAME: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?){2,}$";
pub const OPERATION: &str = r"^(\*|Interpret(Replica|Component|Status|Health|Dependency)|ReviseReplica|Retain|AggregateStatus)$";

pub const POINTER: &str = "^(/([^~/]|~[01])*)+$";

pub const DURATION: &str = "^([0-9]{1,6}[smhd]){1,4}$";
pub const POSITIVE_DURATION: &str = "^[1-9][0-9]{0,5}[smhd]([0-9]{1,6}[smhd]){0,3}$";

pub fn count_or_percentage<const MINIMUM: u8>(_: &mut SchemaGenerator) -> Schema {
    let pattern = format!("^([{MINIMUM}-9]|[1-9][0-9]|100)%$");
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": MINIMUM, "maximum": i32::MAX, "pattern": pattern})
}

/// Gives an object and each of its fields a default, so that one which is partly written is completed.
pub fn defaults(complete: impl serde::Serialize) -> impl FnMut(&mut Schema) {
    let complete = json!(complete);
    move |schema| {
        for (name, value) in complete.as_object().into_iter().flatten() {
            if let Some(field) = schema.pointer_mut(&format!("/properties/{name}")) {
                field["default"] = value.clone();
            }
        }
        schema.insert("default".into(), complete.clone());
    }
}

fn rule(field: &str, rule: &str, message: &str) -> Value {
    json!({"fieldPath": format!(".{field}"), "rule": rule, "message": message})
}

pub fn cluster() -> Vec<Value> {
    vec![json!({
        "rule": format!("self.metadata.name.matches('{CLUSTER_NAME}')"),
        "message": format!("metadata.name must be {}", names::CLUSTER_RULE),
    })]
}

pub fn cluster_spec() -> Vec<Value> {
    vec![
        rule(
            "apiEndpoint",
            "!has(self.apiEndpoint) || self.apiEndpoint == '' || (isURL(self.apiEndpoint) && self.apiEndpoint.matches('^https?://[^/?#@]+(/[^?#]*)?$'))",
            "must be a URL such as https://host:6443, without user, query or fragment",
        ),
        rule(
            "proxyURL",
            "!has(self.proxyURL) || self.proxyURL == '' || (isURL(self.proxyURL) && self.proxyURL.matches('^(https?|socks5)://[^/?#]+/?$'))",
            "must be an http, https or socks5 URL such as http://host:3128",
        ),
        rule(
            "zone",
            "!has(self.zone) || self.zone == '' || !has(self.zones) || size(self.zones) == 0",
            "cannot be set together with zones",
        ),
        rule(
            "syncMode",
            "self.syncMode == 'Push' || !(has(self.secretRef) || has(self.impersonatorSecretRef) || has(self.proxyHeader) || self.?apiEndpoint.orValue('') != '' || self.?proxyURL.orValue('') != '' || self.?insecureSkipTLSVerification.orValue(false))",
            "the hub never dials a Pull cluster, so it takes no endpoint, proxy, TLS or Secret field",
        ),
    ]
}

pub fn label_requirement() -> Vec<Value> {
    vec![rule(
        "values",
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        "In and NotIn need values; Exists and DoesNotExist take none",
    )]
}

/// Applies the rules to one list only: a Pod's tolerations, of the same type, need none.
pub fn cluster_tolerations(list: &mut Schema) {
    if let Some(item) = list.get_mut("items").and_then(Value::as_object_mut) {
        item.insert("x-kubernetes-validations".into(), cluster_toleration().into());
    }
}

fn cluster_toleration() -> Vec<Value> {
    vec![
        rule(
            "operator",
            "!has(self.operator) || self.operator in ['', 'Equal', 'Exists']",
            "must be Equal or Exists",
        ),
        rule(
            "effect",
            "!has(self.effect) || self.effect in ['', 'NoSchedule', 'PreferNoSchedule', 'NoExecute']",
            "must be NoSchedule, PreferNoSchedule or NoExecute",
        ),
    ]
}

pub fn placement() -> Vec<Value> {
    vec![rule(
        "clusterAffinities",
        "!has(self.clusterAffinity) || size(self.?clusterAffinities.orValue([])) == 0",
        "cannot be set together with clusterAffinity",
    )]
}

pub fn suspension() -> Vec<Value> {
    vec![rule(
        "dispatchingOnClusters",
        "!self.?dispatching.orValue(false) || size(self.?dispatchingOnClusters.?clusterNames.orValue([])) == 0",
        "cannot name clusters while dispatching is suspended on all of them",
    )]
}

pub fn propagation_spec() -> Vec<Value> {
    vec![
        rule("schedulerName", "self.schedulerName == oldSelf.schedulerName", "cannot be changed"),
        rule(
            "propagateDeps",
            "!self.?failover.?application.hasValue() || self.?propagateDeps.orValue(false) || self.?association.orValue(false)",
            "must be true for application failover",
        ),
    ]
}

pub fn application_failover() -> Vec<Value> {
    vec![rule(
        "gracePeriodSeconds",
        "!has(self.gracePeriodSeconds) || self.purgeMode in ['Gracefully', 'Graciously']",
        "applies only to purgeMode Gracefully",
    )]
}

pub fn stages() -> Vec<Value> {
    let rules = [
        (
            "self.all(stage, self.exists_one(other, other.name == stage.name))",
            "each name may appear only once",
        ),
        (
            "self.all(stage, has(stage.clusters) || stage.name == self[size(self) - 1].name)",
            "a stage without clusters takes all that are left, so it must be the last",
        ),
        (
            "self.all(stage, stage.name != 'rest' || !has(stage.clusters))",
            "the stage named rest has the clusters that are left, so it takes no clusters field",
        ),
    ];
    rules.map(|(rule, message)| json!({"rule": rule, "message": message})).into()
}

pub fn one_of(first: &str, second: &str) -> Vec<Value> {
    let rule = format!("has(self.{first}) != has(self.{second})");
    vec![json!({"rule": rule, "message": format!("give either {first} or {second}")})]
}

pub fn multi_cluster_service() -> Vec<Value> {
    vec![json!({
        "rule": format!("self.metadata.name.matches('{SERVICE_NAME}')"),
        "message": "metadata.name must be that of a Service: at most 63 lower-case letters, digits and inner hyphens, starting with a letter",
    })]
}

pub fn multi_cluster_service_spec() -> Vec<Value> {
    vec![
        rule("types", "self.types == oldSelf.types", "cannot be changed"),
        rule(
            "ports",
            "!has(self.ports) || self.ports.all(one, !has(one.name) || self.ports.exists_one(other, has(other.name) && other.name == one.name))",
            "each name may appear only once",
        ),
    ]
}

pub fn ingress_spec() -> Vec<Value> {
    vec![rule(
        "rules",
        "has(self.defaultBackend) || (has(self.rules) && size(self.rules) > 0)",
        "give rules or a defaultBackend",
    )]
}

pub fn ingress_rule() -> Vec<Value> {
    vec![rule("host", "!has(self.host) || !isIP(self.host)", "must be a DNS name, not an address")]
}

pub fn ingress_path() -> Vec<Value> {
    vec![rule(
        "path",
        "self.pathType == 'ImplementationSpecific' || (has(self.path) && self.path != '')",
        "Exact and Prefix need a path that starts with /",
    )]
}

pub fn open_search() -> Vec<Value> {
    vec![rule(
        "addresses",
        "self.addresses.all(address, isURL(address) && address.matches('^https?://[^/?#@]+(/[^?#]*)?$'))",
        "each must be an http or https URL, without user, query or fragment",
    )]
}

pub fn webhook() -> Vec<Value> {
    let versions = "'v1alpha1' in self.interpreterContextVersions";
    vec![rule("interpreterContextVersions", versions, "must include v1alpha1")]
}

pub fn webhook_client() -> Vec<Value> {
    let url = rule(
        "url",
        "!has(self.url) || (isURL(self.url) && self.url.matches('^https://[^/?#@]+(/[^?#]*)?$'))",
        "must be an https URL, without user, query or fragment",
    );
    [one_of("url", "service"), vec![url]].concat()
}

pub fn webhook_rule() -> Vec<Value> {
    let alone = "size(self.operations) == 1 || !('*' in self.operations)";
    vec![rule("operations", alone, "* must stand alone")]
}
