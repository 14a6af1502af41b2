//! The agent in a Pull cluster. It only dials out. Internal to Flotilla.
//!
//! ```text
//!                       ┌─ its Cluster and Works ──▶ sync worker ──▶ member
//! Secret ──▶ link to hub ┼─ Lease, certificate renewal
//!                       └─ tunnel ◀── users' requests ─────────────▶ member
//! ```
//!
//! All that it keeps is in one Secret in the member, which it watches.

pub mod certificate;
mod heartbeat;
mod registration;
mod renewal;
mod session;
mod tunnel;

use std::{sync::Arc, time::Duration};

use flotilla_control::{Backoff, Client, Key, Query, Store, Watch, typed};
use flotilla_link::RouteError;
use flotilla_sync::Probing;
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::Notify;
use tracing::{info, warn};

pub use registration::{NAME, Registration};

use crate::session::Session;

const RETRY: Backoff =
    Backoff { first: Duration::from_millis(250), limit: Duration::from_secs(10) };

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this cluster is not registered: it has no Secret {0}; run `flotilla register`, or check --namespace"
    )]
    NotRegistered(Key),
    #[error("cannot read the Secret {0}: {1}")]
    Member(Key, flotilla_control::Error),
    #[error("the Secret {0} is unusable: {1}")]
    Secret(Key, RouteError),
}

/// Runs until the cluster is unregistered.
pub async fn run(member: Client, namespace: &str, probing: Probing) -> Result<(), Error> {
    let (key, changed) = (Key::new(namespace, NAME), Arc::new(Notify::new()));
    let store = Store::new(member.of::<Secret>(), Query::named(namespace, NAME), typed);
    let notify = changed.clone();
    store.on_change(move |_| notify.notify_one());
    let secrets = Watch::<Secret>::start(store);
    secrets.store.try_synced().await.map_err(|error| Error::Member(key.clone(), error))?;

    let start = |registration| Session::start(registration, &member, &secrets.store, probing);
    let secret = secrets.store.get(&key).ok_or_else(|| Error::NotRegistered(key.clone()))?;
    let mut session = Registration::read(&secret)
        .and_then(start)
        .map_err(|error| Error::Secret(key.clone(), error))?;
    loop {
        changed.notified().await;
        let Some(secret) = secrets.store.get(&key) else {
            info!("the cluster was unregistered");
            return Ok(());
        };
        let followed = Registration::read(&secret).and_then(|new| {
            if session.is_for(&new) {
                return session.follow(new);
            }
            start(new).map(|new| session = new)
        });
        if let Err(error) = followed {
            warn!(%key, %error, "the Secret is unusable; going on with what it held before");
        }
    }
}
