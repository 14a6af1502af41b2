//! Prints a `PlanDiff` as text.

use anyhow::Result;
use flotilla_insight::{
    phrases::{first_few, shares, steps_of},
    plan::{MAX_CONTEXT_CHARS, Move, PlanDiff, RolloutOrder, StageOrder, alike},
};
use flotilla_link::message::abridge;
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
        for (change, clusters) in alike(changes) {
            lines.push(format!("  {} in {}", change.action.verb(), clusters.join(", ")));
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
    lines.push(plan.summary());
    Ok(lines.join("\n"))
}

fn order(rollout: &RolloutOrder) -> Vec<String> {
    let RolloutOrder { policy, revision, paused, stages } = rollout;
    let once = if *paused { ", once it is resumed" } else { "" };
    let mut lines = vec![format!("{policy} sends this as revision {revision}{once}:")];
    for (number, StageOrder { stage, clusters }) in (1..).zip(stages) {
        let steps = String::from_iter(steps_of(stage).iter().map(|step| format!("; {step}")));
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
    let unified = TextDiff::from_lines(&before, &after).unified_diff().to_string();
    let shown = |line: &str| match line.starts_with(' ') {
        true => one_line(&abridge(line, MAX_CONTEXT_CHARS)),
        false => one_line(line),
    };
    Ok(unified.lines().map(shown).collect())
}
