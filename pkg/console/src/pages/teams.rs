//! Whose is it, and how much of their quota is used?

use std::sync::Arc;

use axum::{Extension, extract::Query, response::Response};
use flotilla_api::{FederatedResourceQuota, MetaExt, Tenant};
use flotilla_control::typed;
use flotilla_insight::tenants::usage;
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    context::{Context, MAX_NAMESPACES},
    error::Result,
    layout::Tab,
    page::{Page, Visit},
    section::Section,
    urls,
    widgets::{Tone, badge, cluster_link, empty, meter, remainder},
};

const TEAMS_SHOWN: usize = 100;
const CLUSTERS_SHOWN: usize = 12;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of the name of a team, or of one of its namespaces or groups.
    text: String,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(filter): Query<Filter>) -> Response {
    let form = html! {
        form .filters { label { "Team, namespace or group" input type="search" name="text" value=(filter.text); } button .button { "Show" } }
    };
    visit
        .show(
            Page::new(Tab::Teams, "Teams", [Section::new("teams", &filter, list)]).with_intro(form),
        )
        .await
}

async fn list(context: Context, Filter { text }: Filter) -> Result<Markup> {
    let mut tenants = context.tenants().await?;
    if tenants.is_empty() {
        return Ok(empty(
            html! { "There is no Tenant that you may see. An administrator makes one with " code { "flotilla tenant create" } "." },
        ));
    }
    tenants.retain(|own| {
        let groups = own.spec.groups.iter().map(|group| &group.name);
        let mut names = own.metadata.name.iter().chain(&own.spec.namespaces).chain(groups);
        names.any(|name| name.to_lowercase().contains(&text.trim().to_lowercase()))
    });
    let shown = &tenants[..tenants.len().min(TEAMS_SHOWN)];
    let scopes = match context.own_namespaces().await? {
        None => vec![String::new()],
        Some(_) => shown
            .iter()
            .flat_map(|own| namespaces(own).iter().take(MAX_NAMESPACES))
            .cloned()
            .collect(),
    };
    let (mut reader, mut quotas) = (context.reader().await?, Vec::new());
    for namespace in scopes {
        let (api, query) = (
            context.hub().of::<FederatedResourceQuota>(),
            flotilla_control::Query::namespace(&namespace),
        );
        quotas.extend(reader.list(api, &query, typed).await?);
    }
    let no_quota =
        if reader.forbidden.is_empty() { "No quota" } else { "No quota that you may read" };
    Ok(html! {
        @if shown.is_empty() { (empty("No team matches.")) }
        .columns { @for tenant in shown { (card(tenant, &quotas, no_quota)) } }
        (remainder(tenants.len(), TEAMS_SHOWN))
    })
}

fn namespaces(tenant: &Tenant) -> &[String] {
    tenant.status.as_ref().map_or(&[], |status| &status.namespaces)
}

fn card(tenant: &Tenant, quotas: &[Arc<FederatedResourceQuota>], no_quota: &str) -> Markup {
    let status = tenant.status.clone().unwrap_or_default();
    let failed = Vec::from_iter(status.conditions.iter().filter(|own| !own.holds()));
    html! {
        .card {
            .heading {
                h2 { (tenant.metadata.name()) }
                @if failed.is_empty() { (badge(Tone::Good, "Ready")) } @else { (badge(Tone::Warning, "Not ready")) }
            }
            @for condition in failed { p .notice .warning .sentence { (condition.message) } }
            dl .facts {
                dt { "Groups" }
                dd { @for group in &tenant.spec.groups { code .tag { (group.name) " · " (group.role.as_str()) } " " } }
                dt { "Clusters" }
                dd {
                    @for cluster in status.clusters.iter().take(CLUSTERS_SHOWN) { span .tag { (cluster_link(&cluster.name)) } " " }
                    (remainder(status.clusters.len(), CLUSTERS_SHOWN))
                }
            }
            @for namespace in status.namespaces.iter().take(MAX_NAMESPACES) {
                @let own = Vec::from_iter(quotas.iter().filter(|quota| quota.metadata.namespace() == namespace));
                h3 { span .hint { "Namespace " } a href=(urls::with_query(urls::WORKLOADS, &[("namespace", namespace)])) { (namespace) } }
                @for (name, used) in own.iter().flat_map(|quota| usage(quota)) { (meter(name, &used)) }
                @if own.is_empty() { p .hint { (no_quota) } }
            }
            (remainder(status.namespaces.len(), MAX_NAMESPACES))
        }
    }
}
