//! Carrying values from an evicted copy's status into the labels of its replacement.

use std::collections::BTreeMap;

use flotilla_api::{RawObject, policy::StatePreservationRule};
use serde_json::Value;

use crate::json_path;

/// The labels, or why there are none. A replacement without them would start from nothing, so
/// that is a reason not to move.
pub fn extract(
    rules: &[StatePreservationRule],
    status: Option<&RawObject>,
) -> Result<BTreeMap<String, String>, String> {
    let status = status.map(RawObject::to_value).unwrap_or_default();
    let label = |StatePreservationRule { alias_label_name, json_path }: &StatePreservationRule| {
        let value = fill(json_path, &status).and_then(|value| match is_label_value(&value) {
            true => Ok(value),
            false => Err("gives a value that no label may have"),
        });
        let value = value.map_err(|why| format!("the statePreservation path {json_path} {why}"))?;
        Ok((alias_label_name.clone(), value))
    };
    rules.iter().map(label).collect()
}

/// Replaces each `{PATH}` of a template in kubectl's style with the one value that it finds.
fn fill(template: &str, status: &Value) -> Result<String, &'static str> {
    const MALFORMED: &str = "is not of the form {.field.field}";
    let (before, paths) = template.split_once('{').ok_or(MALFORMED)?;
    let mut filled = before.to_owned();
    for part in paths.split('{') {
        let (path, after) = part.split_once('}').ok_or(MALFORMED)?;
        match json_path::query(status, path).ok_or(MALFORMED)?[..] {
            [] | [Value::Null] => {
                return Err("finds nothing in the status that the member reported");
            }
            [Value::String(text)] => filled += text,
            [value] => filled += &value.to_string(),
            _ => return Err("finds several values"),
        }
        filled += after;
    }
    Ok(filled)
}

fn is_label_value(text: &str) -> bool {
    let marks = ['-', '_', '.'];
    text.len() <= 63
        && text.trim_matches(marks) == text
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(&letter))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_gives_one_label_value_or_says_why_not() {
        let conditions =
            json!([{"type": "Ready", "status": "True"}, {"type": "Old", "status": "False"}]);
        let status = json!({"replicas": 3, "job": {"last-id": "a1", "a.b": true, "url": "s3://x"}, "conditions": conditions});
        let cases = [
            ("{.replicas}", Ok("3")),
            ("{ $.job.last-id }", Ok("a1")),
            (r"v{.job.a\.b}-{.conditions[1].type}", Ok("vtrue-Old")),
            (r#"{.conditions[?(@.type=="Ready")].status}"#, Ok("True")),
            ("{.absent}", Err("finds nothing")),
            ("{.conditions[*].type}", Err("several")),
            ("{.job.url}", Err("no label may have")),
            (".replicas", Err("not of the form")),
            ("{.conditions[}", Err("not of the form")),
            ("{.a[?((((((@.b))))))]}", Err("not of the form")),
        ];
        for (path, expected) in cases {
            let rule =
                StatePreservationRule { alias_label_name: "it".into(), json_path: path.into() };
            match (extract(&[rule], Some(&RawObject::from(&status))), expected) {
                (Ok(labels), Ok(value)) => assert_eq!(labels["it"], value),
                (Err(why), Err(part)) => assert!(why.contains(part), "{why}"),
                (outcome, _) => panic!("{path}: {outcome:?}"),
            }
        }
    }
}
