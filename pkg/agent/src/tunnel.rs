//! Keeping the tunnel open, and passing what comes through it to the member.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use flotilla_api::names;
use flotilla_link::{
    Body, Link,
    relay::{self, IMPERSONATE_USER, failure},
    tunnel::{AgentTunnel, WALK_PATH},
};
use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use hyper::body::Incoming;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, warn};

use crate::{RETRY, Registration};

/// A few failures are routine: the hub restarted, or has yet to hear of a registration.
const QUIET_FAILURES: u32 = 3;
/// After a renewal, how long the old tunnel still takes requests while the hub's replicas learn of the new one.
const OVERLAP: Duration = Duration::from_secs(5);

/// The hub cuts a tunnel when its certificate expires, so each new certificate opens another.
pub async fn keep_open(
    hub: &Link,
    member: &Link,
    mut registration: watch::Receiver<Registration>,
    redialled: &Notify,
) -> Infallible {
    let path = names::cluster_path(&registration.borrow().cluster, "tunnel");
    let (mut failures, mut replaced) = (0, CancellationToken::new());
    loop {
        let certificate = registration.borrow().certificate.clone();
        match AgentTunnel::open(hub, &path).await {
            Ok(tunnel) => {
                info!("the tunnel is open");
                redialled.notify_one();
                std::mem::take(&mut replaced).cancel();
                let (opened, links) = (Instant::now(), (hub.clone(), member.clone()));
                // It ends with the hub's link at the latest.
                let served = tokio::spawn(serve(tunnel, links, replaced.clone()).in_current_span());
                let renewed = async {
                    registration.wait_for(|new| new.certificate != certificate).await.is_ok()
                };
                let is_renewed = tokio::select! {
                    _ = served => false,
                    true = renewed => true,
                };
                if is_renewed || opened.elapsed() > RETRY.limit / 2 {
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

async fn serve(tunnel: AgentTunnel, links: (Link, Link), replaced: CancellationToken) {
    let drain = async {
        replaced.cancelled().await;
        sleep(OVERLAP).await;
    };
    let ended = tunnel.serve(drain, move |request| answer(request, links.clone())).await;
    info!(cause = ended.err().map(|error| error.to_string()), "the tunnel has closed");
}

async fn answer(request: Request<Incoming>, (hub, member): (Link, Link)) -> Response<Body> {
    let (mut request, back) = relay::onward(request);
    // A request never gets the agent's own rights: it must impersonate a user, or ask for diagnostics.
    if !request.headers().contains_key(IMPERSONATE_USER) {
        if request.uri().path() != WALK_PATH {
            let message = "a request through the tunnel must name its user";
            return failure(StatusCode::FORBIDDEN, message);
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
