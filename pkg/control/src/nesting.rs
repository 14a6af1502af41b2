//! Reading objects that an apiserver stores, and that are too deep for serde_json.
//!
//! Such an object is read with its deepest maps and lists empty. That is enough to list it, to report
//! on it and to delete it, and [`Api`](crate::Api) refuses to write it back.

use flotilla_api::size::{MAX_DEPTH, depth};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// serde_json stops at 128 levels, and what was read may be wrapped in a few more.
const KEPT_DEPTH: usize = MAX_DEPTH + 20;
/// The levels above an object in a watch event that holds a table.
const ENVELOPE_DEPTH: usize = 4;

/// Parses an apiserver's reply. It goes through a [`Value`], since a second decoder for each of
/// Kubernetes' types is costly to compile.
pub fn parse<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_value(parse_value(json)?)
}

pub fn parse_value(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|error| match truncate(json) {
        shallow if shallow.len() < json.len() => serde_json::from_slice(&shallow),
        _ => Err(error),
    })
}

/// Whether [`parse`] may have left out a part of this object.
pub fn may_be_truncated(object: &Value) -> bool {
    depth(object) >= KEPT_DEPTH - ENVELOPE_DEPTH
}

fn truncate(json: &str) -> Vec<u8> {
    let (mut level, mut is_quoted, mut is_escaped) = (0_usize, false, false);
    let is_kept = |byte: &u8| {
        let before = level;
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            b'{' | b'[' if !is_quoted => level += 1,
            b'}' | b']' if !is_quoted => level = level.saturating_sub(1),
            _ => {}
        }
        level.min(before) < KEPT_DEPTH
    };
    json.bytes().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_object_loses_only_its_deepest_part() {
        let nested = |levels| {
            let deep = format!(r#"{}"\"}}é"{}"#, r#"{"[":"#.repeat(levels), "}".repeat(levels));
            parse::<Value>(&format!(r#"{{"before": "\\", "deep": {deep}, "name": "a"}}"#)).unwrap()
        };
        assert!(!may_be_truncated(&nested(MAX_DEPTH)));
        for levels in [130, 9000] {
            let object = nested(levels);
            assert!(may_be_truncated(&object) && object["name"] == "a" && object["before"] == "\\");
        }
        assert!(parse::<Value>(&"[".repeat(200)).is_err());
    }
}
