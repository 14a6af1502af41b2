//! Renewing a Push member's tokens. One that came from karmadactl or from the user is left as it is.

use std::{convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt, cluster::SecretReference, names};
use flotilla_control::{
    Backoff, Client, Result,
    token::{self, Token},
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cluster_clients::ClusterConnection;

/// A timer stands still while a machine is suspended, so the clock is read again this often.
const MAX_SLEEP: Duration = Duration::from_secs(600);
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), limit: MAX_SLEEP };

pub struct TokenRenewal {
    pub hub: Client,
    pub hub_id: String,
    pub member: Client,
    pub connection: Arc<ClusterConnection>,
}

impl TokenRenewal {
    /// Every replica picks up the new token from its Secret.
    pub fn run(self, cluster: &Cluster) -> impl Future<Output = Infallible> + use<> {
        let (name, spec) = (cluster.metadata.name().to_owned(), &cluster.spec);
        let accounts = [
            (spec.secret_ref.clone(), names::service_account(&name)),
            (spec.impersonator_secret_ref.clone(), names::IMPERSONATOR.into()),
        ];
        async move {
            let (mut credentials, mut failures) = (self.connection.credentials.subscribe(), 0);
            loop {
                let tokens = credentials.borrow_and_update().tokens();
                let (mut wait, mut has_failed) = (MAX_SLEEP, false);
                for (token, (secret, account)) in tokens.iter().zip(&accounts) {
                    let Some((token, secret)) = token.as_ref().zip(secret.as_ref()) else {
                        continue;
                    };
                    if !token.until_renewal().is_zero() {
                        wait = wait.min(token.until_renewal());
                    } else if let Err(error) = Box::pin(self.renew(secret, account)).await {
                        warn!(cluster = name, account, %error, "cannot renew a token; once it expires, join again");
                        has_failed = true;
                    }
                }
                if has_failed {
                    sleep(RETRY.delay(failures)).await;
                    failures = failures.saturating_add(1);
                } else {
                    failures = 0;
                    let _ = timeout(wait, credentials.changed()).await;
                }
            }
        }
    }

    async fn renew(&self, secret: &SecretReference, account: &str) -> Result<()> {
        // Read afresh, since the watch may not show the last renewal yet.
        let secrets = self.hub.of::<Secret>();
        let Some(Secret { metadata, data: Some(data), .. }) =
            secrets.get(&secret.namespace, &secret.name).await?
        else {
            return Ok(());
        };
        if Token::read(&data).is_some_and(|token| token.until_renewal().is_zero()) {
            // `join` uses one namespace on both sides.
            let new = token::issue(&self.member, &secret.namespace, account, &self.hub_id).await?;
            secrets.patch(&metadata, json!({"data": new.into_data()})).await?;
            info!(secret = secret.name, "renewed a member's token");
        }
        Ok(())
    }
}
