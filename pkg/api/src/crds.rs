use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    Cluster, ClusterOverridePolicy, ClusterPropagationPolicy, ClusterResourceBinding,
    ClusterRolloutPolicy, ClusterTaintPolicy, CronFederatedHPA, FederatedHPA,
    FederatedResourceQuota, MultiClusterIngress, MultiClusterService, OverridePolicy,
    PropagationPolicy, Remedy, ResourceBinding, ResourceInterpreterCustomization,
    ResourceInterpreterWebhookConfiguration, ResourceRegistry, ResourceSnapshot, RolloutPolicy,
    RolloutRevision, Tenant, Work, WorkloadRebalancer, rules,
};

/// The definition of every kind in this crate.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        with_rules(Cluster::crd(), rules::cluster()),
        PropagationPolicy::crd(),
        ClusterPropagationPolicy::crd(),
        ResourceBinding::crd(),
        ClusterResourceBinding::crd(),
        Work::crd(),
        OverridePolicy::crd(),
        ClusterOverridePolicy::crd(),
        ResourceInterpreterCustomization::crd(),
        WorkloadRebalancer::crd(),
        ClusterTaintPolicy::crd(),
        Remedy::crd(),
        RolloutPolicy::crd(),
        ClusterRolloutPolicy::crd(),
        RolloutRevision::crd(),
        ResourceSnapshot::crd(),
        FederatedResourceQuota::crd(),
        Tenant::crd(),
        FederatedHPA::crd(),
        CronFederatedHPA::crd(),
        with_rules(MultiClusterService::crd(), rules::multi_cluster_service()),
        MultiClusterIngress::crd(),
        ResourceRegistry::crd(),
        ResourceInterpreterWebhookConfiguration::crd(),
    ];
    crds.iter_mut().flat_map(schemas).for_each(follow_conventions);
    let is_policy = |kind: &str| kind.ends_with("Policy") || kind == "Tenant";
    let policies = crds.iter_mut().filter(|crd| is_policy(&crd.spec.names.kind));
    for schema in policies.flat_map(schemas) {
        keep_unknown_fields(schema);
        start_unobserved(schema);
    }
    crds
}

/// Only a rule at the root can read an object's name.
fn with_rules(mut crd: CustomResourceDefinition, rules: Vec<Value>) -> CustomResourceDefinition {
    for schema in schemas(&mut crd) {
        schema.x_kubernetes_validations = serde_json::from_value(json!(rules)).ok();
    }
    crd
}

/// Helm and Flux take an object with no status for ready, so a new policy must have one.
fn start_unobserved(schema: &mut JSONSchemaProps) {
    if let Some(status) = schema.properties.as_mut().and_then(|fields| fields.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
}

/// Keeps unknown fields, so admission can refuse a typo. Pruning one could widen the policy.
fn keep_unknown_fields(schema: &mut JSONSchemaProps) {
    if let Some(fields) = &mut schema.properties {
        schema.x_kubernetes_preserve_unknown_fields = Some(true);
        let written = fields.iter_mut().filter(|(name, _)| *name != "status");
        written.for_each(|(_, field)| keep_unknown_fields(field));
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        keep_unknown_fields(items);
    }
}

pub(crate) fn schemas(
    crd: &mut CustomResourceDefinition,
) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// Removes what Rust's types add to a schema and Kubernetes APIs do not have: nulls that are
/// stored rather than dropped, and unsigned formats.
fn follow_conventions(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if schema.format.as_deref() == Some("uint32") {
        schema.format = Some("int32".into());
        schema.maximum.get_or_insert(i32::MAX.into());
    }
    if let Some(description) = &mut schema.description {
        *description = description.replace('\n', " ");
    }
    let fields = schema.properties.iter_mut().flat_map(|fields| fields.values_mut());
    fields.for_each(follow_conventions);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        follow_conventions(items);
    }
}
