//! Prints a `PlanDiff` as text.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_insight::{
    phrases::shares,
    plan::{Action, Change, Move, PlanDiff},
};
use serde_json::Value;
use similar::TextDiff;

use crate::terminal::{Format, one_line};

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
                lines.extend(diff(change)?.lines().map(|line| format!("    {}", one_line(line))));
            }
        }
        lines.push(String::new());
    }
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

fn diff(change: &Change) -> Result<String> {
    let text = |object: &Value| match object {
        Value::Null => Ok(String::new()),
        object => Format::Yaml.render(object).map(|yaml| yaml + "\n"),
    };
    let (before, after) = (text(&change.before)?, text(&change.after)?);
    Ok(TextDiff::from_lines(&before, &after).unified_diff().to_string())
}
