//! Warns of likely mistakes in the files.

use flotilla_api::{MetaExt, ObjectId, rebalancer::WorkloadReference};
use flotilla_planner::{Snapshot, View};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Reader, Result,
    checks::{self, AnyPolicy, Facts, Schemas},
};

/// `state` is the hub with the files applied.
pub async fn warnings(
    object: &Value,
    reader: &mut Reader<'_>,
    schemas: &Schemas,
    state: &mut Snapshot,
) -> Result<Vec<String>> {
    let is_ours = |id: &ObjectId| id.group.ends_with(".karmada.io") || id.group == "flotilla.io";
    let Some(id) = ObjectId::of(object).filter(is_ours) else {
        return Ok(Vec::new());
    };
    let warnings = if let Some(policy) = AnyPolicy::decode(object) {
        of_policy(&policy, reader, schemas, state).await?
    } else if super::stage::can_simulate(&id) {
        let mut workloads =
            Vec::<WorkloadReference>::deserialize(&object["spec"]["workloads"]).unwrap_or_default();
        workloads.retain(|workload| state.children(&workload.id()).binding().is_none());
        workloads.iter().map(|workload| format!("{} has no binding", workload.id())).collect()
    } else {
        vec!["a plan cannot show what this kind changes".into()]
    };
    Ok(warnings.iter().map(|text| format!("{id}: {text}")).collect())
}

async fn of_policy(
    policy: &AnyPolicy,
    reader: &mut Reader<'_>,
    schemas: &Schemas,
    state: &mut Snapshot,
) -> Result<Vec<String>> {
    let rules = policy.rules();
    let mut kinds = rules.kinds();
    kinds.retain(|(group, kind)| reader.catalog.preferred(group, kind).is_some());
    let load = |state: &Snapshot| {
        kinds.iter().try_for_each(|(group, kind)| state.load(group, kind).map(drop))
    };
    reader.with_kinds(state, load).await?;
    let in_scope = |&(group, kind): &(&str, &str)| {
        let mut all = Vec::from_iter(
            state
                .templates
                .iter()
                .filter(|(id, _)| id.group_kind() == (group, kind))
                .map(|(_, template)| template.clone()),
        );
        all.retain(|template| {
            ["", template.metadata.namespace()].contains(&rules.metadata.namespace())
        });
        ((group.into(), kind.into()), all)
    };
    // A kind whose CRD comes with the same files is not in the catalog yet.
    let mut catalog = (*reader.catalog).clone();
    catalog
        .unreadable
        .extend(state.definitions.iter().map(|defined| format!("{}/", defined.group)));
    let facts = Facts {
        clusters: state.clusters(),
        tenant: state.tenant_of(rules.metadata.namespace()),
        templates: kinds.iter().map(in_scope).collect(),
        schemas: schemas.needed_by(&rules, &catalog).await,
        catalog: &catalog,
    };
    Ok(checks::warnings(&rules, &facts))
}
