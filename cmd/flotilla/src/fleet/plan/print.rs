//! Prints a `PlanDiff` as text.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_insight::{
    phrases::{first_few, shares},
    plan::{Action, Change, Move, PlanDiff, RolloutOrder, StageOrder},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use similar::TextDiff;

use crate::terminal::{Format, one_line};

const NAMES_SHOWN: usize = 10;

pub fn render(plan: &PlanDiff, with_diffs: bool) -> Result<String> {
    let mut lines = Vec::new();
    for changes in plan.changes.chunk_by(|a, b| a.object == b.object) {
        let object = &changes[0].object;
        lines.push(match plan.moves.iter().find(|moved| moved.object == *object) {
            Some(Move { from, to, .. }) => format!("{object}: {} -> {}", shares(from), shares(to)),
            None => object.to_string(),
        });
        // Clusters that get the very same change share one diff.
        let mut alike = Vec::<(&Change, Vec<&str>)>::new();
        for change in changes {
            let essence =
                |change: &Change| (change.action, change.before.clone(), change.after.clone());
            match alike.iter_mut().find(|(first, _)| essence(first) == essence(change)) {
                Some((_, clusters)) => clusters.push(&change.cluster),
                None => alike.push((change, vec![&change.cluster])),
            }
        }
        for (change, clusters) in alike {
            lines.push(format!("  {} in {}", verb(change.action), clusters.join(", ")));
            if with_diffs && !change.after.is_null() {
                lines.extend(
                    diff(&change.before, &change.after)?.iter().map(|line| format!("    {line}")),
                );
            }
        }
        lines.push(String::new());
    }
    lines.extend(plan.rollouts.iter().flat_map(order));
    lines.extend(plan.warnings.iter().map(|warning| format!("warning: {}", one_line(warning))));
    let mut counts = BTreeMap::<_, usize>::new();
    plan.changes.iter().for_each(|change| *counts.entry(change.action).or_default() += 1);
    let counts = counts.iter().map(|(action, count)| format!("{count} to {}", verb(*action)));
    let counts = Vec::from_iter(counts);
    lines.push(match counts.is_empty() {
        true => "No cluster would change.".into(),
        false => format!("Plan: {}.", counts.join(", ")),
    });
    Ok(lines.join("\n"))
}

fn verb(action: Action) -> String {
    format!("{action:?}").to_lowercase()
}

fn order(rollout: &RolloutOrder) -> Vec<String> {
    let RolloutOrder { policy, revision, paused, stages } = rollout;
    let once = if *paused { ", once it is resumed" } else { "" };
    let mut lines = vec![format!("{policy} sends this as revision {revision}{once}:")];
    for (number, StageOrder { stage, clusters }) in (1..).zip(stages) {
        let limit = stage.max_concurrent.as_ref().map(|limit| match limit {
            IntOrString::Int(count) => format!("{count} at a time"),
            IntOrString::String(share) => format!("{share} at a time"),
        });
        let steps = [
            stage.approval.then(|| "after an approval".into()),
            stage.window.as_ref().map(|window| {
                let zone = window.time_zone.as_deref().unwrap_or("UTC");
                format!("within {} of {:?} ({zone})", window.duration, window.schedule)
            }),
            limit,
            stage.check.as_ref().map(|_| "then a check".into()),
            stage.soak.as_ref().map(|soak| format!("then a soak of {soak}")),
        ];
        let steps = String::from_iter(steps.into_iter().flatten().map(|step| format!("; {step}")));
        let names =
            if clusters.is_empty() { "no change".into() } else { first_few(clusters, NAMES_SHOWN) };
        lines.push(one_line(&format!("  {number}. {}: {names}{steps}", stage.name)));
    }
    lines.push(String::new());
    lines
}

/// The lines of a unified diff, safe to print. Null stands for no object.
pub fn diff(before: &Value, after: &Value) -> Result<Vec<String>> {
    let text = |object: &Value| match object {
        Value::Null => Ok(String::new()),
        object => Format::Yaml.render(object).map(|yaml| yaml + "\n"),
    };
    let (before, after) = (text(before)?, text(after)?);
    Ok(TextDiff::from_lines(&before, &after)
        .unified_diff()
        .to_string()
        .lines()
        .map(one_line)
        .collect())
}
