//! Leader election by a Lease. Each replica uses only its own clock.

use std::{sync::Arc, time::Duration};

use flotilla_api::MetaExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tracing::{debug, warn};

use crate::{Api, Client, Error, Key, Query, Result, Store, Watch, typed};

/// How long a standby waits after the last renewal that it saw.
const LEASE: Duration = Duration::from_secs(10);
/// How long after asking for a renewal the leader may write. The rest is for writes in flight.
const AUTHORITY: Duration = Duration::from_secs(8);
const RENEWAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);

/// Blocks writes unless this replica is certain to lead. It is checked just before each write, so a
/// process that was paused finds it shut. A write in flight when it shuts is cancelled.
///
/// It starts shut, and opens with the [`Term`] that it is given to.
#[derive(Clone, Default)]
pub struct Fence(watch::Sender<Option<Instant>>);

impl Fence {
    /// For controllers that run without leader election, as in a test.
    pub fn always_open() -> Self {
        Self(watch::Sender::new(Some(Instant::now() + Duration::from_secs(u32::MAX.into()))))
    }

    pub fn is_open(&self) -> bool {
        Some(Instant::now()) < *self.0.borrow()
    }

    /// Whether its term has yet to begin.
    pub fn is_on_standby(&self) -> bool {
        self.0.borrow().is_none()
    }

    pub(crate) fn open_until(&self, end: Instant) {
        self.0.send_replace(Some(end));
    }

    pub(crate) async fn shut(&self) {
        let mut until = self.0.subscribe();
        while self.is_open() {
            let end = until.borrow_and_update().unwrap_or_else(Instant::now);
            let _ = timeout_at(end, until.changed()).await;
        }
    }

    pub async fn opened(&self) {
        let _ = self.0.subscribe().wait_for(|until| Some(Instant::now()) < *until).await;
    }
}

#[derive(Clone)]
pub struct Election {
    leases: Api,
    key: Key,
    identity: String,
}

/// One period of leadership. Dropping it shuts the fence for good.
pub struct Term {
    election: Election,
    lease: Lease,
    fence: Fence,
}

impl Election {
    /// A Lease that already names `identity` is taken at once, so no two running replicas may share one.
    pub fn new(client: &Client, key: Key, identity: String) -> Self {
        // A stopping server's `Retry-After` is longer than a leader can afford to wait.
        Self { leases: client.without_retries().of::<Lease>(), key, identity }
    }

    /// Waits until this replica leads, and then opens `fence`.
    pub async fn win(&self, fence: &Fence) -> Term {
        let query = Query::named(&self.key.namespace, &self.key.name);
        let (store, changed) =
            (Store::new(self.leases.clone(), query, typed), Arc::new(Notify::new()));
        let notify = changed.clone();
        store.on_change(move |_| notify.notify_one());
        let watch = Watch::<Lease>::start(store);
        watch.store.synced().await;
        let (mut version, mut expiry) = (None, Instant::now());
        loop {
            let lease = watch.store.get(&self.key);
            let current = lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
            // A Lease that was deleted while held must still be given time to expire.
            if std::mem::replace(&mut version, current) != version {
                let is_free = lease
                    .as_ref()
                    .is_some_and(|lease| ["", &self.identity].contains(&holder(lease)));
                expiry = Instant::now() + if is_free { Duration::ZERO } else { LEASE };
            }
            if Instant::now() < expiry {
                let _ = timeout_at(expiry, changed.notified()).await;
                continue;
            }
            match self.take(lease.as_deref(), fence).await {
                Ok(term) => return term,
                Err(error) => debug!(%error, "cannot take the lead"),
            }
            sleep(RETRY).await;
            let _ = within_authority(watch.store.fetch(&self.key)).await;
        }
    }

    async fn take(&self, old: Option<&Lease>, fence: &Fence) -> Result<Term> {
        let (asked, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let (namespace, name) = (Some(self.key.namespace.clone()), Some(self.key.name.clone()));
        let fresh = ObjectMeta { namespace, name, ..ObjectMeta::default() };
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: LEASE.as_secs().try_into().ok(),
            lease_transitions: Some(old.map_or(0, |old| transitions(old).wrapping_add(1).max(0))),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        };
        let lease =
            Lease { metadata: old.map_or(fresh, |lease| lease.metadata.clone()), spec: Some(spec) };
        let stored = match old {
            Some(_) => within_authority(self.leases.update(&lease)).await?,
            None => within_authority(self.leases.create(&lease)).await?,
        };
        let lease = typed(stored)?;
        fence.open_until(asked + AUTHORITY);
        Ok(Term { election: self.clone(), lease, fence: fence.clone() })
    }

    async fn read(&self) -> Result<Option<Lease>> {
        within_authority(self.leases.get(&self.key.namespace, &self.key.name)).await
    }

    /// Lets a standby take over at once. Call it only after the [`Term`] was dropped.
    pub async fn resign(&self) -> Result<()> {
        loop {
            let own = self.read().await?.filter(|lease| holder(lease) == self.identity);
            let Some(mut lease) = own else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.leases.update(&lease).await {
                // The last renewal was still in flight.
                Err(error) if error.is_conflict() => {}
                released => return released.map(drop),
            }
        }
    }
}

impl Term {
    /// Renews the Lease until another replica holds it. While the apiserver is down the fence
    /// shuts, and the term continues if nobody took over meanwhile.
    pub async fn hold(&mut self) {
        let (mut next, mut has_warned) = (Instant::now() + RENEWAL, false);
        loop {
            sleep_until(next).await;
            let asked = Instant::now();
            match self.renew().await {
                Ok(false) => return,
                Ok(true) => {
                    self.fence.open_until(asked + AUTHORITY);
                    (next, has_warned) = (asked + RENEWAL, false);
                }
                Err(error) => {
                    if !self.fence.is_open() && !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "cannot renew the leader's Lease; writing nothing until it can");
                    }
                    next = Instant::now() + RETRY;
                }
            }
        }
    }

    /// Returns whether the term still lasts.
    async fn renew(&mut self) -> Result<bool> {
        self.lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        match within_authority(self.election.leases.update(&self.lease)).await {
            Ok(stored) => {
                let old = std::mem::replace(&mut self.lease, typed(stored)?);
                Ok(old.metadata.uid() == self.lease.metadata.uid())
            }
            // The conflict may be with our own last renewal, whose reply was lost.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                let term = |lease: &Lease| {
                    (lease.metadata.uid.clone(), holder(lease).to_owned(), transitions(lease))
                };
                let same =
                    self.election.read().await?.filter(|lease| term(lease) == term(&self.lease));
                let Some(same) = same else { return Ok(false) };
                self.lease = same;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.fence.open_until(Instant::now());
    }
}

/// Times out after [`AUTHORITY`], since a later reply could not open the fence.
async fn within_authority<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Unreachable(format!("no reply within {}s", AUTHORITY.as_secs()));
    timeout(AUTHORITY, request).await.map_err(late)?
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn transitions(lease: &Lease) -> i32 {
    lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or_default()
}
