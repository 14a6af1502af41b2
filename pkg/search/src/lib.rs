//! Reading all members as one cluster. Internal to Flotilla.
//!
//! ```text
//! proxies:   request ──▶ each member, as the caller ──▶ merged lists, watches and tables
//! searches:  request ──▶ each member's word on the caller ──▶ caches, filled as an administrator
//! ```
//!
//! The gateway has already checked the caller's right in the hub. Nothing is watched, not even the
//! Clusters, before the first request.

mod access;
mod cache;
mod cached;
mod entry;
mod export;
mod live;
mod members;
mod omissions;
mod request;
mod selectors;
mod text;

use std::{convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::names::{ADMIN_GROUP, ADMIN_USER};
use flotilla_control::Client;
use flotilla_link::{Body, cluster_routes::ClusterRoutes};
use http::{Response, StatusCode};
use tokio::{sync::OnceCell, time::sleep};

use self::{access::Reviews, cache::Caches, members::Fleet};
pub use self::{
    export::{Credentials, Exporter},
    live::{Located, Scope},
    request::{ResourcePath, ResourceRequest},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// How long one member may keep a caller waiting.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(20);
const PARALLEL_MEMBERS: usize = 64;

/// A caller, by the names that it has in the members.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

impl User {
    /// Whose rights fill the caches.
    fn administrator() -> Self {
        Self { name: ADMIN_USER.into(), groups: vec![ADMIN_GROUP.into()] }
    }
}

pub struct Reply {
    pub response: Response<Body>,
    /// Which members it lacks.
    pub warnings: Vec<String>,
}

/// The status and the message for a request that has no answer.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

type Result<T, E = Refusal> = std::result::Result<T, E>;

fn bad_request(why: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_string())
}

/// The way to every member, Push or Pull.
#[derive(Clone)]
pub struct Clients {
    pub hub: Client,
    pub routes: ClusterRoutes,
}

impl Clients {
    fn member(&self, cluster: &str, user: &User) -> flotilla_control::Result<Client> {
        self.hub.to_member(&self.routes, cluster, &user.name, &user.groups)
    }
}

pub struct Search {
    clients: Clients,
    fleet: OnceCell<Arc<Fleet>>,
    caches: Caches,
    reviews: Reviews,
}

impl Search {
    pub fn new(clients: Clients) -> Arc<Self> {
        Arc::new(Self {
            clients,
            fleet: OnceCell::new(),
            caches: Caches::default(),
            reviews: Reviews::default(),
        })
    }

    /// Frees what nobody has asked for lately.
    pub async fn run(&self) -> Infallible {
        loop {
            sleep(SWEEP_PERIOD).await;
            self.caches.stop_unused();
            self.reviews.forget_expired();
        }
    }

    async fn fleet(&self) -> Result<&Arc<Fleet>> {
        let fleet =
            self.fleet.get_or_init(|| async { Arc::new(Fleet::start(&self.clients.hub)) }).await;
        let unknown = |error| {
            Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("cannot list the clusters: {error}"))
        };
        fleet.synced().await.map_err(unknown)?;
        Ok(fleet)
    }
}

async fn within_timeout<T>(
    answer: impl Future<Output = flotilla_control::Result<T>>,
) -> flotilla_control::Result<T> {
    let late = || format!("it did not answer within {}s", MEMBER_TIMEOUT.as_secs());
    let answer = tokio::time::timeout(MEMBER_TIMEOUT, answer).await;
    answer.unwrap_or_else(|_| Err(flotilla_control::Error::Unreachable(late())))
}
