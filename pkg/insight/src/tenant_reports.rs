//! Reports on one of a Tenant's namespaces. A team may not read their inputs, such as Clusters and
//! Works, so it [`ask`]s the gateway. That makes the report with the hub's rights, and leaves out
//! all that is about other namespaces.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{MetaExt, ObjectId, RawObject, Tenant, names::REPORTS_PATH};
use flotilla_control::{Client, Query};
use flotilla_policy::{is_template_kind, tenants};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, from_slice, json};

use crate::{
    Error, Reader, Result,
    cache::Cache,
    drift, explain, overrides,
    plan::{self, Input, PlanDiff},
    status,
    subscriptions::Subscriptions,
    workloads,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct ExplainQuestion {
    /// A word that kubectl would take.
    pub kind: String,
    pub name: String,
}

/// `None` if the user may not ask, or if no Tenant has the namespace.
pub(crate) async fn ask<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    report: &str,
    question: &impl Serialize,
) -> Result<Option<T>> {
    match client.post_json(&format!("{REPORTS_PATH}{namespace}/reports/{report}"), question).await {
        Err(error) if matches!(error.code(), Some(403..=405)) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

/// The Tenant that has a namespace, for a replica that keeps no cache of them.
pub async fn tenant_of(
    hub: &Client,
    namespace: &str,
) -> flotilla_control::Result<Option<Arc<Tenant>>> {
    let all = hub.of::<Tenant>().list::<Tenant>(&Query::default()).await?;
    Ok(tenants::holder(&Vec::from_iter(all.into_iter().map(Arc::new)), namespace))
}

/// `hub` and `cache` have the hub's own rights, and `caller` those of a user who may ask. `None` as for [`ask`].
pub async fn answer(
    hub: &Client,
    cache: &Cache,
    caller: &Client,
    namespace: &str,
    report: &str,
    question: &[u8],
) -> Result<Option<String>> {
    let Some(tenant) = tenant_of(hub, namespace).await? else { return Ok(None) };
    let clusters = tenant.status.as_ref().map_or(&[][..], |status| &status.clusters);
    let is_own_cluster = |name: &str| clusters.iter().any(|own| own.name == name);
    let is_own = |id: &ObjectId| id.namespace.as_deref() == Some(namespace);
    let subscriptions = Subscriptions::new(cache);
    let mut reader = Reader::new(hub, |_| {}).await?;
    (reader.scope, reader.subscriptions) = (Some(namespace.into()), Some(&subscriptions));
    let report = match report {
        "status" => {
            let mut fleet = status::read(&mut reader, Some(namespace)).await?;
            fleet.clusters.retain(|cluster| is_own_cluster(&cluster.name));
            fleet.problems.retain(|problem| {
                is_own(&problem.object)
                    || (problem.object.kind == "Cluster" && is_own_cluster(&problem.object.name))
            });
            json!(fleet)
        }
        "explain" => {
            let found = find_own(&reader, caller, namespace, question).await?;
            let mut explanation = explain::template(&mut reader, found).await?;
            explanation
                .clusters
                .retain(|own| is_own_cluster(&own.name) || own.chosen || own.report.is_some());
            json!(explanation)
        }
        "overrides" => {
            let found = find_own(&reader, caller, namespace, question).await?;
            let mut copies = overrides::read(&mut reader, &found).await?;
            copies.iter_mut().for_each(|own| own.clusters.retain(|name| is_own_cluster(name)));
            copies.retain(|own| !own.clusters.is_empty());
            json!(copies)
        }
        "images" => {
            let names: BTreeSet<String> = from_slice(question)?;
            let mut bindings = reader.bindings(Some(namespace)).await?;
            bindings.retain(|own| names.contains(own.metadata.name()));
            let mut images = workloads::read(&reader, &bindings).await?;
            images.retain(|own| own.object.as_ref().is_some_and(is_own));
            json!(images)
        }
        "drift" => {
            let mut entries =
                drift::read(&mut reader, &from_slice(question)?, Some(namespace)).await?;
            entries.retain(|entry| is_own(&entry.object));
            let hidden =
                unreadable(&reader, caller, entries.iter().map(|own| &own.object).collect())
                    .await?;
            entries.retain(|entry| !hidden.contains(&entry.object));
            json!(entries)
        }
        "plan" => {
            let inputs: Vec<Input> = from_slice(question)?;
            inputs.iter().try_for_each(|input| {
                require_own(&reader, ObjectId::of(&input.object), namespace)
            })?;
            let mut diff =
                without_others(plan::plan_after(&mut reader, &inputs, |_| {}).await?, is_own);
            let hidden =
                unreadable(&reader, caller, diff.changes.iter().map(|own| &own.object).collect())
                    .await?;
            for change in diff.changes.iter_mut().filter(|own| hidden.contains(&own.object)) {
                (change.before, change.after) = (Value::Null, Value::Null);
            }
            json!(diff)
        }
        _ => return Ok(None),
    };
    Ok(Some(report.to_string()))
}

/// The object that a question names, read with the caller's rights.
async fn find_own(
    reader: &Reader<'_>,
    caller: &Client,
    namespace: &str,
    question: &[u8],
) -> Result<Value> {
    let ExplainQuestion { kind, name } = from_slice(question)?;
    let resource = reader.resolve(&kind)?;
    let id = ObjectId::new(&resource.api_version, &resource.kind, Some(namespace), &name);
    require_own(reader, Some(id), namespace)?;
    explain::find(caller, &resource, namespace, &name).await
}

/// Fails unless the object is one that a team can write in its namespace.
fn require_own(reader: &Reader, object: Option<ObjectId>, namespace: &str) -> Result<()> {
    let is_allowed = |id: &ObjectId| {
        let is_policy = matches!(
            id.group_kind(),
            ("policy.karmada.io", "PropagationPolicy" | "OverridePolicy")
                | ("flotilla.io", "RolloutPolicy")
        );
        let served = reader.catalog.preferred(&id.group, &id.kind);
        id.namespace.as_deref() == Some(namespace)
            && served.is_some_and(|served| served.resource.is_namespaced)
            && (is_policy || is_template_kind(&id.group, &id.kind))
    };
    object.filter(is_allowed).map(drop).ok_or_else(|| Error::OutsideNamespace(namespace.into()))
}

/// Those of the objects whose kind the caller may not read in the reader's namespace.
async fn unreadable(
    reader: &Reader<'_>,
    caller: &Client,
    mut objects: BTreeSet<&ObjectId>,
) -> Result<BTreeSet<ObjectId>> {
    for (group, kind) in BTreeSet::from_iter(objects.iter().map(|id| id.group_kind())) {
        let resource = reader.catalog.preferred(group, kind).map(|own| &own.resource.plural);
        let action =
            json!({"verb": "get", "group": group, "resource": resource, "namespace": reader.scope});
        if caller.is_allowed(&action).await? {
            objects.retain(|id| id.group_kind() != (group, kind));
        }
    }
    Ok(objects.into_iter().cloned().collect())
}

fn without_others(mut diff: PlanDiff, is_own: impl Fn(&ObjectId) -> bool) -> PlanDiff {
    diff.changes.retain(|change| is_own(&change.object));
    diff.moves.retain(|moved| is_own(&moved.object));
    // The Job of an administrator's check may hold a password.
    let stages = diff.rollouts.iter_mut().flat_map(|rollout| &mut rollout.stages);
    stages
        .flat_map(|own| &mut own.stage.check)
        .for_each(|check| *check = RawObject::from(&json!({})));
    diff
}
