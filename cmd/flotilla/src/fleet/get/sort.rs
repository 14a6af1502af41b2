//! `--sort-by`, across all the clusters' rows.

use anyhow::{Result, ensure};
use flotilla_api::quantity::Quantity;
use flotilla_planner::json_path;
use serde_json::Value;

use super::fetch::Batch;

/// Takes a path as kubectl does: with or without its braces and its first dot.
pub fn path(text: &str) -> Result<String> {
    let path = format!(".{}", text.trim_start_matches(['{', '.']).trim_end_matches('}'));
    ensure!(
        path != "." && json_path::query(&Value::Null, &path).is_some(),
        "give a path such as .metadata.name"
    );
    Ok(path)
}

/// Sorts the rows of each kind, and returns one batch for each row.
pub fn by<'a>(path: &str, batches: Vec<Batch<'a>>) -> Vec<Batch<'a>> {
    let mut single = Vec::new();
    for mut batch in batches {
        for row in std::mem::take(&mut batch.rows) {
            single.push(Batch { rows: vec![row], ..batch.clone() });
        }
    }
    for kind in single.chunk_by_mut(|one, other| one.resource.label() == other.resource.label()) {
        kind.sort_by_cached_key(|batch| key(&batch.rows[0].object, path));
    }
    single
}

/// Absent values come first, then numbers and quantities by size, and then text.
fn key(object: &Value, path: &str) -> Option<Result<i128, String>> {
    let text = match json_path::query(object, path)?.first()? {
        Value::Null => return None,
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Some(text.parse().map(Quantity::millis).map_err(|_| text))
}
