//! How the copies that overrides have shaped differ from their template.

use std::collections::BTreeMap;

use flotilla_api::ObjectId;
use flotilla_interpreter::json;
use flotilla_planner::{
    Template,
    render::{cluster_of, overrides_of, without_managed_metadata},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Error, Reader, Result,
    plan::masked,
    tenant_reports::{ExplainQuestion, ask},
};

/// What some clusters are all sent.
#[derive(Serialize, Deserialize)]
pub struct OverriddenCopy {
    /// The policies, as kind and name.
    pub overrides: Vec<String>,
    pub clusters: Vec<String>,
    /// The template and the copy, without their replicas, and with a Secret's values masked.
    pub before: Value,
    pub after: Value,
}

pub async fn copies(reader: &mut Reader<'_>, template: &Value) -> Result<Vec<OverriddenCopy>> {
    let copies = read(reader, template).await?;
    if reader.forbidden.is_empty() {
        return Ok(copies);
    }
    let id = ObjectId::of(template).ok_or(Error::WorksForbidden)?;
    let namespace = id.namespace.as_deref().ok_or(Error::WorksForbidden)?;
    let question = ExplainQuestion { kind: crate::phrases::kind_word(&id), name: id.name.clone() };
    ask(reader.client, namespace, "overrides", &question).await?.ok_or(Error::WorksForbidden)
}

pub(crate) async fn read(reader: &mut Reader<'_>, template: &Value) -> Result<Vec<OverriddenCopy>> {
    let comparable = |manifest| {
        let mut manifest = without_managed_metadata(manifest);
        json::remove(&mut manifest, "/spec", &["replicas"]);
        manifest
    };
    let template = Template::decode(template.clone())?;
    let (id, original) = (template.id(), comparable(template.manifest.to_value()));
    let mut groups = BTreeMap::new();
    for work in reader.works_of(&id).await? {
        let overrides = overrides_of(&work);
        let manifest = work.spec.workload.manifests.first().filter(|_| !overrides.is_empty());
        let manifest = manifest.map(|raw| comparable(raw.to_value()));
        let Some(manifest) = manifest.filter(|own| ObjectId::of(own).as_ref() == Some(&id)) else {
            continue;
        };
        let (before, after) = masked(&id, Some(original.clone()), Some(manifest));
        let key = (overrides.clone(), after.to_string());
        let group = OverriddenCopy { overrides, clusters: Vec::new(), before, after };
        groups.entry(key).or_insert(group).clusters.push(cluster_of(&work).into());
    }
    Ok(groups.into_values().collect())
}
