//! Leaving the fields that a policy names to the member, once the copy exists.

use serde_json::Value;

use super::counterpart;

/// Gives each field of `manifest` under one of the comma-separated pointers the value that it has
/// in `live`. A step `*` is every key or entry.
pub fn leave_to_member(manifest: &mut Value, live: &Value, pointers: &str) {
    for pointer in pointers.split(',').filter_map(|pointer| pointer.trim().strip_prefix('/')) {
        let steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
        follow(manifest, live, &Vec::from_iter(steps));
    }
}

/// Returns whether the value is to stay in the manifest.
fn follow(wanted: &mut Value, live: &Value, steps: &[String]) -> bool {
    let rest = steps.get(1..).unwrap_or_default();
    let leads_to = |name: &str| steps.first().is_none_or(|step| step == "*" || step == name);
    match wanted {
        Value::Object(fields) => {
            let was_empty = fields.is_empty();
            fields.retain(|name, field| {
                !leads_to(name) || is_managed_key(name) || follow(field, &live[name], rest)
            });
            return was_empty || !fields.is_empty() || !live.is_null();
        }
        _ if steps.is_empty() => {
            wanted.clone_from(live);
            return !live.is_null();
        }
        Value::Array(items) => {
            for index in 0..items.len() {
                let same = match items[index].get("name") {
                    Some(name) => counterpart(items, index, live, |entry| entry["name"] == *name),
                    None => live.get(index),
                };
                // An entry that the member lacks is new, or must come back whole.
                if let Some(same) = same.filter(|_| leads_to(&index.to_string())) {
                    follow(&mut items[index], same, rest);
                }
            }
        }
        _ => {}
    }
    true
}

/// Our labels and annotations, which identify the federation's objects.
fn is_managed_key(key: &str) -> bool {
    key.contains("karmada.io/") || key.starts_with("flotilla.io/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_fields_follow_the_member() {
        let object = |n| json!({"labels": {"a/b": n, "karmada.io/managed": n}, "size": n, "list": [{"name": "app", "image": n}]});
        let mut live = object(2);
        live["list"].as_array_mut().unwrap().insert(0, json!({"name": "mesh", "image": 3}));
        live.as_object_mut().unwrap().remove("size");
        let cases = [
            ("/labels", json!([2, 1, 1, 1])),
            ("/labels/a~1b, /size", json!([2, 1, null, 1])),
            ("/list/0/image", json!([1, 1, 1, 2])),
            ("/list/*/image", json!([1, 1, 1, 2])),
            ("/list/1/image,/absent,/size/deeper,size,", json!([1, 1, 1, 1])),
        ];
        for (pointers, expected) in cases {
            let mut manifest = object(1);
            leave_to_member(&mut manifest, &live, pointers);
            let fields = ["/labels/a~1b", "/labels/karmada.io~1managed", "/size", "/list/0/image"];
            let values = json!(fields.map(|field| manifest.pointer(field)));
            assert_eq!(values, expected, "{pointers}");
        }
    }
}
