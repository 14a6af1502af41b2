//! The pieces that several pages draw.

pub mod diff;
pub mod events;
pub mod graph;
pub mod groups;
pub mod problems;

use flotilla_api::{ObjectId, quantity::Quantity};
use flotilla_insight::{status::Usage, workloads::CopyState};
use maud::{Markup, Render, html};

use crate::urls;

/// Each tone has a symbol as well as a colour. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warning,
    Busy,
    Muted,
    Good,
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Busy => "busy",
            Self::Muted => "muted",
            Self::Good => "good",
        });
    }
}

pub fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span .badge .(tone) { (text) } }
}

pub fn state_of(state: CopyState) -> (Tone, &'static str) {
    match state {
        CopyState::Unapplied => (Tone::Bad, "Not applied"),
        CopyState::Unhealthy => (Tone::Bad, "Unhealthy"),
        CopyState::Unknown => (Tone::Warning, "Unknown"),
        CopyState::Pending => (Tone::Busy, "Pending"),
        CopyState::Leaving => (Tone::Muted, "Leaving"),
        CopyState::Healthy => (Tone::Good, "Healthy"),
    }
}

pub fn state_badge(state: CopyState) -> Markup {
    let (tone, text) = state_of(state);
    badge(tone, text)
}

/// It is only a picture, so the number must stand beside it.
pub fn bar(tone: Tone, part: usize, whole: usize) -> Markup {
    let percent = (part.min(whole) * 100).checked_div(whole).unwrap_or(0);
    html! { svg .bar .(tone) aria-hidden="true" { rect width={ (percent) "%" } height="100%" {} } }
}

pub fn usage_bar(usage: &Usage) -> Markup {
    let percent = usage.percent.unwrap_or(0);
    let tone = match percent {
        100.. => Tone::Bad,
        85.. => Tone::Warning,
        _ => Tone::Busy,
    };
    bar(tone, percent as usize, 100)
}

pub fn percent(usage: &Usage) -> String {
    usage.percent.map_or("–".into(), |percent| format!("{percent}%"))
}

/// Rounded, since nodes report their memory as in `263882280Ki`.
fn amount(resource: &str, quantity: Quantity) -> String {
    let units = quantity.millis() as f64 / 1000.0;
    let is_bytes = ["memory", "storage", "hugepages"].iter().any(|word| resource.contains(word));
    let scales = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    let scale = scales.into_iter().find(|(power, _)| is_bytes && units >= 2f64.powi(*power));
    let (power, suffix) = scale.unwrap_or((0, ""));
    format!("{}{suffix}", (units / 2f64.powi(power) * 100.0).round() / 100.0)
}

/// A resource's name, its bar, and both amounts.
pub fn meter(name: &str, usage: &Usage) -> Markup {
    html! {
        .meter {
            span { (name) }
            span .hint { (amount(name, usage.requested)) " of " (amount(name, usage.allocatable)) " · " (percent(usage)) }
            (usage_bar(usage))
        }
    }
}

/// Such as `1 cluster` or `2 clusters`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A message of the hub's, in which a command stands between backticks.
pub fn message(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
        } @else { (text) }
    }
}

pub fn empty(text: impl Render) -> Markup {
    html! { p .empty { (text) } }
}

/// The command that does or shows the same.
pub fn command(line: impl Render) -> Markup {
    html! { p .command { span .hint { "In a terminal" } code { (line) } } }
}

pub fn object_link(id: &ObjectId) -> Markup {
    html! {
        a .object href=(urls::object(id)) {
            span .hint { (id.kind) " " }
            @if let Some(namespace) = &id.namespace { (namespace) "/" wbr; }
            (id.name)
        }
    }
}

pub fn cluster_link(name: &str) -> Markup {
    html! { a href=(urls::cluster(name)) { (name) } }
}

/// A table that scrolls sideways on a narrow screen, also by keyboard.
pub fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    scrolling(
        label,
        html! {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { (rows) }
            }
        },
    )
}

pub fn scrolling(label: &str, content: Markup) -> Markup {
    html! { .scroll tabindex="0" role="group" aria-label=(label) { (content) } }
}

/// Says how many items a list leaves out.
pub fn remainder(total: usize, shown: usize) -> Markup {
    html! { @if total > shown { p .hint { "And " (total - shown) " more." } } }
}

/// A labelled choice among `(value, text)`, which keeps a chosen value that is not among them.
pub fn select(label: &str, name: &str, chosen: &str, options: &[(String, String)]) -> Markup {
    html! {
        label { (label)
            select name=(name) {
                @for (value, text) in options { option value=(value) selected[value == chosen] { (text) } }
                @if options.iter().all(|(value, _)| value != chosen) { option selected { (chosen) } }
            }
        }
    }
}

/// The end of a preview: the one click that takes the action.
pub fn confirmation(
    tone: Tone,
    verb: &str,
    line: &str,
    back: &str,
    fields: &[(&str, String)],
) -> Markup {
    html! {
        (command(line))
        form .actions method="post" {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button .button .primary .danger[tone == Tone::Bad] { (verb) }
            a .button href=(back) { "Cancel" }
        }
    }
}
