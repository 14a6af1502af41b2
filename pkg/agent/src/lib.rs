//! The agent in a Pull cluster. It only dials out. Internal to Flotilla.
//!
//! ```text
//!                       ┌─ its Cluster and Works ──▶ sync worker ──▶ member
//! Secret ──▶ link to hub ┼─ Lease, certificate renewal
//!                       └─ tunnel ◀── users' requests ─────────────▶ member
//! ```
//!
//! Its registration is one Secret in the member, which it watches. Its [`checkpoint`] is in further Secrets.

mod admins;
pub mod certificate;
pub mod checkpoint;
mod heartbeat;
mod registration;
mod renewal;
mod session;
mod supervisor;
mod tunnel;

use std::{sync::Arc, time::Duration};

use flotilla_control::{Backoff, Client, Key, Query, Store, Watch, typed};
use flotilla_link::RouteError;
use flotilla_sync::Probing;
use k8s_openapi::api::core::v1::Secret;
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

pub use admins::admins_binding;
pub use registration::{NAME, Registration, RegistrationIds};

use crate::session::Session;

const RETRY: Backoff =
    Backoff { first: Duration::from_millis(250), limit: Duration::from_secs(10) };

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this cluster is not registered: it has no Secret {0}; run `flotilla register`, or check --namespace"
    )]
    NotRegistered(Key),
    #[error("cannot use the member: {0}")]
    Member(flotilla_control::Error),
    #[error("the Secret {0} is unusable: {1}")]
    Secret(Key, RouteError),
    #[error(
        "the Secret {0} was made for another cluster; remove it with `flotilla unregister --agent-only`, and register this one under a name of its own"
    )]
    Copied(Key),
}

/// Runs until the cluster is unregistered. `on_start` is called once the registration has been read.
pub async fn run(
    member: Client,
    namespace: &str,
    probing: Probing,
    on_start: impl FnOnce(),
) -> Result<(), Error> {
    let (key, changed) = (Key::new(namespace, NAME), Arc::new(Notify::new()));
    let store = Store::new(member.of::<Secret>(), Query::named(namespace, NAME), typed);
    let notify = changed.clone();
    store.on_change(move |_| notify.notify_one());
    let secrets = Watch::<Secret>::start(store);
    let member_id = with_retries(|| flotilla_sync::cluster_id(&member)).await?;
    with_retries(|| secrets.store.try_synced()).await?;

    let unusable = |error| Error::Secret(key.clone(), error);
    let start = |new| Session::start(new, &member, &secrets.store, probing).map_err(unusable);
    let read = |secret: &Secret| match Registration::read(secret).map_err(unusable)? {
        // Two clusters under one name would each report the other's objects as withdrawn.
        copy if copy.ids.member != member_id => Err(Error::Copied(key.clone())),
        own => Ok(own),
    };
    let secret = secrets.store.get(&key).ok_or_else(|| Error::NotRegistered(key.clone()))?;
    let registration = read(&secret)?;
    with_retries(|| admins::ensure(&member, namespace)).await?;
    let mut session = start(registration)?;
    on_start();
    loop {
        changed.notified().await;
        let Some(secret) = secrets.store.get(&key) else {
            info!("the cluster was unregistered");
            return Ok(());
        };
        let followed = read(&secret).and_then(|new| {
            if session.is_for(&new) {
                return session.follow(new).map_err(unusable);
            }
            start(new).map(|new| session = new)
        });
        if let Err(error) = followed {
            warn!(%error, "going on with what the Secret held before");
        }
    }
}

/// Waits for the member, which may be starting together with its agent.
async fn with_retries<T, F: Future<Output = flotilla_control::Result<T>>>(
    ask: impl Fn() -> F,
) -> Result<T, Error> {
    let mut failures = 0;
    loop {
        match ask().await {
            Err(error) if error.code().is_none() || error.is_transient() => {
                warn!(%error, "waiting for the member's apiserver");
            }
            answer => return answer.map_err(Error::Member),
        }
        sleep(RETRY.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
}
