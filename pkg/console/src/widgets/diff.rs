//! Differences between manifests.

use flotilla_insight::{phrases::first_few, plan::MAX_CONTEXT_CHARS};
use flotilla_link::message::abridge;
use maud::{Markup, html};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::{remainder, scrolling};

const CONTEXT_LINES: usize = 3;
const MAX_LINES: usize = 400;
const NAMES_SHOWN: usize = 10;

/// Null stands for no object.
fn yaml(object: &Value) -> String {
    let object = Some(object).filter(|object| !object.is_null());
    object.and_then(|object| serde_saphyr::to_string(object).ok()).unwrap_or_default()
}

pub fn line(tag: ChangeTag, text: &str) -> Markup {
    match tag {
        ChangeTag::Delete => html! { del { "- " (text) } },
        ChangeTag::Insert => html! { ins { "+ " (text) } },
        ChangeTag::Equal => html! { span { "  " (abridge(text, MAX_CONTEXT_CHARS)) } },
    }
}

pub fn frame(caption: Markup, lines: Markup) -> Markup {
    html! { figure .diff { figcaption { (caption) } (scrolling("Difference", html! { pre { (lines) } })) } }
}

pub fn diff(caption: Markup, before: &Value, after: &Value) -> Markup {
    let (before, after) = (yaml(before), yaml(after));
    let mut config = TextDiff::configure();
    let all = config.timeout(std::time::Duration::from_millis(200)).diff_lines(&before, &after);
    let mut lines = Vec::new();
    for hunk in all.grouped_ops(CONTEXT_LINES) {
        lines.extend((!lines.is_empty()).then(|| html! { span .hint { "  ⋯" } }));
        let changes = hunk.iter().flat_map(|op| all.iter_changes(op));
        lines.extend(changes.map(|own| line(own.tag(), own.value().trim_end_matches('\n'))));
    }
    let shown = html! {
        @for line in lines.iter().take(MAX_LINES) { (line) }
        @if lines.is_empty() { span .hint { "  No difference that can be shown." } }
    };
    html! { (frame(caption, shown)) (remainder(lines.len(), MAX_LINES)) }
}

pub fn names(clusters: &[impl AsRef<str>]) -> String {
    first_few(clusters, NAMES_SHOWN)
}
