//! One user's connection to the hub, and the watches that this user's pages share.

use std::{sync::Arc, time::Duration};

use flotilla_control::Client;
use flotilla_insight::{
    cache::Cache,
    subscriptions::{LINGER, repeat},
};
use flotilla_link::Route;
use tokio::sync::watch::Receiver;

use crate::error::Result;

/// A user who has lost a right stops seeing changes within twice this.
const WATCH_LIFETIME: Duration = Duration::from_secs(15);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);

pub struct Session {
    pub username: String,
    pub route: Route,
    pub client: Client,
    pub cache: Cache,
}

impl Session {
    /// Fails unless the hub accepts the route's credentials.
    pub async fn open(route: Route) -> Result<Arc<Self>> {
        let client = Client::new(&route)?.with_watch_lifetime(WATCH_LIFETIME);
        let username = client.username().await?;
        Ok(Arc::new(Self { username, route, client, cache: Cache::default() }))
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
