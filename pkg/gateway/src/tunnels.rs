//! `clusters/NAME/tunnel`: the tunnels that agents keep open.

use std::{collections::HashMap, sync::Arc, time::Duration};

use flotilla_link::{Body, tunnel::Tunnel};
use flotilla_metrics::METRICS;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::DropGuard;
use tracing::{debug, info};

use crate::{
    Caller, Gateway,
    authorize::{Permission, Refusal},
};

/// An agent that redials or is being replaced leaves a tunnel that is not yet known to be dead. Tunnels
/// beyond this limit are closed, oldest first.
const TUNNELS_PER_CLUSTER: usize = 3;
/// How often a tunnel's round trip is measured. It costs a metered link about 100 bytes.
const MEASURE_INTERVAL: Duration = Duration::from_secs(30);
const CLOSING_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tunnels(Mutex<HashMap<String, Vec<OpenTunnel>>>);

struct OpenTunnel {
    tunnel: Tunnel,
    /// Whether the agent has since opened one to another replica, so that this one may be dead.
    is_outdated: bool,
    cut_on_drop: DropGuard,
}

impl Tunnels {
    /// Also returns whether the tunnel is outdated.
    pub fn newest(&self, cluster: &str) -> Option<(Tunnel, bool)> {
        let tunnels = self.0.lock();
        let newest = tunnels.get(cluster)?.iter().rfind(|held| !held.tunnel.is_closed())?;
        Some((newest.tunnel.clone(), newest.is_outdated))
    }

    pub fn outdate(&self, cluster: &str) {
        for held in self.0.lock().get_mut(cluster).into_iter().flatten() {
            held.is_outdated = true;
        }
    }

    fn add(&self, cluster: &str, tunnel: Tunnel, cut_on_drop: DropGuard) {
        let mut tunnels = self.0.lock();
        tunnels.retain(|_, own| {
            // A closed tunnel takes no new request, but may still carry those from before a renewal.
            let closed = own.extract_if(.., |held| held.tunnel.is_closed());
            closed.for_each(|held| drop(held.cut_on_drop.disarm()));
            !own.is_empty()
        });
        let own = tunnels.entry(cluster.into()).or_default();
        own.push(OpenTunnel { tunnel, is_outdated: false, cut_on_drop });
        own.drain(..own.len().saturating_sub(TUNNELS_PER_CLUSTER));
    }
}

impl Gateway {
    pub(crate) async fn open_tunnel(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        caller: &Caller,
        cluster: &str,
    ) -> Result<Response<Body>, Refusal> {
        let right = Permission::on_cluster(cluster, "create", "tunnel");
        let user = self.upstream.authorize(request.headers(), caller, right).await?.username;
        // Whoever holds the tunnel receives users' requests, so a wildcard role is not enough.
        let registration = self.registration(cluster, &user).await?;
        let message = "expected an upgrade to an agent's tunnel";
        let (reply, opened) = Tunnel::accept(&mut request, registration.clone())
            .ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, message.into()))?;

        let (cluster, from) = (cluster.to_owned(), caller.address);
        tokio::spawn(async move {
            match opened.await {
                Ok(tunnel) => {
                    info!(cluster, %from, "the agent opened its tunnel");
                    self.tunnels.add(&cluster, tunnel.clone(), registration.drop_guard());
                    if let Some(peers) = &self.peers {
                        peers.announce(&cluster).await;
                    }
                    self.measure(&cluster, &tunnel).await;
                }
                Err(error) => debug!(cluster, %error, "the agent's tunnel did not open"),
            }
        });
        Ok(reply)
    }

    /// Keeps the link's metrics until the tunnel closes.
    async fn measure(&self, cluster: &str, tunnel: &Tunnel) {
        let measure = async {
            loop {
                if let Some(time) = tunnel.round_trip().await {
                    METRICS.set_link(cluster, Some(time.as_secs_f64()));
                }
                sleep(MEASURE_INTERVAL).await;
            }
        };
        let closed = async {
            while !tunnel.is_closed() {
                sleep(CLOSING_POLL).await;
            }
        };
        tokio::select! {
            () = measure => {}
            () = closed => {}
        }
        if self.tunnels.newest(cluster).is_none() && self.cluster_routes.get(cluster).is_some() {
            METRICS.set_link(cluster, None);
        }
    }
}
