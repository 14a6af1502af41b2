//! Keeping the tunnel open, and passing what comes through it to the member.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::names;
use flotilla_control::Client;
use flotilla_link::{
    Body, Link,
    relay::{self, IMPERSONATE_USER, failure},
    tunnel::{AgentTunnel, METRICS_PATH, WALK_PATH},
};
use flotilla_sync::Sampler;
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
const MAX_QUESTION_BYTES: usize = 16 << 20;

/// The hub cuts a tunnel when its certificate expires, so each new certificate opens another.
pub async fn keep_open(
    hub: &Link,
    member: &Client,
    mut registration: watch::Receiver<Registration>,
    redialled: &Notify,
) -> Infallible {
    let path = names::cluster_path(&registration.borrow().cluster, "tunnel");
    let handler = Arc::new(Handler {
        hub: hub.clone(),
        member: member.link().clone(),
        sampler: Sampler::new(member.clone()),
    });
    let (mut failures, mut replaced) = (0, CancellationToken::new());
    loop {
        let certificate = registration.borrow().certificate.clone();
        match AgentTunnel::open(hub, &path).await {
            Ok(tunnel) => {
                info!("the tunnel is open");
                redialled.notify_one();
                std::mem::take(&mut replaced).cancel();
                let opened = Instant::now();
                // It ends with the hub's link at the latest.
                let served = tokio::spawn(
                    serve(tunnel, handler.clone(), replaced.clone()).in_current_span(),
                );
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

async fn serve(tunnel: AgentTunnel, handler: Arc<Handler>, replaced: CancellationToken) {
    let drain = async {
        replaced.cancelled().await;
        sleep(OVERLAP).await;
    };
    let ended = tunnel.serve(drain, move |request| handler.clone().answer(request)).await;
    info!(cause = ended.err().map(|error| error.to_string()), "the tunnel has closed");
}

struct Handler {
    hub: Link,
    member: Link,
    sampler: Sampler,
}

impl Handler {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (mut request, back) = relay::onward(request);
        if !request.headers().contains_key(IMPERSONATE_USER) {
            return self.answer_hub(request).await;
        }
        request.headers_mut().remove(AUTHORIZATION);
        match self.member.send(request).await {
            Ok(response) => back.pass(response),
            Err(error) => {
                let message = format!("the agent cannot reach its cluster: {error}");
                failure(StatusCode::SERVICE_UNAVAILABLE, &message)
            }
        }
    }

    /// With the agent's own rights, a request gets only diagnostics or metrics.
    async fn answer_hub(&self, request: Request<Body>) -> Response<Body> {
        let answer = match request.uri().path() {
            WALK_PATH => {
                let mut walk = self.hub.walk_hops("hub").await;
                if walk.failed().is_none() {
                    walk.steps.extend(self.member.walk_to_member().await.steps);
                }
                serde_json::json!(walk)
            }
            METRICS_PATH => {
                match relay::read_json_up_to(request.into_body(), MAX_QUESTION_BYTES).await {
                    Some(question) => self.sampler.answer(question).await,
                    None => {
                        return failure(
                            StatusCode::BAD_REQUEST,
                            "the agent does not understand the question",
                        );
                    }
                }
            }
            _ => {
                return failure(
                    StatusCode::FORBIDDEN,
                    "a request through the tunnel must name its user",
                );
            }
        };
        relay::json(StatusCode::OK, answer.to_string())
    }
}
