//! Which rules of a CronFederatedHPA are due. The next run of each is in the status, so one that
//! falls while no hub is running is made late, and once.

use flotilla_api::{
    CronFederatedHPA,
    autoscaling::cron::{
        CronRule, CronStatus, DEFAULT_HISTORY_LIMIT, ExecutionHistory, FailedExecution,
        SuccessfulExecution,
    },
};
use flotilla_policy::schedule::Schedule;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::decision::whole_seconds;

const SECOND: SignedDuration = SignedDuration::from_secs(1);

pub struct Run<'a> {
    pub rule: &'a CronRule,
    pub due: Timestamp,
}

fn schedule(rule: &CronRule) -> Result<Schedule, String> {
    Schedule::parse(&rule.schedule, rule.time_zone.as_deref())
}

/// The error says what is wrong with the rule.
pub fn next_run(rule: &CronRule, now: Timestamp) -> Result<Timestamp, String> {
    schedule(rule)
        .and_then(|own| own.after(now))
        .map_err(|why| format!("in the rule {}, {why}", rule.name))
}

fn history<'a>(autoscaler: &'a CronFederatedHPA, rule: &CronRule) -> Option<&'a ExecutionHistory> {
    autoscaler.status.as_ref()?.execution_histories.iter().find(|own| own.rule_name == rule.name)
}

/// The last due run of each rule, oldest first, so that the latest has the last word.
pub fn due(autoscaler: &CronFederatedHPA, now: Timestamp) -> Vec<Run<'_>> {
    let last_due = |rule: &CronRule| {
        let first = history(autoscaler, rule)?.next_execution_time.as_ref()?.0;
        let schedule =
            schedule(rule).ok().filter(|_| first <= now && rule.suspend != Some(true))?;
        // A time that an earlier schedule left is no run of this one.
        let before =
            first.checked_sub(SECOND).ok().filter(|before| schedule.after(*before) == Ok(first))?;
        // Looking ever further back is quick however long the outage was.
        let spans = (6..48).map(|power| SignedDuration::from_secs(1 << power));
        let starts =
            spans.map(|span| now.checked_sub(span).map_or(before, |start| start.max(before)));
        let next = |time: &Timestamp| schedule.after(*time).ok().filter(|run| *run <= now);
        std::iter::successors(starts.into_iter().find_map(|start| next(&start)), next).last()
    };
    let mut runs = Vec::from_iter(
        autoscaler.spec.rules.iter().filter_map(|rule| Some(Run { rule, due: last_due(rule)? })),
    );
    runs.sort_by_key(|run| run.due);
    runs
}

/// The status once the [`due`] runs have been made, as one change with this outcome.
pub fn status(
    autoscaler: &CronFederatedHPA,
    runs: &[Run],
    outcome: &Result<(), String>,
    now: Timestamp,
) -> CronStatus {
    let entry = |rule: &CronRule| {
        let mut entry = history(autoscaler, rule).cloned().unwrap_or_default();
        entry.rule_name.clone_from(&rule.name);
        entry.next_execution_time =
            next_run(rule, now).ok().filter(|_| rule.suspend != Some(true)).map(Time);
        if let Some(run) = runs.iter().find(|run| run.rule.name == rule.name) {
            let (schedule_time, execution_time) = (Time(run.due), Time(whole_seconds(now)));
            match outcome.clone() {
                Ok(()) => {
                    let (applied_replicas, applied_min_replicas, applied_max_replicas) =
                        match sets_bounds(autoscaler) {
                            true => (None, rule.target_min_replicas, rule.target_max_replicas),
                            false => (rule.target_replicas, None, None),
                        };
                    let made = SuccessfulExecution {
                        schedule_time,
                        execution_time,
                        applied_replicas,
                        applied_min_replicas,
                        applied_max_replicas,
                    };
                    entry.successful_executions.insert(0, made);
                }
                Err(message) => entry
                    .failed_executions
                    .insert(0, FailedExecution { schedule_time, execution_time, message }),
            }
        }
        let limit = |given: Option<i32>| {
            given.unwrap_or(DEFAULT_HISTORY_LIMIT).try_into().unwrap_or_default()
        };
        entry.successful_executions.truncate(limit(rule.successful_history_limit));
        entry.failed_executions.truncate(limit(rule.failed_history_limit));
        entry
    };
    CronStatus { execution_histories: autoscaler.spec.rules.iter().map(entry).collect() }
}

/// Whether the target is a FederatedHPA, and not a workload.
pub fn sets_bounds(autoscaler: &CronFederatedHPA) -> bool {
    autoscaler.spec.scale_target_ref.id_in("").group_kind()
        == ("autoscaling.karmada.io", "FederatedHPA")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn office_hours(more: Value) -> CronFederatedHPA {
        let mut morning = json!({"name": "morning", "schedule": "0 8 * * *", "targetReplicas": 9});
        morning.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let rules =
            json!([morning, {"name": "evening", "schedule": "0 18 * * *", "targetReplicas": 1}]);
        let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "rules": rules});
        CronFederatedHPA::new("web", from_value(spec).unwrap())
    }

    /// Makes the runs that are due at a time in January, and lists them.
    fn step(autoscaler: &mut CronFederatedHPA, time: &str, outcome: Result<(), String>) -> String {
        let now = format!("2026-01-{time}:00Z").parse().unwrap();
        let runs = due(autoscaler, now);
        let made = Vec::from_iter(
            runs.iter().map(|run| format!("{} {}", run.rule.name, run.due.strftime("%d"))),
        );
        autoscaler.status = Some(status(autoscaler, &runs, &outcome, now));
        made.join(", ")
    }

    #[test]
    fn missed_runs_are_made_once_each_and_the_latest_goes_last() {
        let mut autoscaler = office_hours(json!({}));
        for (time, expected) in [
            ("01T09:00", ""),
            ("01T17:59", ""),
            ("01T18:00", "evening 01"),
            ("01T18:00", ""),
            ("02T08:20", "morning 02"),
            ("20T12:00", "evening 19, morning 20"),
            ("20T12:01", ""),
            ("21T19:00", "morning 21, evening 21"),
            ("22T08:00", "morning 22"),
        ] {
            assert_eq!(step(&mut autoscaler, time, Ok(())), expected, "{time}");
        }
        let morning = &autoscaler.status.unwrap().execution_histories[0];
        let days = morning
            .successful_executions
            .iter()
            .map(|run| run.schedule_time.0.strftime("%d").to_string());
        assert_eq!(Vec::from_iter(days), ["22", "21", "20"]);
    }

    #[test]
    fn a_rule_that_was_edited_suspended_or_broken_does_not_run_and_holds_up_no_other() {
        for (edit, has_next) in [
            (json!({"schedule": "0 9 * * *"}), true),
            (json!({"timeZone": "Asia/Tokyo"}), true),
            (json!({"suspend": true}), false),
            (json!({"schedule": "0 0 8 * * *"}), false),
        ] {
            let mut autoscaler = office_hours(json!({}));
            step(&mut autoscaler, "01T07:00", Ok(()));
            autoscaler.spec = office_hours(edit.clone()).spec;
            assert_eq!(step(&mut autoscaler, "01T19:00", Ok(())), "evening 01", "{edit}");
            assert_eq!(
                autoscaler.status.unwrap().execution_histories[0].next_execution_time.is_some(),
                has_next
            );
        }
    }

    #[test]
    fn a_history_limit_of_zero_keeps_no_failure() {
        let mut autoscaler = office_hours(json!({"failedHistoryLimit": 0}));
        step(&mut autoscaler, "01T07:00", Ok(()));
        step(&mut autoscaler, "01T19:00", Err("gone".into()));
        let histories = autoscaler.status.unwrap().execution_histories;
        assert_eq!(Vec::from_iter(histories.iter().map(|own| own.failed_executions.len())), [0, 1]);
    }
}
