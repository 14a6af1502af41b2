//! Asking a member whether it is ready.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use flotilla_control::{Client, Error};
use flotilla_link::{LinkError, walk::GUARDED_PATH};
use serde_json::Value;
use tokio::time::timeout;

/// Probes are most of an idle fleet's cost, so only every nth also checks version and access.
const THOROUGH_EVERY: u32 = 6;

pub struct Prober {
    client: Client,
    /// The member's version, and how many probes in a row have passed since it was read.
    known: Option<(String, u32)>,
}

impl Prober {
    pub fn new(client: Client) -> Self {
        Self { client, known: None }
    }

    /// The member's version and the last round trip, if it is ready and accepts our credentials.
    pub async fn probe(&mut self) -> Result<(String, Duration), Error> {
        let known = self.known.take().filter(|(_, passed)| *passed < THOROUGH_EVERY);
        let mut asked = Instant::now();
        match self.ask("/readyz").await {
            Err(error) if error.code() == Some(404) => self.ask("/healthz").await?,
            other => other?,
        };
        let (version, passed) = match known {
            Some(known) => known,
            None => {
                asked = Instant::now();
                let (version, is_admitted) = self.version_and_access().await?;
                // Without an answer about its role, the next probe asks again.
                (version, if is_admitted { 0 } else { THOROUGH_EVERY })
            }
        };
        self.known = Some((version.clone(), passed + 1));
        Ok((version, asked.elapsed()))
    }

    /// `/readyz` and `/version` are open to any account, even one that has lost its role.
    async fn version_and_access(&self) -> Result<(String, bool), Error> {
        let (version, guarded) = tokio::join!(self.ask("/version"), self.ask(GUARDED_PATH));
        let version: Value = serde_json::from_str(&version?)?;
        let is_admitted = match guarded {
            Err(error) if error.code() == Some(403) => return Err(error),
            Err(error) => error.code() == Some(404),
            Ok(_) => true,
        };
        Ok((version["gitVersion"].as_str().unwrap_or_default().into(), is_admitted))
    }

    async fn ask(&self, path: &str) -> Result<String, Error> {
        let link = self.client.link();
        timeout(link.timeout(), self.client.get_text(path)).await.unwrap_or_else(|_| {
            link.cut_http1();
            Err(Error::Unreachable(LinkError::Silence(link.timeout()).to_string()))
        })
    }
}

/// The end of `pause`, brought forward by up to a tenth to a tick that all members share. Waking once
/// for a hundred probes costs far less than waking for each. With the defaults, a probe then also comes
/// just before the link would have to ping.
pub fn aligned_deadline(pause: Duration) -> tokio::time::Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (end, tick) = (EPOCH.elapsed() + pause, pause.mul_f64(0.095).as_nanos().max(1));
    (*EPOCH + end - Duration::from_nanos_u128(end.as_nanos() % tick)).into()
}
