//! Which fields of a copy differ from its manifest, and whose they are now.

use flotilla_api::drift::DriftedField;
use flotilla_control::FIELD_MANAGER;
use serde_json::Value;

use super::{
    SET, counterpart, covers, entries, find_entry, has_key, is_blank, is_ours, items, keyed,
};

const MAX_VALUE: usize = 120;
const MASK: &str = "\"***\"";

/// A manager's entry, and the part of its field set that is about the value in hand.
type Claim<'a> = (&'a Value, &'a Value);

/// A field that differs, and whether we are its only owner. Then nobody edited it: a webhook or
/// the apiserver rewrote what we sent, or another version of the manifest was sent.
type Change = (DriftedField, bool);

pub fn changes(manifest: &Value, live: &Value) -> Vec<Change> {
    let claims = Vec::from_iter(entries(live).iter().map(|entry| (entry, &entry[SET])));
    let mut found = Vec::new();
    compare(manifest, live, &claims, "", &mut found);
    if let Some(ours) = claims.iter().find(|(entry, _)| is_ours(entry)) {
        surplus(manifest, live, *ours, "", &mut found);
    }
    if manifest["kind"] == "Secret" {
        // A Secret's annotations may hold a copy of its data.
        let is_label = |field: &DriftedField| field.path.starts_with("/metadata/labels");
        for (field, _) in found.iter_mut().filter(|(field, _)| !is_label(field)) {
            field.wanted = MASK.into();
            field.found = field.found.as_ref().map(|_| MASK.into());
        }
    }
    found
}

fn compare(wanted: &Value, live: &Value, claims: &[Claim], path: &str, found: &mut Vec<Change>) {
    let has_entries = |prefix| {
        let mut names = claims.iter().filter_map(|(_, set)| set.as_object()).flatten();
        names.any(|(name, _)| name.starts_with(prefix))
    };
    match (wanted, live) {
        _ if is_blank(wanted) || covers(live, wanted) => {}
        (Value::Object(fields), Value::Object(_)) => {
            for (name, wanted) in fields {
                let inner = narrowed(claims, |set| set.get(format!("f:{name}")));
                compare(wanted, &live[name], &inner, &format!("{path}/{}", escaped(name)), found);
            }
        }
        (Value::Array(items), Value::Array(_)) if has_entries("k:") => {
            for (index, wanted) in items.iter().enumerate() {
                let entry = |set| find_entry(Value::as_object(set)?, wanted);
                let key = claims.iter().find_map(|(_, set)| entry(set)).map(|(key, _)| key);
                let same = key
                    .and_then(|key| counterpart(items, index, live, |entry| has_key(entry, &key)));
                let path = format!("{path}/{index}");
                match same {
                    Some(same) => {
                        let inner = narrowed(claims, |set| Some(entry(set)?.1));
                        compare(wanted, same, &inner, &path, found);
                    }
                    // Whoever else has entries in the list has probably edited this one's key.
                    None => {
                        let mut others = claims.to_vec();
                        others.retain(|(entry, _)| !is_ours(entry));
                        found.push(change(wanted, &Value::Null, &others, &path));
                    }
                }
            }
        }
        (Value::Array(items), Value::Array(present))
            if has_entries("v:") && items.iter().all(|item| present.contains(item)) => {}
        _ => found.push(change(wanted, live, claims, path)),
    }
}

/// The fields that we once sent and the manifest lacks, which the next apply would remove.
fn surplus(wanted: &Value, live: &Value, claim: Claim, path: &str, found: &mut Vec<Change>) {
    let (entry, Value::Object(set)) = claim else { return };
    let fields = set.iter().filter_map(|(name, inner)| {
        let name = name.strip_prefix("f:")?;
        Some((escaped(name), wanted.get(name), live.get(name)?, inner))
    });
    let entries = keyed(set).filter_map(|(_, key, inner)| {
        let (index, live) = items(live).iter().enumerate().find(|(_, item)| covers(item, &key))?;
        Some((
            index.to_string(),
            items(wanted).iter().find(|item| has_key(item, &key)),
            live,
            inner,
        ))
    });
    for (step, wanted, live, inner) in fields.chain(entries) {
        let path = format!("{path}/{step}");
        match wanted {
            Some(wanted) => surplus(wanted, live, (entry, inner), &path, found),
            None if is_blank(live) => {}
            None => found.push(change(&Value::Null, live, &[(entry, inner)], &path)),
        }
    }
}

fn escaped(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

/// A claim on a value as a whole is a claim on all its parts.
fn narrowed<'a>(
    claims: &[Claim<'a>],
    part: impl Fn(&'a Value) -> Option<&'a Value>,
) -> Vec<Claim<'a>> {
    let is_whole = |set: &Value| set.as_object().is_some_and(|set| set.is_empty());
    let narrow =
        |&(entry, set): &Claim<'a>| Some((entry, if is_whole(set) { set } else { part(set)? }));
    claims.iter().filter_map(narrow).collect()
}

fn change(wanted: &Value, live: &Value, claims: &[Claim], path: &str) -> Change {
    let owners = claims.iter().map(|(entry, _)| *entry);
    let latest = owners.max_by_key(|entry| (!is_ours(entry), entry["time"].as_str()));
    let field = DriftedField {
        path: path.into(),
        wanted: shortened(wanted),
        found: (!live.is_null()).then(|| shortened(live)),
        manager: latest.and_then(|entry| entry["manager"].as_str()).map(Into::into),
        changed_at: latest.and_then(|entry| serde_json::from_value(entry["time"].clone()).ok()),
    };
    (field, latest.is_some_and(|entry| entry["manager"] == FIELD_MANAGER))
}

fn shortened(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(MAX_VALUE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owned(mut live: Value, ours: Value, theirs: Value) -> Value {
        live["metadata"]["managedFields"] = json!([
            {"manager": "flotilla", "operation": "Apply", "time": "2026-01-01T00:00:09Z", SET: ours},
            {"manager": "kubectl", "operation": "Update", "time": "2026-01-01T00:00:01Z", SET: theirs},
        ]);
        live
    }

    fn described(manifest: &Value, live: &Value) -> Vec<String> {
        let line = |(field, _): Change| {
            let (found, manager) =
                (field.found.unwrap_or("gone".into()), field.manager.unwrap_or("?".into()));
            format!("{} {} {found} {manager}", field.path, field.wanted)
        };
        changes(manifest, live).into_iter().map(line).collect()
    }

    #[test]
    fn each_differing_field_is_named_with_its_manager_and_what_others_added_is_not() {
        let manifest = json!({"a/b": 1, "gone": 1, "hooked": 1, "selector": {"x": "1"}, "list": [{"name": "app", "image": "1"}, {"name": "lost"}]});
        let live = json!({"a/b": 2, "added": 1, "hooked": 2, "selector": {"x": "2"}, "list": [{"name": "mesh"}, {"name": "app", "image": "2"}]});
        let (app, mesh) = (r#"k:{"name":"app"}"#, r#"k:{"name":"mesh"}"#);
        let ours = json!({"f:hooked": {}, "f:list": {app: {"f:name": {}}}});
        let theirs = json!({"f:a/b": {}, "f:added": {}, "f:selector": {}, "f:list": {app: {"f:image": {}}, mesh: {}}});
        let expected = [
            "/a~1b 1 2 kubectl",
            "/gone 1 gone ?",
            "/hooked 1 2 flotilla",
            r#"/list/0/image "1" "2" kubectl"#,
            r#"/list/1 {"name":"lost"} gone kubectl"#,
            r#"/selector/x "1" "2" kubectl"#,
        ];
        let mut found = described(&manifest, &owned(live, ours, theirs));
        found.sort();
        assert_eq!(found, expected);
    }

    #[test]
    fn a_value_that_the_member_dropped_or_that_a_later_version_added_is_ours() {
        let ours = json!({"f:zero": {}, "f:data": {"f:a": {}, "f:b": {}}});
        let live = owned(json!({"data": {"a": 1, "b": 2}}), ours, json!({"f:x": {}}));
        let found = described(&json!({"zero": 0, "data": {"a": 1}}), &live);
        assert_eq!(found, ["/zero 0 gone flotilla", "/data/b null 2 flotilla"]);
    }

    #[test]
    fn a_repeated_entry_is_compared_with_its_own_counterpart() {
        let env =
            |last| json!({"env": [{"name": "A", "value": "x"}, {"name": "A", "value": last}]});
        let live = owned(env("z"), json!({}), json!({"f:env": {r#"k:{"name":"A"}"#: {}}}));
        assert_eq!(described(&env("y"), &live), [r#"/env/1/value "y" "z" kubectl"#]);
    }

    #[test]
    fn a_secrets_values_are_masked() {
        let secret = |value| json!({"kind": "Secret", "data": {"key": value}});
        let live = owned(secret("bmV3"), json!({"f:type": {}}), json!({"f:data": {"f:key": {}}}));
        assert_eq!(described(&secret("b2xk"), &live), [r#"/data/key "***" "***" kubectl"#]);
    }
}
