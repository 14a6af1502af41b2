//! Runs the hub's planner on a snapshot with some objects applied.

mod diff;
mod lint;
mod rollouts;
mod stage;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{ClusterTaintPolicy, MetaExt, ObjectId};
use flotilla_control::{Query, typed};
use flotilla_interpreter::{pod::containers_pointer, webhook::NoCaller};
use flotilla_planner::{Snapshot, View, rollouts::Draft};
use flotilla_policy::is_template_kind;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::diff::Outcome;
pub(crate) use self::diff::masked;
pub use self::{
    diff::{Action, Change, Move, PlanDiff, alike},
    rollouts::{RolloutOrder, StageOrder},
};
use crate::{Error, Reader, Result, checks::Schemas, tenant_reports::ask};

/// How much a diff shows of a line that has not changed.
pub const MAX_CONTEXT_CHARS: usize = 200;

/// An object to apply.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    /// Where it came from, for errors.
    pub origin: String,
    /// As the hub would store it, which a dry run shows.
    pub object: Value,
    /// Whether applying it would write anything.
    pub is_edit: bool,
}

/// What applying `inputs` would change in each cluster.
pub async fn plan(reader: &mut Reader<'_>, inputs: &[Input]) -> Result<PlanDiff> {
    match plan_after(reader, inputs, |_| {}).await {
        Err(refusal @ Error::Forbidden { .. }) => {
            plan_for_team(reader, inputs).await?.ok_or(refusal)
        }
        planned => planned,
    }
}

/// `None` unless the gateway makes a plan for each of the inputs' namespaces.
async fn plan_for_team(reader: &Reader<'_>, inputs: &[Input]) -> Result<Option<PlanDiff>> {
    let (mut by_namespace, mut all) = (BTreeMap::<_, Vec<_>>::new(), PlanDiff::default());
    for input in inputs {
        let Some(namespace) = input.object["metadata"]["namespace"].as_str() else {
            return Ok(None);
        };
        by_namespace.entry(namespace).or_default().push(input);
    }
    for (namespace, inputs) in by_namespace {
        let Some::<PlanDiff>(diff) = ask(reader.client, namespace, "plan", &inputs).await? else {
            return Ok(None);
        };
        all.moves.extend(diff.moves);
        all.changes.extend(diff.changes);
        all.warnings.extend(diff.warnings);
        all.rollouts.extend(diff.rollouts);
    }
    Ok(Some(all))
}

/// What deleting a Tenant would change in each cluster.
pub async fn plan_without_tenant(reader: &mut Reader<'_>, name: &str) -> Result<PlanDiff> {
    plan_after(reader, &[], |hub| hub.tenants.retain(|own| own.metadata.name() != name)).await
}

pub(crate) async fn plan_after(
    reader: &mut Reader<'_>,
    inputs: &[Input],
    edit: impl FnOnce(&mut Snapshot),
) -> Result<PlanDiff> {
    let (mut snapshot, now) = (reader.snapshot().await?, Timestamp::now());
    let api = reader.client.of::<ClusterTaintPolicy>();
    let taint_policies = reader.list(api, &Query::default(), typed).await?;
    let settle = |snapshot: &Snapshot| {
        let outcome = Outcome::of(snapshot, now)?;
        snapshot.rollouts.iter().try_for_each(|own| Draft::of(&outcome.state, own).map(drop))?;
        Ok(outcome)
    };
    // Plan once without the inputs, so that changes already pending are not blamed on them.
    let before = reader.with_kinds(&mut snapshot, settle).await?;
    let mut snapshot = before.state.clone();
    edit(&mut snapshot);
    stage::all(inputs, taint_policies, &mut snapshot, now)?;
    let finish = |snapshot: &Snapshot| rollouts::finish(&before.state, snapshot, now);
    let (mut after, staged) = reader.with_kinds(&mut snapshot, finish).await?;
    reader.require_everything("a plan")?;

    let mut diff = PlanDiff::between(&before, &after);
    diff.rollouts =
        staged.iter().map(|rollout| RolloutOrder::new(rollout, &diff.changes)).collect();
    diff.warnings.extend(unforeseen(inputs, &after));
    diff.warnings.extend(unclaimed(inputs, &after));
    diff.warnings = Vec::from_iter(BTreeSet::from_iter(diff.warnings));
    let schemas = Schemas::new(reader.client.clone());
    for input in inputs {
        diff.warnings
            .extend(lint::warnings(&input.object, reader, &schemas, &mut after.state).await?);
    }
    Ok(diff)
}

/// The workloads among the inputs that would run nowhere.
fn unclaimed<'a>(inputs: &'a [Input], after: &'a Outcome) -> impl Iterator<Item = String> + 'a {
    let workloads = inputs.iter().filter(|input| containers_pointer(&input.object).is_some());
    let ids = workloads.filter_map(|input| ObjectId::of(&input.object));
    ids.filter(|id| after.state.children(id).binding().is_none())
        .filter(|id| {
            after.plans.get(id).is_none_or(|plan| plan.errors.is_empty() && plan.remark.is_none())
        })
        .map(|id| format!("{id}: no policy selects it, so it would run nowhere"))
}

/// The errors that hide an input's effect. They count even if the hub had them before, as it does
/// for every object that a webhook interprets.
fn unforeseen(inputs: &[Input], after: &Outcome) -> Vec<String> {
    let edits = inputs.iter().filter(|input| input.is_edit);
    let edits = Vec::from_iter(edits.filter_map(|input| ObjectId::of(&input.object)));
    let may_concern = |edit: &ObjectId, id: &ObjectId| {
        !is_template_kind(&edit.group, &edit.kind)
            && (edit.namespace.is_none() || edit.namespace == id.namespace)
    };
    let mut warnings = Vec::new();
    for (id, plan) in &after.plans {
        let hiding = plan.errors.iter().filter(|error| {
            let needs_webhook = error.cause.ends_with(NoCaller::CAUSE);
            edits.iter().any(|edit| edit == id || (needs_webhook && may_concern(edit, id)))
        });
        warnings.extend(hiding.map(|error| format!("{id}: {error}")));
    }
    warnings
}

/// What the hub would change in the Works among `objects`, once it had been given all of them as they are.
pub async fn plan_import(reader: &mut Reader<'_>, objects: Vec<Value>) -> Result<PlanDiff> {
    let (mut snapshot, now) = (reader.snapshot().await?, Timestamp::now());
    for object in objects {
        let id = ObjectId::of(&object).map(|id| id.to_string()).unwrap_or_default();
        let unreadable = |source| Error::Input { origin: format!("{id} cannot be read"), source };
        stage::one(object, &mut snapshot, None).map_err(unreadable)?;
    }
    let after = reader.with_kinds(&mut snapshot, |snapshot| Outcome::of(snapshot, now)).await?;
    Ok(PlanDiff::between(&Outcome { state: snapshot, plans: BTreeMap::new() }, &after))
}
