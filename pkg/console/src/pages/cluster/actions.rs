//! Cordoning, draining and uncordoning a cluster.

use axum::{Extension, Form, extract::Path, response::Response};
use flotilla_api::Cluster;
use flotilla_control::Resource;
use flotilla_insight::{
    Reader,
    drain::{self, DrainPlan},
};
use flotilla_policy::taints;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Drain, copies_in};
use crate::{
    context::Context,
    error::{Kind, Result},
    layout::Tab,
    page::{Visit, conclude},
    section::Section,
    session::simulate,
    urls,
    widgets::{Tone, badge, confirmation, count, empty, object_link, remainder},
};

const OBJECTS_SHOWN: usize = 200;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Cordon,
    Drain,
    Uncordon,
}

pub async fn preview(
    Extension(visit): Extension<Visit>,
    Path(target): Path<(String, Action)>,
) -> Response {
    let title = format!("{:?} {}?", target.1, target.0);
    visit.show_once(Tab::Overview, title, Section::new("preview", &target, effect))
}

pub async fn confirm(
    Extension(visit): Extension<Visit>,
    Path((name, action)): Path<(String, Action)>,
    Form(drain): Form<Drain>,
) -> Response {
    let edit = match action {
        Action::Cordon => taints::cordoned,
        Action::Drain => taints::drained,
        Action::Uncordon => taints::uncordoned,
    };
    let edited =
        flotilla_actions::taints::edit(&visit.session.client, &name, false, |own| Ok(edit(own)))
            .await;
    conclude(edited.map(drop).map_err(Into::into), &urls::with_query(&urls::cluster(&name), &drain))
}

async fn effect(context: Context, (name, action): (String, Action)) -> Result<Markup> {
    if !context.may("patch", &Resource::of::<Cluster>(), "", &name).await? {
        return Err(Kind::Forbidden.error(format!("you may not edit the Cluster {name}")));
    }
    flotilla_actions::taints::find(context.hub(), &name).await?;
    let (tone, fields, effect) = match action {
        Action::Cordon => (
            Tone::Busy,
            vec![],
            html! { p { "Nothing new is placed in " (name) ". What runs there stays, and still gets its edits." } },
        ),
        Action::Uncordon => (
            Tone::Busy,
            vec![],
            html! {
                p { "Objects may be placed in " (name) " again, and a drain ends. To bring back what has moved away, run " code { "flotilla rebalance" } "." }
            },
        ),
        Action::Drain => {
            let cluster = name.clone();
            let plan = simulate(&context.session, async move |session| {
                Ok(drain::plan(&mut Reader::new(&session.client, |_| {}).await?, &cluster).await?)
            })
            .await?;
            let had = copies_in(&context.bindings("").await?, &name).len();
            let fields =
                vec![("had", had.to_string()), ("leaving", plan.evictions.len().to_string())];
            (Tone::Bad, fields, moves(&name, &plan))
        }
    };
    let (verb, back) = (format!("{action:?} {name}"), urls::cluster(&name));
    let line = format!("flotilla {}", verb.to_lowercase());
    Ok(html! { (effect) (confirmation(tone, &verb, &line, &back, &fields)) })
}

fn moves(name: &str, DrainPlan { evictions, staying }: &DrainPlan) -> Markup {
    let (stuck, kept): (Vec<_>, Vec<_>) = staying.iter().partition(|own| own.is_stuck);
    html! {
        p { "This cordons " (name) ", and moves away all that can leave. An old copy stays until its replacement is healthy, and data stays until it is purged." }
        @if !stuck.is_empty() { p .notice .warning { (count(stuck.len(), "object")) " cannot leave." } }
        @if evictions.is_empty() && staying.is_empty() { (empty("Nothing is placed there.")) } @else {
            ul .rows {
                @for own in stuck.iter().chain(&kept).take(OBJECTS_SHOWN) {
                    li {
                        @if own.is_stuck { (badge(Tone::Warning, "Cannot leave")) } @else { (badge(Tone::Muted, "Stays")) }
                        div { (object_link(&own.id)) }
                        .sentence { (own.why) }
                    }
                }
                @for own in evictions.values().take(OBJECTS_SHOWN) {
                    li { (badge(Tone::Busy, "Leaves")) div { (object_link(&own.id)) } div { "It leaves " (own.destination) } }
                }
            }
            (remainder(staying.len() + evictions.len(), staying.len().min(OBJECTS_SHOWN) + evictions.len().min(OBJECTS_SHOWN)))
        }
    }
}
