//! What `status` and `explain` say of autoscalers. Those that the user may not list are left out.

use flotilla_api::{
    CronFederatedHPA, FederatedHPA, MetaExt, ObjectId,
    autoscaling::{cron::ExecutionHistory, is_problem},
};
use flotilla_control::{Client, Query};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    explain::Explanation,
    phrases::ago,
    status::{Problem, State},
};

const API_VERSION: &str = "autoscaling.karmada.io/v1alpha1";

pub async fn problems(hub: &Client, scope: &Query) -> Vec<Problem> {
    let problem = |kind, own: &ObjectMeta, detail| Problem {
        state: State::NotScaling,
        object: ObjectId::new(API_VERSION, kind, Some(own.namespace()), own.name()),
        cluster: None,
        detail,
    };
    let mut problems = Vec::new();
    for own in hub.of::<FederatedHPA>().list::<FederatedHPA>(scope).await.unwrap_or_default() {
        let conditions = own.status.iter().flat_map(|status| &status.conditions);
        let failed = conditions.filter(|own| is_problem(own));
        problems.extend(
            failed.map(|failed| problem("FederatedHPA", &own.metadata, failed.message.clone())),
        );
    }
    for own in crons(hub, scope).await {
        let failures = histories(&own).filter_map(last_failure);
        problems.extend(failures.map(|detail| problem("CronFederatedHPA", &own.metadata, detail)));
    }
    problems
}

/// Adds a note for each rule that scales the workload, or sets its autoscaler's bounds.
pub async fn note_rules(hub: &Client, explanation: &mut Explanation) {
    let Some(namespace) = explanation.object.namespace.clone() else { return };
    for own in crons(hub, &Query::namespace(&namespace)).await {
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

async fn crons(hub: &Client, scope: &Query) -> Vec<CronFederatedHPA> {
    hub.of::<CronFederatedHPA>().list(scope).await.unwrap_or_default()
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
