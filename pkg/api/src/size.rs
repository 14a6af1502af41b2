//! How large and how deep an object may be, and trimming reports to fit.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

use crate::RawObject;

/// What etcd stores at most, by default.
pub const MAX_OBJECT_BYTES: usize = 1536 << 10;
/// The size limit of a Work without its status, so that it can always get a status and be deleted.
pub const MAX_WORK_BYTES: usize = MAX_OBJECT_BYTES - (64 << 10);
/// What an apiserver reads of a request.
pub const MAX_REQUEST_BYTES: usize = 3 << 20;
/// What Kubernetes allows for the keys and values of one object's annotations together.
pub const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// How many maps and lists a template or a status may have inside each other.
pub const MAX_DEPTH: usize = 100;

/// What reports leave free in an object, for its conditions and for what an apiserver adds.
pub const RESERVED_BYTES: usize = 32 << 10;

/// The reason of a False [`INTERPRETED`](crate::condition::INTERPRETED) where a status was trimmed.
pub const STATUS_TRIMMED: &str = "StatusTrimmed";

/// What counts towards [`MAX_ANNOTATION_BYTES`].
pub fn annotation_bytes(metadata: &ObjectMeta) -> usize {
    metadata.annotations.iter().flatten().map(|(key, value)| key.len() + value.len()).sum()
}

/// The bytes that an apiserver stores for this part of a custom resource.
pub fn stored_bytes(part: &impl Serialize) -> usize {
    escaped_length(&serde_json::to_vec(part).unwrap_or_default())
}

/// Go writes `<`, `>`, `&`, U+2028 and U+2029 as six bytes each.
pub(crate) fn escaped_length(json: &[u8]) -> usize {
    let growth = |(index, byte): (usize, &u8)| match byte {
        b'<' | b'>' | b'&' => 5,
        0xa8 | 0xa9 if json[..index].ends_with(&[0xe2, 0x80]) => 3,
        _ => 0,
    };
    json.len() + json.iter().enumerate().map(growth).sum::<usize>()
}

/// How many maps and lists are inside each other, the outermost included.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or_default(),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or_default(),
        _ => 0,
    }
}

/// Drops the fields of a status that are too deep. Returns whether there were any.
pub fn trim_depth(status: &mut Option<RawObject>) -> bool {
    let value = status.as_ref().map(RawObject::to_value).unwrap_or_default();
    let is_deep = depth(&value) > MAX_DEPTH;
    if is_deep {
        *status = object_of(fields_of(value).filter(|(_, field)| depth(field) < MAX_DEPTH));
    }
    is_deep
}

/// Shares `room` among some statuses, and drops the largest fields of those that exceed their share.
/// Returns whether any did.
pub fn trim_size(mut statuses: Vec<&mut Option<RawObject>>, mut room: usize) -> bool {
    let size = |status: &Option<RawObject>| status.as_ref().map_or(0, RawObject::stored_bytes);
    statuses.sort_by_key(|status| size(status));
    let mut has_trimmed = false;
    for (left, status) in (1..=statuses.len()).rev().zip(statuses) {
        let share = room / left;
        if size(status) > share {
            *status = status.as_ref().and_then(|whole| smallest_fields(whole, share));
            has_trimmed = true;
        }
        room = room.saturating_sub(size(status));
    }
    has_trimmed
}

fn smallest_fields(status: &RawObject, room: usize) -> Option<RawObject> {
    let mut fields = Vec::from_iter(fields_of(status.to_value()));
    fields.sort_by_cached_key(stored_bytes);
    // A pair in brackets is longer than the same field in a map.
    let mut taken = 0;
    object_of(fields.into_iter().take_while(|field| {
        taken += stored_bytes(field);
        taken <= room
    }))
}

fn fields_of(value: Value) -> impl Iterator<Item = (String, Value)> {
    match value {
        Value::Object(fields) => fields.into_iter(),
        _ => serde_json::Map::new().into_iter(),
    }
}

fn object_of(fields: impl Iterator<Item = (String, Value)>) -> Option<RawObject> {
    let fields = serde_json::Map::from_iter(fields);
    (!fields.is_empty()).then(|| RawObject::from(&fields.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_are_those_of_gos_json() {
        let value = json!("<é\u{2028}&");
        let expected = r#""\u003cé\u2028\u0026""#.len();
        assert_eq!([stored_bytes(&value), RawObject::from(&value).stored_bytes()], [expected; 2]);
    }

    #[test]
    fn statuses_lose_only_their_largest_and_deepest_fields() {
        let status = |log: Value| Some(RawObject::from(&json!({"ready": false, "log": log})));
        let trimmed = Some(RawObject::from(&json!({"ready": false})));
        let whole = [600, 10, 500, 700].map(|length| status("x".repeat(length).into()));
        let mut statuses = whole.clone();
        assert!(!trim_size(statuses.iter_mut().collect(), 3000));
        assert!(trim_size(statuses.iter_mut().collect(), 1000));
        assert!(statuses.iter().flatten().map(RawObject::stored_bytes).sum::<usize>() <= 1000);
        assert_eq!([&statuses[0], &statuses[1]], [&trimmed, &whole[1]]);

        let nested = |levels| status((0..levels).fold(json!(1), |inner, _| json!([inner])));
        let mut deep = nested(MAX_DEPTH);
        assert!(!trim_depth(&mut nested(MAX_DEPTH - 1)) && trim_depth(&mut deep));
        assert_eq!(deep, trimmed);
    }
}
