//! The pages and their actions.

mod cluster;
mod overview;
mod plan;
mod rollout;
mod rollouts;
mod search;
mod teams;
mod workload;
mod workloads;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    response::Redirect,
    routing::{get, post},
};

use crate::{error::Kind, layout, urls};

pub fn router() -> Router {
    let home = get(async || Redirect::to(urls::OVERVIEW));
    let manifests = Router::new()
        .route(urls::PLAN, get(plan::show).post(plan::preview))
        .route(urls::APPLY, post(plan::apply))
        .layer(DefaultBodyLimit::max(plan::MAX_FORM_BYTES));
    Router::new()
        .route("/", home.clone())
        .route(urls::BASE, home)
        .route(urls::OVERVIEW, get(overview::show))
        .route("/console/clusters/{name}", get(cluster::show))
        .route(
            "/console/clusters/{name}/{action}",
            get(cluster::actions::preview).post(cluster::actions::confirm),
        )
        .route(urls::WORKLOADS, get(workloads::show))
        .route("/console/workloads/{namespace}/{kind}/{name}", get(workload::show))
        .route(urls::ROLLOUTS, get(rollouts::show))
        .route("/console/rollouts/{namespace}/{name}", get(rollout::show))
        .route(
            "/console/rollouts/{namespace}/{name}/{action}",
            get(rollout::actions::preview).post(rollout::actions::confirm),
        )
        .route(urls::SEARCH, get(search::show))
        .route(urls::TEAMS, get(teams::show))
        .merge(manifests)
        .fallback(async || layout::failure(&Kind::NotFound.error("the console has no such page.")))
}
