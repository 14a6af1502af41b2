//! What would these manifests do? A preview for each cluster, and then applying them.
//!
//! The script posts the form and shows the reply. So the manifests, which may hold Secrets, are never sent back.

mod preview;

use std::sync::Arc;

use axum::{
    Extension, Form,
    extract::Query,
    response::{Html, IntoResponse, Redirect, Response},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flotilla_actions::{
    admit::{self, DryRun, Manifest, Namespace},
    apply::{self, Applied, Applier},
    documents,
};
use flotilla_api::{ObjectId, PropagationPolicy, names::fnv1a};
use flotilla_control::{Client, Resource};
use flotilla_insight::{Reader, plan, status::RolloutSummary};
use maud::{Markup, html};
use ring::digest::{Context as Digest, SHA256};
use serde::Deserialize;

use super::{rollouts, workloads};
use crate::{
    context::Context,
    error::{Kind, Result},
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    session::{Session, in_turn, simulate},
    urls,
    widgets::{Tone, badge, count, empty},
};

const MAX_MIB: usize = 4;
/// A form spends up to three bytes on each.
pub const MAX_FORM_BYTES: usize = (3 * MAX_MIB + 1) << 20;
/// How many objects' progress is shown.
const MAX_FOLLOWED: usize = 30;

#[derive(Deserialize)]
pub struct Manifests {
    text: String,
    namespace: String,
    /// The digest of what the preview was made from.
    #[serde(default)]
    seen: String,
    /// The objects that the preview said would change, for [`Progress`].
    #[serde(default)]
    changed: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Progress {
    applied: Option<usize>,
    /// Each object's [`short_id`], joined by dots.
    changed: String,
}

/// Keeps a URL short. If two objects have the same, one more row is shown.
fn short_id(id: &ObjectId) -> String {
    format!("{:x}", fnv1a(&id.to_string()))
}

pub async fn show(
    Extension(visit): Extension<Visit>,
    Query(progress): Query<Progress>,
) -> Response {
    let Some(applied) = progress.applied else {
        return visit.show_once(Tab::Plan, "Plan".into(), Section::new("manifests", &(), form));
    };
    let stored = html! {
        p .notice .good { "The hub has stored " (count(applied, "object")) ". " a href=(urls::PLAN) { "Plan another change" } }
    };
    let sections = [Section::new("progress", &progress, follow).titled("Progress")];
    visit.show(Page::new(Tab::Plan, "Plan", sections).with_intro(stored)).await
}

async fn form(context: Context, (): ()) -> Result<Markup> {
    let mut namespace = context.session.route.config.default_namespace.clone();
    if let Some(own) = context.own_namespaces().await? {
        let mut writable = Vec::new();
        for name in own.iter().take(crate::context::MAX_NAMESPACES) {
            let may = context.may("create", &Resource::of::<PropagationPolicy>(), name, "").await?;
            writable.extend(may.then_some(name));
        }
        let refusal = || {
            Kind::Forbidden
                .error("a plan needs the right to write in a namespace, and you may only read.")
        };
        if !writable.contains(&&namespace) {
            namespace.clone_from(writable.first().ok_or_else(refusal)?);
        }
    }
    Ok(html! {
        p { "See what manifests would change in each cluster. Nothing is written until you confirm." }
        form #plan method="post" action=(urls::PLAN) data-max-mib=(MAX_MIB) {
            label { "Paste manifests, or drop files here"
                textarea name="text" rows="14" required spellcheck="false" autocomplete="off" {}
            }
            .filters {
                label { "Or choose files" input type="file" multiple accept=".yaml,.yml,.json"; }
                label { "Namespace of objects that name none" input name="namespace" value=(namespace) required; }
                button .button .primary { "Preview" }
            }
        }
        #result aria-live="polite" {}
    })
}

impl Manifests {
    fn locate(&self, hub: &Client, reader: &Reader) -> Result<Vec<Manifest>> {
        if self.text.len() > MAX_MIB << 20 {
            return Err(
                Kind::Invalid.error(format!("the manifests are over the limit of {MAX_MIB} MiB"))
            );
        }
        let documents = documents::objects("text", self.text.as_bytes())?;
        if documents.is_empty() {
            return Err(Kind::Invalid.error("the text holds no object"));
        }
        Ok(admit::locate(
            hub,
            &reader.catalog,
            documents,
            Namespace::Default(self.namespace.trim()),
        )?)
    }

    /// Changes with the text, and with any edit of an object that the text would replace.
    fn digest(&self, dry_run: &DryRun) -> String {
        let mut digest = Digest::new(&SHA256);
        digest.update(format!("{:?}", (&self.text, &self.namespace)).as_bytes());
        dry_run
            .existing()
            .for_each(|(_, live)| digest.update(apply::content(live).to_string().as_bytes()));
        BASE64_URL_SAFE_NO_PAD.encode(digest.finish())
    }
}

fn fragment(outcome: Result<Markup>) -> Response {
    Html(outcome.unwrap_or_else(|error| html! { (error) }).into_string()).into_response()
}

pub async fn preview(Extension(visit): Extension<Visit>, Form(form): Form<Manifests>) -> Response {
    fragment(simulate(&visit.session, async move |session| forecast(&session, &form).await).await)
}

async fn forecast(session: &Arc<Session>, form: &Manifests) -> Result<Markup> {
    let hub = &session.client;
    let mut reader = Reader::new(hub, |_| {}).await?;
    let manifests = form.locate(hub, &reader)?;
    let dry_run = DryRun::of(&manifests).await?;
    let (seen, merged) = (form.digest(&dry_run), Applier::new(hub).merge_all(&dry_run).await?);
    let admitted = dry_run.finish(&reader.catalog, merged)?;
    let mut diff = plan::plan(&mut reader, &admitted.inputs).await?;
    diff.warnings.extend(admitted.warnings);
    let mut changed = Vec::from_iter(diff.changes.iter().map(|own| short_id(&own.object)));
    changed.dedup();
    changed.truncate(MAX_FOLLOWED);
    Ok(preview::render(&diff, &admitted.inputs, form.namespace.trim(), &seen, &changed.join(".")))
}

pub async fn apply(Extension(visit): Extension<Visit>, Form(form): Form<Manifests>) -> Response {
    let changed = form.changed.clone();
    match in_turn(&visit.session, async move |session| write(&session.client, &form).await).await {
        Ok(outcomes) if outcomes.iter().all(|(_, outcome)| outcome.is_ok()) => {
            let written = outcomes.iter().filter(|(_, outcome)| *outcome != Ok(Applied::Unchanged));
            let progress = [("applied", written.count().to_string()), ("changed", changed)];
            Redirect::to(&urls::with_query(urls::PLAN, &progress)).into_response()
        }
        outcomes => fragment(outcomes.map(|own| partial(&own))),
    }
}

/// As kubectl does, it goes on after an object that fails.
async fn write(hub: &Client, form: &Manifests) -> Result<Vec<(ObjectId, Result<Applied>)>> {
    let manifests = form.locate(hub, &Reader::new(hub, |_| {}).await?)?;
    if form.digest(&DryRun::of(&manifests).await?) != form.seen {
        let message = "one of these objects has changed since the preview, so nothing was applied. Preview again.";
        return Err(Kind::Invalid.error(message));
    }
    let (mut applier, mut outcomes) = (Applier::new(hub), Vec::new());
    for manifest in &manifests {
        outcomes.push((manifest.id.clone(), applier.apply(manifest).await.map_err(Into::into)));
    }
    Ok(outcomes)
}

fn partial(outcomes: &[(ObjectId, Result<Applied>)]) -> Markup {
    html! {
        p .notice .bad { "Not every object could be applied." }
        ul .rows {
            @for (id, outcome) in outcomes {
                @match outcome {
                    Ok(applied) => li { (badge(Tone::Good, format!("{applied:?}"))) div { (id.to_string()) } },
                    Err(error) => li { (badge(Tone::Bad, "Failed")) div { (id.to_string()) } div { (error.message) } },
                }
            }
        }
    }
}

async fn follow(context: Context, progress: Progress) -> Result<Markup> {
    let wanted = Vec::from_iter(progress.changed.split('.').take(MAX_FOLLOWED));
    let mut bindings = context.bindings("").await?;
    bindings.retain(|own| wanted.contains(&&*short_id(&own.subject())));
    if bindings.is_empty() {
        return Ok(empty(
            "None of them is placed in a cluster. The overview says why, if one should be.",
        ));
    }
    let (mut fleet, _) = context.status("").await?;
    fleet.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    let is_related = |rollout: &&RolloutSummary| {
        let namespace = &rollout.object.namespace;
        !rollout.is_settled()
            && bindings
                .iter()
                .any(|own| namespace.is_none() || own.metadata.namespace == *namespace)
    };
    let under_way = Vec::from_iter(fleet.rollouts.iter().filter(is_related));
    let matrix =
        workloads::matrix::render(&context, &bindings, &fleet.clusters, &Default::default())
            .await?;
    Ok(html! {
        @if !under_way.is_empty() { ul .rows { @for rollout in under_way { (rollouts::row(rollout)) } } }
        (matrix)
    })
}
