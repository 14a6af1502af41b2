//! What needs attention.

use flotilla_insight::status::{Problem, State};
use maud::{Markup, html};

use super::{Tone, badge, cluster_link, message, object_link};

pub fn tone_of(state: State) -> Tone {
    match state {
        _ if state <= State::Unhealthy => Tone::Bad,
        _ if state <= State::Retained => Tone::Warning,
        _ => Tone::Busy,
    }
}

/// An item of a list of the class `rows`.
pub fn row(problem: &Problem) -> Markup {
    html! {
        li {
            (badge(tone_of(problem.state), format!("{:?}", problem.state)))
            div {
                (object_link(&problem.object))
                @if let Some(cluster) = &problem.cluster { span .hint { " in " } (cluster_link(cluster)) }
            }
            .sentence { (message(&problem.detail)) }
        }
    }
}
