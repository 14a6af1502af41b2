//! How the replicas of `serve` discover and authenticate each other: a Lease with each one's
//! address, and one Secret with the certificate that they share.

use std::{convert::Infallible, time::Duration};

use flotilla_api::{MetaExt, keys::label, names::SYSTEM_NAMESPACE};
use flotilla_control::{Client, Error, Query, Store, typed};
use flotilla_link::acceptor::KeyPair;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Secret},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::{SignedDuration, Timestamp},
};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::debug;

const SECRET: &str = "flotilla-replicas";
const LABEL: &str = "flotilla.io/replica";
const RENEWAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
/// Allows for any sane clock skew. A replica whose Lease is deleted in error creates it again.
const LIFETIME: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, thiserror::Error)]
pub enum ReplicaError {
    #[error("cannot make the replicas' certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot use the Secret {SYSTEM_NAMESPACE}/{SECRET}: {0}")]
    Secret(#[from] Error),
}

#[derive(Clone)]
pub struct Replica {
    client: Client,
    lease: ObjectMeta,
    address: String,
    /// The addresses of the others.
    pub others: watch::Sender<Vec<String>>,
}

impl Replica {
    /// `address` is where the others reach this one's gateway.
    pub fn new(client: Client, address: String) -> Self {
        let mut lease = ObjectMeta {
            namespace: Some(SYSTEM_NAMESPACE.into()),
            name: Some(format!("flotilla-replica-{}", uuid::Uuid::new_v4().simple())),
            ..ObjectMeta::default()
        };
        lease.set_label(LABEL, Some("true"));
        Self { client, lease, address, others: watch::Sender::default() }
    }

    /// A name that no other replica has, and that says which one this is.
    pub fn identity(&self) -> String {
        format!("{}_{}", self.address, self.lease.name())
    }

    /// The shared certificate for `name`, which the first replica makes.
    pub async fn certificate(&self, name: &str) -> Result<KeyPair, ReplicaError> {
        let secrets = self.client.of::<Secret>();
        loop {
            if let Some(secret) = secrets.get::<Secret>(SYSTEM_NAMESPACE, SECRET).await? {
                let mut data = secret.data.unwrap_or_default();
                let mut take = |key| data.remove(key).unwrap_or_default().0;
                return Ok(KeyPair { certificate: take("tls.crt"), key: take("tls.key") });
            }
            let made = rcgen::generate_simple_self_signed([name.to_owned()])?;
            let secret = json!({
                "metadata": {"namespace": SYSTEM_NAMESPACE, "name": SECRET, "labels": {label::SYSTEM: "true"}},
                "type": "kubernetes.io/tls",
                "stringData": {"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()},
            });
            match secrets.create(&secret).await {
                Err(error) if !error.is_conflict() => return Err(error.into()),
                _ => {}
            }
        }
    }

    /// Keeps this replica listed, and [`others`](Self::others) current, until dropped.
    pub async fn run(&self) -> Infallible {
        let query = Query { labels: LABEL.into(), ..Query::namespace(SYSTEM_NAMESPACE) };
        let leases = Store::<Lease>::new(self.client.of::<Lease>(), query, typed);
        let changed = std::sync::Arc::new(Notify::new());
        let notify = changed.clone();
        leases.on_change(move |_| notify.notify_one());
        let follow = async {
            loop {
                changed.notified().await;
                let all = leases.all().into_iter();
                let addresses = all.filter_map(|lease| lease.spec.clone()?.holder_identity);
                let others = addresses.filter(|address| *address != self.address);
                self.others.send_replace(others.collect());
            }
        };
        let renew = async {
            loop {
                let renewed = self
                    .renew(&leases)
                    .await
                    .inspect_err(|error| debug!(%error, "cannot list this replica"));
                sleep(if renewed.is_ok() { RENEWAL } else { RETRY }).await;
            }
        };
        tokio::select! {
            never = leases.run() => never,
            never = follow => never,
            never = renew => never,
        }
    }

    async fn renew(&self, leases: &Store<Lease>) -> Result<(), Error> {
        let now = Timestamp::now();
        let spec = json!({"holderIdentity": self.address, "renewTime": MicroTime(now)});
        leases.api().apply(&json!({"metadata": self.lease, "spec": spec})).await?;
        for lease in leases.all() {
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            if renewed.is_some_and(|time| now.duration_since(time.0) > LIFETIME) {
                leases.delete(&lease.metadata).await?;
            }
        }
        Ok(())
    }

    /// Deletes this replica's Lease.
    pub async fn leave(&self) -> Result<(), Error> {
        let leases = self.client.of::<Lease>();
        match leases.get::<Lease>(SYSTEM_NAMESPACE, self.lease.name()).await? {
            Some(own) => leases.delete(&own.metadata).await.map(drop),
            None => Ok(()),
        }
    }
}
