//! The events of the hub and of some members, in one list.

use std::cmp::Reverse;

use flotilla_control::Query;
use flotilla_insight::{
    events::{self, Event},
    phrases::ago,
    subscriptions::BRIEF_WAIT,
};
use futures::future::join_all;
use maud::{Markup, html};
use tokio::time::timeout;

use super::{Tone, badge, empty, remainder};
use crate::{context::Context, error::Result};

const EVENTS_SHOWN: usize = 12;

/// Each source is a member or, without a name, the hub. One that is slow or fails holds up no other.
pub async fn list(
    context: &Context,
    sources: &[(Option<&str>, Query)],
    is_wanted: &(dyn Fn(&Event) -> bool + Sync),
) -> Result<Markup> {
    let (reader, mut lists) = (context.reader().await?, Vec::new());
    for (cluster, query) in sources {
        lists.push(timeout(BRIEF_WAIT, events::list(&reader, *cluster, query, is_wanted)));
    }
    let (mut all, mut gaps) = (Vec::new(), Vec::new());
    for ((cluster, _), list) in sources.iter().zip(join_all(lists).await) {
        let name = cluster.unwrap_or("the hub");
        match list {
            Ok(Ok(events)) => all.extend(events),
            Ok(Err(error)) => gaps.push(format!("No events from {name}: {error}")),
            Err(_) => gaps.push(format!("Loading the events of {name}…")),
        }
    }
    gaps.dedup();
    all.sort_by_key(|event| Reverse(event.last_seen));
    Ok(html! {
        @for gap in &gaps { p .hint { (gap) } }
        @if !all.is_empty() {
            ul .rows { @for event in all.iter().take(EVENTS_SHOWN) { (row(event)) } }
            (remainder(all.len(), EVENTS_SHOWN))
        } @else if gaps.is_empty() {
            (empty("No recent events."))
        }
    })
}

fn row(event: &Event) -> Markup {
    let tone = if event.type_ == "Warning" { Tone::Warning } else { Tone::Muted };
    html! {
        li {
            (badge(tone, &event.type_))
            div {
                span .hint { (event.object.kind) " " } (event.object.name)
                .hint {
                    (event.cluster.as_deref().unwrap_or("hub"))
                    @if let Some(time) = event.last_seen { " · " (ago(time)) }
                    @if event.count > 1 { " · " (event.count) " times" }
                }
            }
            div { strong { (event.reason) } " " (event.message) }
        }
    }
}
