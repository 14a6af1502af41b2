//! What the words after `get` ask for.

use anyhow::{Result, ensure};

#[derive(PartialEq, Eq, Hash)]
pub struct Target {
    /// As the user typed it. Each cluster resolves it for itself.
    pub kind: String,
    pub name: Option<String>,
}

pub fn parse(words: &[String]) -> Result<Vec<Target>> {
    let target =
        |kind: &str, name: Option<&str>| Target { kind: kind.into(), name: name.map(Into::into) };
    let paired: Vec<_> = words.iter().filter_map(|word| word.split_once('/')).collect();
    let targets: Vec<_> = match words {
        _ if !paired.is_empty() => {
            let is_uniform = paired.len() == words.len();
            ensure!(is_uniform, "give each object as TYPE/NAME, or one TYPE and then names");
            paired.into_iter().map(|(kind, name)| target(kind, Some(name))).collect()
        }
        [kinds] => kinds.split(',').map(|kind| target(kind, None)).collect(),
        [kinds, names @ ..] => kinds
            .split(',')
            .flat_map(|kind| names.iter().map(move |name| target(kind, Some(name))))
            .collect(),
        [] => Vec::new(),
    };
    let has_gap = |target: &Target| target.kind.is_empty() || target.name.as_deref() == Some("");
    ensure!(!targets.iter().any(has_gap), "a type or a name is empty");
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_forms_are_understood() {
        let cases = [
            ("po,svc", Some("po/ svc/")),
            ("po,svc a b", Some("po/a po/b svc/a svc/b")),
            ("po/a svc/b", Some("po/a svc/b")),
            ("po svc/b", None),
            ("po,", None),
            ("po/", None),
        ];
        for (line, expected) in cases {
            let parsed = parse(&Vec::from_iter(line.split(' ').map(String::from))).ok();
            let show = |Target { kind, name }| format!("{kind}/{}", name.unwrap_or_default());
            let shown =
                parsed.map(|targets| Vec::from_iter(targets.into_iter().map(show)).join(" "));
            assert_eq!(shown.as_deref(), expected, "{line}");
        }
    }
}
