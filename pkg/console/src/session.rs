//! One user's connection to the hub, and the watches that this user's pages share.

use std::{sync::Arc, time::Duration};

use flotilla_control::Client;
use flotilla_insight::{
    cache::Cache,
    subscriptions::{LINGER, repeat},
};
use flotilla_link::Route;
use tokio::{
    runtime::Handle,
    sync::{Mutex, Semaphore, watch::Receiver},
    task::spawn_blocking,
    time::timeout,
};

use crate::error::{Kind, Result};

/// A user who has lost a right stops seeing changes within twice this.
const WATCH_LIFETIME: Duration = Duration::from_secs(15);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Session {
    pub username: String,
    pub route: Route,
    pub client: Client,
    pub cache: Cache,
    /// Held during a preview or an apply.
    turn: Arc<Mutex<()>>,
}

impl Session {
    /// Fails unless the hub accepts the route's credentials.
    pub async fn open(route: Route) -> Result<Arc<Self>> {
        let client = Client::new(&route)?.with_watch_lifetime(WATCH_LIFETIME);
        let username = client.username().await?;
        Ok(Arc::new(Self {
            username,
            route,
            client,
            cache: Cache::default(),
            turn: Arc::default(),
        }))
    }

    /// Whether the hub answers this user. It also keeps the session for as long as its watches.
    pub fn heartbeat(self: &Arc<Self>) -> Receiver<Option<flotilla_control::Result<()>>> {
        let session = self.clone();
        self.cache.subscribe("heartbeat".into(), LINGER, |sender| async move {
            repeat(sender, HEARTBEAT_PERIOD, || async {
                session.client.get_text("/api").await.map(drop)
            })
            .await;
        })
    }
}

/// Runs heavy work on a thread of its own, and for each user one piece at a time. It goes on if the browser leaves.
pub async fn in_turn<T: Send + 'static, F: Future<Output = Result<T>>>(
    session: &Arc<Session>,
    work: impl FnOnce(Arc<Session>) -> F + Send + 'static,
) -> Result<T> {
    let (turn, runtime, session) =
        (session.turn.clone().lock_owned().await, Handle::current(), session.clone());
    let run = spawn_blocking(move || {
        let _turn = turn;
        runtime.block_on(work(session))
    });
    run.await.map_err(|_| Kind::Invalid.error("the console failed unexpectedly"))?
}

/// As [`in_turn`], for a simulation of the whole hub. Few of those run at once, and none for long.
pub async fn simulate<T: Send + 'static, F: Future<Output = Result<T>>>(
    session: &Arc<Session>,
    work: impl FnOnce(Arc<Session>) -> F + Send + 'static,
) -> Result<T> {
    static SIMULATIONS: Semaphore = Semaphore::const_new(2);
    in_turn(session, async move |session| {
        let _permit = SIMULATIONS.acquire().await;
        let late = |_| Kind::Unavailable.error("the preview took too long");
        timeout(PREVIEW_TIMEOUT, work(session)).await.map_err(late)?
    })
    .await
}
