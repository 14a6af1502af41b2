//! A list's label and field selectors, for objects in the cache.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{Result, bad_request};

/// One requirement, and the comma after it.
static REQUIREMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (key, value) = ("[-a-zA-Z0-9_./]+", "[^ ,()=!]*");
    Regex::new(&format!(
        r"^ *(?:!( *{key})|({key}) *(?:(==?|!=) *({value})| (in|notin) *\(([^()]*)\))?) *(?:,|$)"
    ))
    .ok()
});

#[derive(Debug)]
struct Requirement {
    key: String,
    /// `None` for any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

#[derive(Debug)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut rest, mut requirements) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let found = REQUIREMENT.as_ref().and_then(|pattern| pattern.captures(rest));
            let found = found
                .ok_or_else(|| bad_request(format!("the selector is malformed at {rest:?}")))?;
            let either = |a, b| found.get(a).or(found.get(b)).map(|part| part.as_str().trim());
            requirements.push(Requirement {
                key: either(1, 2).unwrap_or_default().into(),
                values: either(4, 6)
                    .map(|list| list.split(',').map(|own| own.trim().into()).collect()),
                is_negated: found.get(1).is_some() || matches!(either(3, 5), Some("!=" | "notin")),
            });
            rest = &rest[found.get_match().end()..];
        }
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches<T: AsRef<str>>(&self, value_of: impl Fn(&str) -> Option<T>) -> bool {
        self.0.iter().all(|Requirement { key, values, is_negated }| {
            let is_listed =
                |value: T| values.iter().all(|all| all.iter().any(|own| own == value.as_ref()));
            value_of(key).is_some_and(is_listed) != *is_negated
        })
    }

    /// Any field may be named, such as `spec.nodeName`. One that is absent is the empty string.
    pub fn matches_fields(&self, object: &Value) -> bool {
        self.matches(|path| {
            Some(match path.split('.').fold(object, |parent, field| &parent[field]) {
                Value::String(text) => text.clone(),
                Value::Null => String::new(),
                other => other.to_string(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn labels_are_selected_as_in_kubernetes() {
        for (text, expected) in [
            ("", Some(true)),
            ("app=web", Some(true)),
            ("app == web , a.io/tier", Some(true)),
            ("app!=web", Some(false)),
            ("zone!=a,!zone", Some(true)),
            ("app in (db, web),zone notin(a)", Some(true)),
            ("app notin (web)", Some(false)),
            ("a.io/tier=", Some(true)),
            ("zone=", Some(false)),
            ("!app", Some(false)),
            ("app=a=b", None),
            ("app in web", None),
            ("=web", None),
        ] {
            let labels = json!({"app": "web", "a.io/tier": ""});
            let found =
                Selector::parse(text).ok().map(|own| own.matches(|key| labels[key].as_str()));
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn any_field_can_be_selected_by() {
        let pod = json!({"spec": {"hostNetwork": true}, "status": {"phase": "Running"}});
        for (text, expected) in
            [("status.phase=Running,spec.hostNetwork=true", true), ("spec.nodeName!=", false)]
        {
            assert_eq!(Selector::parse(text).unwrap().matches_fields(&pod), expected, "{text}");
        }
    }
}
