//! `doctor`, drawn: the way from the hub to a member, hop by hop.

use flotilla_api::Cluster;
use flotilla_control::Resource;
use flotilla_insight::{
    doctor::{Diagnosis, PROXY_STEP, diagnose, readiness},
    phrases::shell_word,
};
use maud::{Markup, html};

use crate::{
    context::Context,
    error::{Kind, Result},
    widgets::{Tone, badge, command},
};

pub async fn walk(context: Context, name: String) -> Result<Markup> {
    if !context.may("get", &Resource::of::<Cluster>(), "", &name).await? {
        return Err(
            Kind::Forbidden.error("only a user who may read the Cluster can test the way to it.")
        );
    }
    // The hub answers 404 for a cluster that it lacks, too.
    let cluster = flotilla_actions::taints::find(context.hub(), &name).await?;
    let Diagnosis { walk, proxy_refusal, is_linked } =
        diagnose(&context.session.route, &name).await?;
    let failed = walk.failed();
    Ok(html! {
        ol .hops {
            li .end { strong { "hub" } }
            @for step in &walk.steps {
                @let tone = if step.failure.is_some() { Tone::Bad } else { Tone::Good };
                li .(tone) {
                    (badge(tone, &step.name))
                    span .hint { @if step.failure.is_some() { "failed after " } (step.milliseconds) " ms" }
                }
            }
            li .end .cut[failed.is_some()] { strong { (name) } @if failed.is_some() { span .hint { "not reached" } } }
        }
        @if let Some((step, failure)) = failed {
            .notice .bad {
                p { strong { "The way fails at " (step) ": " } (failure.problem) }
                p { strong { "To fix: " } (failure.advice) }
            }
        }
        @if cluster.is_ready() != is_linked { p .notice .warning { (readiness(&cluster, is_linked)) } }
        @if let Some(why) = proxy_refusal { p .hint { "The " (PROXY_STEP) " is not for you: " (why) } }
        (command(format!("flotilla doctor {}", shell_word(&name))))
    })
}
