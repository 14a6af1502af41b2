//! A plan, cluster by cluster, and the button that applies it.

use flotilla_api::ObjectId;
use flotilla_insight::{
    phrases::{shares, shell_word, steps_of},
    plan::{Action, Change, Input, PlanDiff, RolloutOrder, alike},
};
use flotilla_link::message::abridge;
use maud::{Markup, html};

use crate::{
    urls,
    widgets::{Tone, badge, command, count, diff, message, remainder},
};

const OBJECTS_SHOWN: usize = 100;
const DIFFS_SHOWN: usize = 10;
const MAX_SHARES_CHARS: usize = 300;

pub fn render(
    plan: &PlanDiff,
    inputs: &[Input],
    namespace: &str,
    seen: &str,
    changed: &str,
) -> Markup {
    let edits = Vec::from_iter(
        inputs.iter().filter(|own| own.is_edit).filter_map(|own| ObjectId::of(&own.object)),
    );
    let edits = Vec::from_iter(edits.iter().map(ToString::to_string));
    let is_deletion = |change: &Change| change.action == Action::Delete;
    let mut objects = Vec::from_iter(plan.changes.chunk_by(|a, b| a.object == b.object));
    // What is cut from a long list must not be a deletion.
    objects.sort_by_key(|changes| !changes.iter().any(is_deletion));
    let deletions = plan.changes.iter().filter(|own| is_deletion(own)).count();
    html! {
        h2 { (plan.summary()) }
        @if deletions > 0 { p .notice .bad { "This deletes " (count(deletions, "object")) " in the members." } }
        @for warning in &plan.warnings { p .notice .warning { (message(warning)) } }
        @for changes in objects.iter().take(OBJECTS_SHOWN) { (object(plan, changes)) }
        (remainder(objects.len(), OBJECTS_SHOWN))
        @for rollout in &plan.rollouts { (order(rollout)) }
        @if edits.is_empty() {
            p .notice .good { "The hub already has all of this." }
        } @else {
            p { "The hub would store " (diff::names(&edits)) "." }
            (command(html! { "kubectl apply -f FILE" @if is_all_in(inputs, namespace) { " -n " (shell_word(namespace)) } }))
            input type="hidden" form="plan" name="seen" value=(seen);
            input type="hidden" form="plan" name="changed" value=(changed);
            form #apply .actions method="post" action=(urls::APPLY) {
                button .button .primary .danger[deletions > 0] { "Apply " (count(edits.len(), "object")) }
            }
        }
    }
}

/// kubectl refuses `-n` with an object of another namespace.
fn is_all_in(inputs: &[Input], namespace: &str) -> bool {
    inputs
        .iter()
        .filter_map(|own| own.object["metadata"]["namespace"].as_str())
        .all(|own| own == namespace)
}

fn object(plan: &PlanDiff, changes: &[Change]) -> Markup {
    let (id, mut groups) = (&changes[0].object, alike(changes));
    groups.sort_by_key(|(change, _)| change.action != Action::Delete);
    let moved = plan.moves.iter().find(|own| own.object == *id);
    html! {
        h3 { (id.to_string()) }
        @if let Some(moved) = moved {
            p .hint { "From " (abridge(&shares(&moved.from), MAX_SHARES_CHARS)) " to " (abridge(&shares(&moved.to), MAX_SHARES_CHARS)) }
        }
        @for (change, clusters) in groups.iter().take(DIFFS_SHOWN) {
            @let tone = match change.action {
                Action::Create => Tone::Good,
                Action::Update | Action::Resume => Tone::Busy,
                Action::Delete => Tone::Bad,
                Action::Release | Action::Retain => Tone::Warning,
            };
            @let caption = html! { (badge(tone, format!("{:?}", change.action))) " in " (diff::names(clusters)) };
            @if change.after.is_null() { p { (caption) } } @else { (diff::diff(caption, &change.before, &change.after)) }
        }
        (remainder(groups.len(), DIFFS_SHOWN))
    }
}

fn order(RolloutOrder { policy, revision, paused, stages }: &RolloutOrder) -> Markup {
    html! {
        h3 { (policy) " sends this as revision " (revision) @if *paused { ", once it is resumed" } }
        ol {
            @for own in stages {
                li {
                    strong { (own.stage.name) ": " }
                    @if own.clusters.is_empty() { "no change" } @else { (diff::names(&own.clusters)) }
                    @for step in steps_of(&own.stage) { "; " (step) }
                }
            }
        }
    }
}
