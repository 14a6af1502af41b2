//! How an object's copies differ: on purpose by overrides, and by drift.

use flotilla_insight::{
    Error::WorksForbidden,
    drift::{self, Entry},
    overrides,
    phrases::ago,
};
use maud::{Markup, html};
use similar::ChangeTag;

use super::Subject;
use crate::{
    context::Context,
    error::{Error, Kind, Result},
    widgets::{Tone, badge, cluster_link, diff, empty, remainder},
};

const DIFFS_SHOWN: usize = 10;

fn refusal(error: flotilla_insight::Error, message: &str) -> Error {
    match error {
        WorksForbidden => Kind::Forbidden.error(message),
        other => other.into(),
    }
}

pub async fn overrides(context: Context, subject: Subject) -> Result<Markup> {
    let (id, template) = subject.find(&context).await?;
    // A team cannot watch Works. Its binding changes when they do.
    context.binding(&id).await?;
    let mut all =
        overrides::copies(&mut context.reader().await?, &template).await.map_err(|error| {
            refusal(error, "what an override changes is shown to those who may edit the namespace.")
        })?;
    all.sort_by_key(|own| !own.clusters.contains(&subject.focus.cluster));
    Ok(html! {
        @if all.is_empty() { (empty("No override changes it.")) }
        @for own in all.iter().take(DIFFS_SHOWN) {
            @let caption = html! { "From the template to what " strong { (diff::names(&own.clusters)) } " got, by " (own.overrides.join(", then ")) };
            (diff::diff(caption, &own.before, &own.after))
        }
        (remainder(all.len(), DIFFS_SHOWN))
    })
}

pub async fn drift(context: Context, subject: Subject) -> Result<Markup> {
    let (id, _) = subject.find(&context).await?;
    context.binding(&id).await?;
    let entries = drift::of_object(&mut context.reader().await?, &id)
        .await
        .map_err(|error| refusal(error, "drift is recorded on Works, which you may not list."))?;
    Ok(html! {
        @if entries.is_empty() { (empty("Nobody has changed a copy in a member.")) }
        @for entry in entries.iter().rev().take(DIFFS_SHOWN) { (change(entry)) }
        (remainder(entries.len(), DIFFS_SHOWN))
    })
}

fn change(Entry { cluster, state, drift, .. }: &Entry) -> Markup {
    let tone =
        if ["Repaired", "Past"].contains(&state.as_str()) { Tone::Good } else { Tone::Warning };
    let caption = html! {
        (badge(tone, state)) " in " (cluster_link(cluster))
        span .hint {
            @if let Some(time) = &drift.time { " · " (ago(time.0)) }
            @if drift.count > 1 { " · " (drift.count) " times" }
        }
    };
    diff::frame(
        caption,
        html! {
            @if drift.deleted { (diff::line(ChangeTag::Delete, "the whole object")) }
            @for field in &drift.fields {
                span { "  " (field.path) @if let Some(manager) = &field.manager { ", by " (manager) } }
                (diff::line(ChangeTag::Delete, &field.wanted))
                @if let Some(found) = &field.found { (diff::line(ChangeTag::Insert, found)) }
            }
            @if let Some(count) = drift.more_fields { span .hint { "  and " (count) " more fields" } }
        },
    )
}
