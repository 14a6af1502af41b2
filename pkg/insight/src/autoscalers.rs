//! What `status` and `explain` say of autoscalers. Those that the user may not list are left out.

use std::sync::Arc;

use flotilla_api::{
    CronFederatedHPA, FederatedHPA, MetaExt, ObjectId,
    autoscaling::{cron::ExecutionHistory, is_problem},
};
use flotilla_control::{Query, typed};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    Reader,
    explain::Explanation,
    phrases::ago,
    status::{Problem, State},
};

const API_VERSION: &str = "autoscaling.karmada.io/v1alpha1";

pub async fn problems(reader: &Reader<'_>, scope: &Query) -> Vec<Problem> {
    let problem = |kind, own: &ObjectMeta, detail| Problem {
        state: State::NotScaling,
        object: ObjectId::new(API_VERSION, kind, Some(own.namespace()), own.name()),
        cluster: None,
        detail,
    };
    let mut problems = Vec::new();
    let api = reader.client.of::<FederatedHPA>();
    for own in reader.try_list(api, scope, typed::<FederatedHPA>).await.unwrap_or_default() {
        let conditions = own.status.iter().flat_map(|status| &status.conditions);
        let failed = conditions.filter(|own| is_problem(own));
        problems.extend(
            failed.map(|failed| problem("FederatedHPA", &own.metadata, failed.message.clone())),
        );
    }
    for own in crons(reader, scope).await {
        let failures = histories(&own).filter_map(last_failure);
        problems.extend(failures.map(|detail| problem("CronFederatedHPA", &own.metadata, detail)));
    }
    problems
}

/// Adds a note for each rule that scales the workload, or sets its autoscaler's bounds.
pub async fn note_rules(reader: &Reader<'_>, explanation: &mut Explanation) {
    let Some(namespace) = explanation.object.namespace.clone() else { return };
    for own in crons(reader, &Query::namespace(&namespace)).await {
        let target = own.spec.scale_target_ref.id_in(&namespace);
        let sets_bounds = target.kind == "FederatedHPA"
            && explanation.autoscalers.iter().any(|own| own.name == target.name);
        if target == explanation.object || sets_bounds {
            let note = |history| {
                format!("CronFederatedHPA {}: {}", own.metadata.name(), describe(history))
            };
            explanation.notes.extend(histories(&own).map(note));
        }
    }
}

async fn crons(reader: &Reader<'_>, scope: &Query) -> Vec<Arc<CronFederatedHPA>> {
    reader.try_list(reader.client.of::<CronFederatedHPA>(), scope, typed).await.unwrap_or_default()
}

fn histories(autoscaler: &CronFederatedHPA) -> impl Iterator<Item = &ExecutionHistory> {
    autoscaler.status.iter().flat_map(|status| &status.execution_histories)
}

/// `None` unless the rule's latest run failed.
fn last_failure(history: &ExecutionHistory) -> Option<String> {
    let succeeded = history.successful_executions.first().map(|run| &run.schedule_time);
    let failed =
        history.failed_executions.first().filter(|run| Some(&run.schedule_time) > succeeded)?;
    Some(format!(
        "the rule {} failed {}: {}",
        history.rule_name,
        ago(failed.execution_time.0),
        failed.message
    ))
}

fn describe(history: &ExecutionHistory) -> String {
    let last =
        last_failure(history).unwrap_or_else(|| match history.successful_executions.first() {
            Some(run) => {
                format!("the rule {} ran {}", history.rule_name, ago(run.execution_time.0))
            }
            None => format!("the rule {} has yet to run", history.rule_name),
        });
    match &history.next_execution_time {
        Some(next) => format!("{last}; its next run is at {}", next.0),
        None => format!("{last}; it has no next run"),
    }
}
