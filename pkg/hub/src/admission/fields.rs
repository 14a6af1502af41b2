//! Refusing a policy with an unknown field, whatever validation its client asks for.
//!
//! An apiserver drops such a field before admission, and a placement that has lost its misspelt
//! `clusterNames` means every cluster. So the policies' schemas keep unknown fields for this rule to see.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use serde_json::{Value, json};

/// A ValidatingAdmissionPolicy for each schema that keeps unknown fields.
pub fn admission_policies(crds: &[CustomResourceDefinition]) -> Vec<Value> {
    // A kind shares a policy with its cluster-scoped form, since an apiserver compiles them slowly.
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for crd in crds {
        let schemas = crd.spec.versions.iter().flat_map(|version| &version.schema);
        let mut expressions = Vec::new();
        for schema in schemas.flat_map(|schema| &schema.open_api_v3_schema) {
            visit(schema, "", &mut expressions);
        }
        if !expressions.is_empty() {
            kinds.entry((&crd.spec.group, expressions)).or_default().push(&crd.spec.names.plural);
        }
    }
    let policy = |((group, expressions), plurals): ((_, Vec<_>), Vec<_>)| {
        let variable =
            |(index, expression)| json!({"name": format!("at{index}"), "expression": expression});
        let mut variables = Vec::from_iter(expressions.iter().enumerate().map(variable));
        let all = Vec::from_iter((0..variables.len()).map(|index| format!("variables.at{index}")));
        variables.push(
            json!({"name": "unknown", "expression": format!("[{}].join('')", all.join(", "))}),
        );
        let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": plurals});
        json!({
            "metadata": {"name": format!("{}.fields.flotilla.io", plurals[0])},
            "spec": {
                "matchConstraints": {"resourceRules": [rule]},
                "variables": variables,
                "validations": [{
                    "expression": "variables.unknown == ''",
                    "message": "it has unknown fields",
                    "messageExpression": "variables.unknown.substring(2)",
                }],
            },
        })
    };
    kinds.into_iter().map(policy).collect()
}

/// Adds an expression for each map at or below `path`, which is like `spec.overrideRules[].`.
fn visit(schema: &JSONSchemaProps, path: &str, expressions: &mut Vec<String>) {
    let keeps_unknown = schema.x_kubernetes_preserve_unknown_fields == Some(true);
    let Some(fields) = schema.properties.as_ref().filter(|_| keeps_unknown) else { return };
    let mut known = Vec::from_iter(fields.keys().map(String::as_str));
    if path.is_empty() {
        known.extend(["apiVersion", "kind", "metadata"]);
    }
    expressions.push(unknown_fields(path, &known));
    for (name, field) in fields {
        match &field.items {
            Some(JSONSchemaPropsOrArray::Schema(item)) => {
                visit(item, &format!("{path}{name}[]."), expressions)
            }
            _ => visit(field, &format!("{path}{name}."), expressions),
        }
    }
}

/// CEL for a string that names each unknown field at `path`, after a comma and a space.
fn unknown_fields(path: &str, known: &[&str]) -> String {
    let (mut cel, mut lists) = ("optional.of(dyn(object))".to_owned(), 0);
    for step in path.split_terminator('.') {
        cel += &format!("[?'{}']", step.trim_end_matches("[]"));
        if step.ends_with("[]") {
            cel += ".orValue([]).map(item, optional.of(dyn(item))";
            lists += 1;
        }
    }
    let (known, ends) = (json!(known), ").join('')".repeat(lists + 1));
    format!(
        r#"{cel}.orValue({{}}).map(key, !(key in {known}), ', unknown field "{path}' + string(key) + '"'{ends}"#
    )
}
