//! `clusters/NAME/tunnel`: the tunnels that agents keep open.

use std::{collections::HashMap, sync::Arc};

use flotilla_link::{Body, tunnel::Tunnel};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio_util::sync::DropGuard;
use tracing::{debug, info};

use crate::{
    Caller, Gateway,
    authorize::{Refusal, Right},
};

/// An agent that redials leaves a tunnel that is not yet known to be dead, and so does one that is
/// being replaced. More than that are cut, oldest first.
const TUNNELS_PER_CLUSTER: usize = 3;

#[derive(Default)]
pub struct Tunnels(Mutex<HashMap<String, Vec<(Tunnel, DropGuard)>>>);

impl Tunnels {
    pub fn newest(&self, cluster: &str) -> Option<Tunnel> {
        let tunnels = self.0.lock();
        let mut open = tunnels.get(cluster)?.iter().filter(|(tunnel, _)| !tunnel.is_closed());
        open.next_back().map(|(tunnel, _)| tunnel.clone())
    }

    fn add(&self, cluster: &str, tunnel: Tunnel, cut_on_drop: DropGuard) {
        let mut tunnels = self.0.lock();
        tunnels.retain(|_, own| {
            own.retain(|(tunnel, _)| !tunnel.is_closed());
            !own.is_empty()
        });
        let own = tunnels.entry(cluster.into()).or_default();
        own.push((tunnel, cut_on_drop));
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
        let right = Right { verb: "create", subresource: "tunnel", cluster };
        let user = self.upstream.authorize(request.headers(), caller, right).await?.username;
        // Whoever holds the tunnel receives users' requests, so a wildcard role is not enough.
        let tenure = self.tenure(cluster, &user).await?;
        let (reply, opened) = Tunnel::accept(&mut request, tenure.clone()).ok_or_else(|| {
            Refusal(StatusCode::BAD_REQUEST, "expected an upgrade to an agent's tunnel".into())
        })?;
        let (cluster, from) = (cluster.to_owned(), caller.address);
        tokio::spawn(async move {
            match opened.await {
                Ok(tunnel) => {
                    info!(cluster, %from, "the agent opened its tunnel");
                    self.tunnels.add(&cluster, tunnel, tenure.drop_guard());
                }
                Err(error) => debug!(cluster, %error, "the agent's tunnel did not open"),
            }
        });
        Ok(reply)
    }
}
