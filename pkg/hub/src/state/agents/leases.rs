//! Noticing that an agent has fallen silent. Only this process's clock counts, never the agent's.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{
    Cluster, MetaExt,
    condition::{Condition, ConditionStatus, READY},
    keys::{finalizer, label},
    names::CLUSTER_NAMESPACE,
};
use flotilla_control::{Key, Query, Requeue, Result, Store, typed};
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::Resource;
use parking_lot::Mutex;
use serde_json::json;

use crate::{Manager, clusters::set_condition};

pub struct Leases {
    pub store: Arc<Store<Lease>>,
    clusters: Arc<Store<Cluster>>,
    grace: Duration,
    /// By cluster: the last renewal, and when it was first seen.
    heard: Mutex<HashMap<String, (Option<MicroTime>, Instant)>>,
}

impl Leases {
    pub(super) fn new(manager: &mut Manager) -> Self {
        let leases = manager.client.of::<Lease>();
        Self {
            store: manager.watch(Store::new(leases, Query::namespace(CLUSTER_NAMESPACE), typed)),
            clusters: manager.store(),
            grace: manager.config.settings.agent_grace,
            heard: Mutex::default(),
        }
    }

    pub fn forget(&self, cluster: &str) {
        self.heard.lock().remove(cluster);
    }

    fn renew_time(&self, key: &Key) -> Option<MicroTime> {
        self.store.get(key)?.spec.as_ref()?.renew_time.clone()
    }

    /// How long it is since the Lease was renewed, as far as is known.
    fn silence(&self, key: &Key) -> Duration {
        let renewal = self.renew_time(key);
        let (mut heard, now) = (self.heard.lock(), Instant::now());
        let last = heard.entry(key.name.clone()).or_insert((renewal.clone(), now));
        if renewal.is_some() && last.0 != renewal {
            *last = (renewal, now);
        }
        now - last.1
    }

    /// Sets Ready to Unknown once the agent has been silent for too long.
    pub(super) async fn check(&self, cluster: &Cluster) -> Result<Requeue> {
        let (key, grace) = (Key::new(CLUSTER_NAMESPACE, cluster.metadata.name()), self.grace);
        if !cluster.is_leaving() {
            self.ensure_lease(cluster, &key).await?;
        }
        let has_reported =
            cluster.status.as_ref().is_some_and(|status| status.kubernetes_version.is_some());
        let ready = cluster.ready_condition();
        let limit = if ready.is_some() { grace } else { grace * 3 / 2 };
        let is_unknown = ready.is_some_and(|ready| ready.status == ConditionStatus::Unknown);
        if self.silence(&key) >= limit && !is_unknown {
            // Our own watch may be stale, so read the Lease.
            self.store.fetch(&key).await?;
        }
        if let Some(left) = limit.checked_sub(self.silence(&key)) {
            return Ok(Some(left));
        }
        let (reason, what) = match has_reported {
            true => ("ClusterStatusUnknown", "has stopped renewing its Lease"),
            false => ("ClusterStatusNeverUpdated", "has never reported"),
        };
        let message = format!(
            "the agent {what}; check that it runs in the member, where its log names the hop that fails"
        );
        let mut unknown = Condition::new(READY, false, reason, message);
        unknown.status = ConditionStatus::Unknown;
        // For display only. The silence may be older than this replica's term.
        let heard = self.renew_time(&key).map(|time| time.0.min(Timestamp::now() - limit));
        set_condition(&self.clusters, cluster, unknown, heard.map(Time)).await.map(|()| None)
    }

    /// The hub makes the Lease, so the agent needs no right to create one. Its duration tells the
    /// agent how often to renew.
    async fn ensure_lease(&self, cluster: &Cluster, key: &Key) -> Result<()> {
        let seconds = i32::try_from(self.grace.as_secs()).unwrap_or(i32::MAX).max(1);
        let (store, owners) = (&self.store, Vec::from_iter(cluster.owner_ref(&())));
        let is_current = store.get(key).is_some_and(|lease| {
            lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds) == Some(seconds)
                && super::access::is_owned_by(&lease.metadata, cluster)
        });
        if !is_current {
            let labels = json!({label::SYSTEM: "true"});
            let metadata = json!({"namespace": key.namespace, "name": key.name, "labels": labels, "ownerReferences": owners, "finalizers": [finalizer::AGENT]});
            let lease = json!({"metadata": metadata, "spec": {"holderIdentity": key.name, "leaseDurationSeconds": seconds}});
            store.accept(store.api().apply(&lease).await?)?;
        }
        Ok(())
    }
}
