//! Wiring the gateway and the controllers together, for `serve`, `up` and `demo`.

use std::{convert::Infallible, future::pending, time::Duration};

use anyhow::{Context, Result};
use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_control::{Client, Election, Key};
use flotilla_gateway::{
    Credentials, Gateway, IdentityHeaders, Monitor, PEER_NAME, Peers, Revocation,
};
use flotilla_hub::{
    AddonRewriter, ClusterClients, FleetMetrics, PolicyChecker, Replica, Restore, Webhook,
};
use flotilla_link::cluster_routes::ClusterRoutes;
use flotilla_search::{Clients, Search};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    GatewayConsole, SettingsArgs,
    admission::HubAdmission,
    metrics_api::HubMetrics,
    renewal::{CertificateUsers, check_front_proxy},
};

const LEADER_LEASE: &str = "flotilla-leader";
/// Only one `up` can lock the data directory, so a restart may take over the leader Lease at once.
const IDENTITY_OF_UP: &str = "flotilla-up";
const READINESS_PERIOD: Duration = Duration::from_secs(1);
const READINESS_TIMEOUT: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Server {
    pub credentials: watch::Receiver<Credentials>,
    pub listener: TcpListener,
    pub webhook: Option<Webhook>,
    pub settings: SettingsArgs,
    pub monitor: Option<Monitor>,
    pub console: Option<GatewayConsole>,
    /// Where other replicas reach this one, if there may be any.
    pub advertised: Option<String>,
    pub storage_problem: watch::Receiver<Option<String>>,
    /// The server fills this in.
    pub revocations: watch::Sender<Vec<Revocation>>,
    pub restore: Option<Restore>,
}

/// What a replica does once it has stopped serving.
pub struct Shutdown {
    election: Election,
    replica: Option<Replica>,
}

impl Shutdown {
    pub async fn run(self) {
        let run = async {
            self.election.resign().await?;
            match &self.replica {
                Some(replica) => replica.leave().await,
                None => Ok(()),
            }
        };
        if !matches!(timeout(SHUTDOWN_TIMEOUT, run).await, Ok(Ok(()))) {
            warn!(
                "cannot tell the other replicas; if this one led, they wait for its Lease to run out"
            );
        }
    }
}

impl Server {
    /// Installs the API, and returns the future that serves it. No client is answered before that.
    pub async fn install(self) -> Result<(impl Future<Output = Infallible>, Shutdown)> {
        let Self { credentials: mut renewals, settings, storage_problem, monitor, .. } = self;
        let credentials = renewals.borrow_and_update().clone();
        let client = Client::local(&credentials.apiserver)?;
        let headers = identity_headers(&client).await?;
        check_front_proxy(&credentials, &headers).await?;
        let id = flotilla_hub::install(&client, self.webhook.as_ref()).await?;
        if let Some(restore) = &self.restore
            && restore.mark_works(&client).await.context("cannot mark the restored Works")?
        {
            info!(
                "restored from a backup: copies that differ from it are left alone, and `flotilla drift` lists them"
            );
        }

        let replica = self.advertised.map(|address| Replica::new(client.clone(), address));
        let mut peers = None;
        if let Some(replica) = &replica {
            let certificate = replica.certificate(PEER_NAME).await?;
            peers = Some(Peers::new(certificate, replica.others.subscribe())?);
        }
        let identity = replica.as_ref().map_or(IDENTITY_OF_UP.into(), Replica::identity);
        let election = Election::new(&client, Key::new(SYSTEM_NAMESPACE, LEADER_LEASE), identity);
        let shutdown = Shutdown { election: election.clone(), replica: replica.clone() };
        let cluster_routes = ClusterRoutes::default();
        let clusters =
            ClusterClients::new(client.clone(), cluster_routes.clone(), settings.link_timeout);
        let revocations = self.revocations.subscribe();
        let following_revocations = super::revocations::follow(&client, self.revocations).await;
        let search = Search::new(Clients { hub: client.clone(), routes: cluster_routes.clone() });
        let (console, from_console) = self.console.map(|own| (own.service, own.listener)).unzip();
        let gateway = Gateway::new(flotilla_gateway::Config {
            console,
            search: search.clone(),
            revocations,
            cluster_routes: cluster_routes.clone(),
            storage_problem: storage_problem.clone(),
            headers: headers.clone(),
            admission: Box::new(HubAdmission {
                addons: AddonRewriter::new(client.clone()),
                policies: PolicyChecker::new(client.clone(), clusters.clone()),
            }),
            reports: Box::new(super::reports::HubReports(client.clone(), Default::default())),
            metrics: Box::new(HubMetrics(FleetMetrics::new(client.clone(), clusters.clone()))),
            credentials: credentials.clone(),
            peers,
        })?;
        let running = async move {
            let users = CertificateUsers {
                gateway: &gateway,
                client: &client,
                headers: &headers,
                hub_id: &id,
            };
            let listed = async {
                match &replica {
                    Some(replica) => replica.run().await,
                    None => pending().await,
                }
            };
            let max_connections = settings.max_connections as usize;
            let serve_console = async {
                match from_console {
                    Some(listener) => gateway.clone().run(listener, max_connections).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                never = gateway.clone().run(self.listener, max_connections) => never,
                never = serve_console => never,
                never = clusters.clone().run() => never,
                never = flotilla_hub::lead(client.clone(), &id, settings.into(), clusters, election) => never,
                never = search.run() => never,
                never = listed => never,
                never = following_revocations => never,
                never = users.follow(credentials, renewals) => never,
                never = report_readiness(monitor, &client, &cluster_routes, storage_problem) => never,
            }
        };
        // Box the future: it is large, and each caller would hold a copy on its stack.
        Ok((Box::pin(running), shutdown))
    }
}

async fn identity_headers(client: &Client) -> Result<IdentityHeaders> {
    let (namespace, name) = IdentityHeaders::SOURCE;
    let published = client.of::<ConfigMap>().get::<ConfigMap>(namespace, name).await;
    let published = published.context("cannot use the apiserver")?.and_then(|map| map.data);
    Ok(IdentityHeaders::from_published(&published.unwrap_or_default()))
}

async fn report_readiness(
    monitor: Option<Monitor>,
    client: &Client,
    cluster_routes: &ClusterRoutes,
    mut storage_problem: watch::Receiver<Option<String>>,
) -> Infallible {
    let Some(monitor) = monitor else { return pending().await };
    cluster_routes.completed().await;
    loop {
        let problem = async { storage_problem.wait_for(Option::is_some).await.ok()?.clone() };
        // Report a full disk without asking the apiserver, whose errors would only be symptoms.
        monitor.set(tokio::select! {
            biased;
            Some(problem) = problem => Err(problem),
            answer = timeout(READINESS_TIMEOUT, client.get_text("/readyz")) => match answer {
                Ok(Ok(_)) => Ok(()),
                Ok(Err(error)) => Err(format!("the apiserver is not ready: {error}")),
                Err(_) => Err("the apiserver does not answer".into()),
            },
        });
        sleep(READINESS_PERIOD).await;
    }
}
