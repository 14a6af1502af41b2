//! Keeping the tunnel open, and passing what comes through it to the member.

use std::{convert::Infallible, time::Instant};

use flotilla_api::names;
use flotilla_link::{
    Body, Link,
    relay::{self, IMPERSONATE_USER, failure},
    tunnel::{Mouth, WALK_PATH},
};
use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use hyper::body::Incoming;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use crate::RETRY;

/// A few failures are routine: the hub restarted, or has yet to hear of a registration.
const QUIET_FAILURES: u32 = 3;

pub async fn keep_open(hub: &Link, member: &Link, cluster: &str) -> Infallible {
    let (path, mut failures) = (names::cluster_path(cluster, "tunnel"), 0);
    loop {
        match Mouth::open(hub, &path).await {
            Ok(mouth) => {
                info!("the tunnel is open");
                let (opened, links) = (Instant::now(), (hub.clone(), member.clone()));
                let ended = mouth.serve(move |request| answer(request, links.clone())).await;
                info!(cause = ended.err().map(|error| error.to_string()), "the tunnel has closed");
                if opened.elapsed() > RETRY.limit / 2 {
                    failures = 0;
                }
            }
            Err(error) if failures == QUIET_FAILURES => {
                warn!(%error, "cannot open the tunnel; retrying")
            }
            Err(error) => debug!(%error, "cannot open the tunnel"),
        }
        sleep(RETRY.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
}

async fn answer(request: Request<Incoming>, (hub, member): (Link, Link)) -> Response<Body> {
    let (mut request, back) = relay::onward(request);
    // The agent's own rights are never lent: a request acts as some user, or asks for a walk.
    if !request.headers().contains_key(IMPERSONATE_USER) {
        if request.uri().path() != WALK_PATH {
            return failure(
                StatusCode::FORBIDDEN,
                "a request through the tunnel must name its user",
            );
        }
        let mut walk = hub.walk_hops("hub").await;
        if walk.failed().is_none() {
            walk.steps.extend(member.walk_to_member().await.steps);
        }
        return relay::json(StatusCode::OK, serde_json::json!(walk).to_string());
    }
    request.headers_mut().remove(AUTHORIZATION);
    match member.send(request).await {
        Ok(response) => back.pass(response),
        Err(error) => {
            let message = format!("the agent cannot reach its cluster: {error}");
            failure(StatusCode::SERVICE_UNAVAILABLE, &message)
        }
    }
}
