//! The federation's address: a front proxy for the hub's apiserver. Internal to Flotilla.
//!
//! ```text
//!                      ┌─ verified certificate ─▶ front-proxy certificate + identity headers ─┐
//! client ──TLS──▶ gateway                                                                     ├─▶ apiserver
//!                      └─ anything else ────────▶ no certificate; a token goes on as it is ───┘
//! ```
//!
//! Bodies pass through untouched, so protobuf, watches and upgrades need no support of their own.
//! The exception is an add-on's object that would act on the hub: see `admission`. The reply to a
//! policy's write gains warnings: see `hints`.
//! Only a Cluster's `proxy`, `tunnel` and `doctor`, a Tenant's `reports`, the metrics APIs and the
//! search APIs are answered here, once the apiserver has said who the caller is and that they may.
//! The console, if there is one, is mounted at `/console`.

mod admission;
mod authorize;
mod cluster_proxy;
mod connection;
mod console;
mod credentials;
mod doctor;
mod forward;
mod headers;
mod hints;
mod identity;
mod metrics_api;
mod monitor;
mod peers;
mod reports;
mod revocation;
mod routes;
mod search;
mod tunnels;

use std::{convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::agent;
use flotilla_link::{Body, RouteError, acceptor, cluster_routes::ClusterRoutes, relay};
use flotilla_metrics::METRICS;
use flotilla_search::{Scope, Search};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::RwLock;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::util::BoxCloneSyncService;

pub use admission::{Admission, MemberWebhook};
pub use authorize::User;
pub use credentials::{Credentials, FrontProxy, Validity};
pub use flotilla_link::acceptor::KeyPair;
pub use headers::IdentityHeaders;
pub use metrics_api::MetricsApi;
pub use monitor::Monitor;
pub use peers::{PEER_NAME, Peers};
pub use reports::Reports;
pub use revocation::{Revocation, serial_number};
pub use routes::{ADMISSION_PATH, ROUTES, VERSION_PATH};

use crate::{
    authorize::Refusal, connection::Caller, forward::Upstream, routes::Target, tunnels::Tunnels,
};

/// How long a request waits for a hub that is starting.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Config {
    pub credentials: Credentials,
    /// Set if there may be other replicas.
    pub peers: Option<Peers>,
    /// Why the hub can store nothing more, while that is so.
    pub storage_problem: watch::Receiver<Option<String>>,
    pub headers: IdentityHeaders,
    pub cluster_routes: ClusterRoutes,
    pub revocations: watch::Receiver<Vec<Revocation>>,
    pub admission: Box<dyn Admission>,
    pub reports: Box<dyn Reports>,
    pub metrics: Box<dyn MetricsApi>,
    pub search: Arc<Search>,
    /// Answers all below `/console`, and finds out by itself who is asking.
    pub console: Option<Console>,
}

pub type Console = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the gateway's {0}")]
    Tls(acceptor::Error),
    #[error("the gateway cannot use the apiserver: {0}")]
    Upstream(RouteError),
}

pub struct Gateway {
    acceptor: RwLock<TlsAcceptor>,
    serving_ca: RwLock<Option<Vec<u8>>>,
    revocations: watch::Receiver<Vec<Revocation>>,
    peers: Option<Peers>,
    upstream: Upstream,
    cluster_routes: ClusterRoutes,
    tunnels: Tunnels,
    review_buffer: Semaphore,
    admission: Box<dyn Admission>,
    reports: Box<dyn Reports>,
    report_turns: Semaphore,
    metrics: Box<dyn MetricsApi>,
    search: Arc<Search>,
    console: Option<Console>,
}

impl Gateway {
    pub fn new(config: Config) -> Result<Arc<Self>, Error> {
        let Config { credentials, headers, storage_problem, .. } = config;
        let gateway = Arc::new(Self {
            acceptor: RwLock::new(acceptor_for(&credentials)?),
            upstream: Upstream::new(&credentials, headers, storage_problem)
                .map_err(Error::Upstream)?,
            serving_ca: RwLock::new(credentials.serving_ca),
            revocations: config.revocations,
            peers: config.peers,
            cluster_routes: config.cluster_routes,
            tunnels: Tunnels::default(),
            review_buffer: Semaphore::new(admission::REVIEW_BUFFER_BYTES),
            admission: config.admission,
            reports: config.reports,
            report_turns: Semaphore::new(reports::PARALLEL_REPORTS),
            metrics: config.metrics,
            search: config.search,
            console: config.console,
        });
        gateway.cluster_routes.set_tunnels(Arc::<Self>::downgrade(&gateway));
        Ok(gateway)
    }

    /// Uses other certificates for new connections. Those that are open go on.
    pub fn reload(&self, credentials: &Credentials) -> Result<(), Error> {
        let acceptor = acceptor_for(credentials)?;
        self.upstream.reroute(credentials).map_err(Error::Upstream)?;
        *self.acceptor.write() = acceptor;
        self.serving_ca.write().clone_from(&credentials.serving_ca);
        Ok(())
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        caller: &Caller,
    ) -> Result<Response<Body>, Refusal> {
        let certified = caller.certified.as_ref();
        if certified.is_some_and(|identity| identity.is_revoked(&self.revocations.borrow())) {
            let message = "the client certificate was revoked";
            return Err(Refusal(StatusCode::UNAUTHORIZED, message.into()));
        }
        self.check_registration(caller).await?;
        let uri = request.uri().clone();
        match routes::target(request.method(), uri.path()) {
            Target::Apiserver => self.forward(request, caller).await,
            Target::Discovery => self.discovery(request, caller).await,
            Target::Metrics(path) => self.metrics(request, caller, path).await,
            Target::Console => self.console(request).await,
            Target::Conversion => self.convert(request).await,
            Target::Admission => Ok(self.admit(request).await),
            Target::CaBundle => match self.serving_ca.read().clone() {
                Some(bundle) => Ok(Response::new(flotilla_link::full(bundle))),
                None => Err(Refusal(StatusCode::NOT_FOUND, "the hub has no --tls-ca-file".into())),
            },
            Target::Version => {
                let version = serde_json::json!({"version": env!("CARGO_PKG_VERSION")});
                Ok(relay::json(StatusCode::OK, version.to_string()))
            }
            Target::Proxy { cluster, path } => self.proxy(request, caller, cluster, path).await,
            // Boxed, or every request's future would be as large as these.
            Target::AllClustersProxy { path } => {
                Box::pin(self.proxy_to_many(request, caller, Scope::AllClusters, "*", path)).await
            }
            Target::GlobalProxy { name, path } => {
                Box::pin(self.proxy_to_many(request, caller, Scope::Registries, name, path)).await
            }
            Target::SearchCache { path } => {
                Box::pin(self.search_cache(request, caller, path)).await
            }
            Target::SearchText => Box::pin(self.search_text(request, caller)).await,
            Target::Tunnel { cluster } => self.open_tunnel(request, caller, cluster).await,
            Target::Report { namespace, name } => {
                self.report(request, caller, namespace, name).await
            }
            Target::Doctor { cluster } => self.doctor(request.headers(), caller, cluster).await,
        }
    }

    async fn cluster_routes(&self) -> Result<&ClusterRoutes, Refusal> {
        let starting = |_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the hub is starting".into());
        timeout(START_TIMEOUT, self.cluster_routes.completed()).await.map_err(starting)?;
        Ok(&self.cluster_routes)
    }

    /// The apiserver authorizes a watch only when it opens, and learns late of a revoked right. So the
    /// gateway admits an agent only while it is registered, and then disconnects it.
    async fn check_registration(&self, caller: &Caller) -> Result<(), Refusal> {
        let user = caller.certified.as_ref().and_then(|identity| identity.user.to_str().ok());
        let Some((user, cluster)) = user.zip(user.and_then(agent::cluster_of)) else {
            return Ok(());
        };
        let registration = self.registration(cluster, user).await?;
        caller.is_watched.call_once(|| {
            let expiry = METRICS.agent_certificate_expiry.with_label_values(&[cluster]);
            caller.certified.iter().for_each(|identity| expiry.set(identity.expires_at));
            let dismissed = caller.dismissed.clone();
            tokio::spawn(async move {
                dismissed.run_until_cancelled(registration.cancelled()).await;
                dismissed.cancel();
            });
        });
        Ok(())
    }

    async fn registration(&self, cluster: &str, user: &str) -> Result<CancellationToken, Refusal> {
        let message = || format!("{user} is not the agent of the cluster {cluster}");
        let registration = self.cluster_routes().await?.registration(cluster, user);
        registration.ok_or_else(|| Refusal(StatusCode::FORBIDDEN, message()))
    }
}

fn acceptor_for(credentials: &Credentials) -> Result<TlsAcceptor, Error> {
    let client_ca = credentials.front_proxy.as_ref().map(|front| front.client_ca.as_slice());
    acceptor::new(&credentials.serving, client_ca, &["h2", "http/1.1"]).map_err(Error::Tls)
}
