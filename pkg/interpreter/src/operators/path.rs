//! Patterns that find values in an object.
//!
//! Steps are separated by dots, and go through lists as if each item stood alone. A step may begin
//! or end with `*`, and the step `**` is any number of steps.

use serde_json::Value;

pub fn is_match(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => text.strip_prefix(start).is_some_and(|rest| {
            let mut tails = (0..=rest.len()).filter_map(|skipped| rest.get(skipped..));
            tails.any(|tail| is_match(end, tail))
        }),
        None => pattern == text,
    }
}

pub fn find<'a>(object: &'a Value, pattern: &str) -> Vec<&'a Value> {
    let mut found = Vec::new();
    collect(object, &Vec::from_iter(pattern.split('.')), &mut found);
    found
}

/// As [`find`] for a pattern that passes no list, with the keys that lead to each value.
pub fn fields<'a>(object: &'a Value, pattern: &str) -> Vec<(Vec<&'a str>, &'a Value)> {
    pattern.split('.').fold(vec![(Vec::new(), object)], |parents, step| {
        let children = parents.into_iter().flat_map(|(keys, parent)| {
            let matching =
                crate::json::fields(parent).filter(move |(name, _)| is_match(step, name));
            matching.map(move |(name, child)| ([&keys[..], &[name.as_str()]].concat(), child))
        });
        children.collect()
    })
}

fn collect<'a>(value: &'a Value, steps: &[&str], found: &mut Vec<&'a Value>) {
    match (value, steps) {
        (Value::Array(items), _) => items.iter().for_each(|item| collect(item, steps, found)),
        (Value::Null, _) => {}
        (_, []) => found.push(value),
        (Value::Object(fields), ["**", rest @ ..]) => {
            collect(value, rest, found);
            fields.values().for_each(|field| collect(field, steps, found));
        }
        (Value::Object(fields), [step, rest @ ..]) => {
            let matching = fields.iter().filter(|(name, _)| is_match(step, name));
            matching.for_each(|(_, field)| collect(field, rest, found));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_star_stands_for_any_text() {
        let cases = [
            ("*.*", "database.example.org", true),
            ("*.*", "apps", false),
            ("*.upbound.io", "rds.aws.upbound.io", true),
            ("*.upbound.io", "upbound.io", false),
            ("*SecretRef", "SecretRef", true),
            ("a*a", "a", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(is_match(pattern, text), expected, "{pattern} {text}");
        }
    }
}
