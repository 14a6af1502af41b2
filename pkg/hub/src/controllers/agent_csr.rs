//! Answering agents' certificate requests. Kubernetes' own controller signs those that are approved.

mod approval;

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, agent, keys::annotation};
use flotilla_control::{Client, Key, Query, Reconciler, Requeue, Result, Store, typed};
use k8s_openapi::{
    api::{certificates::v1::CertificateSigningRequest as Request, core::v1::Secret},
    jiff::Timestamp,
};
use serde_json::json;
use tracing::{info, warn};

use self::approval::Requester;
use crate::{
    Manager,
    clusters::ensure_execution_namespace,
    state::{Agents, Recorder, TemplateCaches},
};

struct AgentCsrController {
    client: Client,
    requests: Arc<Store<Request>>,
    clusters: Arc<Store<Cluster>>,
    templates: Arc<TemplateCaches>,
    agents: Arc<Agents>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let query = Query { fields: format!("spec.signerName={}", agent::SIGNER), ..Query::default() };
    let requests =
        manager.watch_without_waiting(Store::new(manager.client.of::<Request>(), query, typed));
    let controller = AgentCsrController {
        client: manager.client.clone(),
        requests: requests.clone(),
        clusters: manager.store(),
        templates: manager.shared(),
        agents: manager.shared(),
        events: manager.shared(),
    };
    manager.controller("certificate_requests", controller).reconciles(&requests);
}

/// A reason to deny, if there is one.
type Approval = Result<(), String>;

impl Reconciler for AgentCsrController {
    type Key = Key;
    /// Two requests at once could claim one token, name or ID.
    const CONCURRENCY: usize = 1;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let is_open = |request: &Arc<Request>| {
            request.status.iter().flat_map(|status| &status.conditions).flatten().count() == 0
        };
        let Some(request) = self.requests.get(&key).filter(is_open) else { return Ok(None) };
        let Some(requester) = approval::requester(&request.spec) else { return Ok(None) };
        let approval = match (approval::requested_user(&request.spec), requester) {
            (Err(reason), _) => Err(reason),
            (Ok(user), Requester::Token(id)) => self.register(&request, id, &user).await?,
            (Ok(wanted), Requester::Agent { user, cluster }) => {
                let cluster = self.clusters.get(&Key::new("", cluster));
                let current = cluster.and_then(|cluster| self.agents.agent_of(&cluster));
                (wanted == user && current == Some(wanted)).then_some(()).ok_or(
                    "only a cluster's current agent may renew, and only its own certificate".into(),
                )
            }
        };
        let (requester, request_name) = (request.spec.username.as_deref(), &key.name);
        let (type_, message) = match approval {
            Ok(()) => {
                info!(request_name, requester, "approving an agent's certificate");
                ("Approved", "it names the cluster's agent".into())
            }
            Err(reason) => {
                warn!(request_name, requester, reason, "denying an agent's certificate");
                ("Denied", reason)
            }
        };
        let condition =
            json!({"type": type_, "status": "True", "reason": "FlotillaAgent", "message": message});
        // The patch carries the checked resourceVersion, since a request can be replaced under its name.
        let patch = json!({"status": {"conditions": [condition]}});
        let answered = self.requests.api().patch_at(&request.metadata, "/approval", patch).await?;
        self.requests.accept(answered).map(|_| None)
    }
}

impl AgentCsrController {
    /// Each step is idempotent, so an interrupted registration resumes where it stopped.
    async fn register(&self, request: &Request, token_id: &str, user: &str) -> Result<Approval> {
        let secrets = self.client.of::<Secret>();
        let token: Option<Secret> =
            secrets.get(agent::TOKEN_NAMESPACE, &agent::token_secret(token_id)).await?;
        let token = token.as_ref().filter(|token| !has_expired(token)).map(|token| &token.metadata);
        let clusters = self.clusters.all();
        let clusters: Vec<_> = clusters.iter().map(Arc::as_ref).collect();
        let system = self.templates.namespace("kube-system");
        let hub_id = system.as_ref().map_or("", |system| system.metadata.uid());
        let wanted = match approval::admitted(user, token, &request.metadata, &clusters, hub_id) {
            Ok(wanted) => wanted,
            Err(reason) => return Ok(Err(reason)),
        };
        let stored = match wanted.metadata.uid {
            Some(_) => self.clusters.update(&wanted).await,
            None => self.clusters.create(&wanted).await,
        };
        let cluster = match stored {
            Err(error) if matches!(error.code(), Some(400 | 422)) => {
                return Ok(Err(error.to_string()));
            }
            stored => stored?,
        };
        if let Some(token) = token {
            let spent = json!({annotation::SPENT_ON: request.metadata.uid()});
            secrets.patch(token, json!({"metadata": {"annotations": spent}})).await?;
        }
        ensure_execution_namespace(&self.client, &self.templates, &self.events, &cluster).await?;
        self.agents.appoint(&cluster, user).await.map(Ok)
    }
}

/// The apiserver goes on accepting a token for some seconds after it has expired.
fn has_expired(token: &Secret) -> bool {
    let expiry = token.data.as_ref().and_then(|data| data.get(agent::TOKEN_EXPIRATION));
    let expiry = expiry.and_then(|text| str::from_utf8(&text.0).ok()?.parse::<Timestamp>().ok());
    expiry.is_none_or(|expiry| expiry <= Timestamp::now())
}
