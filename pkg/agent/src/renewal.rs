//! Renewing the certificate. The new one takes effect by way of the Secret, like any other change.

use std::{convert::Infallible, time::Duration};

use flotilla_api::agent;
use flotilla_control::{Backoff, Client, Partial, Store};
use jiff::Timestamp;
use k8s_openapi::{
    api::{certificates::v1::CertificateSigningRequest, core::v1::Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use crate::{
    Registration,
    certificate::{Application, Error},
};

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(60) };
const PATIENCE: Duration = Duration::from_secs(60);
/// A timer stands still while a machine is suspended, so the clock is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub async fn run(
    hub: &Client,
    secrets: &Store<Secret>,
    registration: watch::Receiver<Registration>,
) -> Infallible {
    let mut failures = 0;
    loop {
        let current = registration.borrow().clone();
        let wait = current.certificate.until_renewal(Timestamp::now());
        if !wait.is_zero() {
            sleep(wait.min(LONGEST_SLEEP)).await;
            continue;
        }
        match renew(hub, secrets, &current).await {
            Ok(()) => {
                info!("renewed the certificate");
                failures = 0;
                // A clock that runs ahead would make each new certificate look old at once.
                sleep((current.certificate.prime() / 2).clamp(RETRY.first, LONGEST_SLEEP)).await;
            }
            Err(error) => {
                let expires = current.certificate.expires;
                warn!(%error, %expires, "cannot renew the certificate; once it expires, register again");
                sleep(RETRY.delay(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

async fn renew(hub: &Client, secrets: &Store<Secret>, current: &Registration) -> Result<(), Error> {
    // This fails if the Secret has changed, so no certificate is signed that could not be kept.
    let source = secrets.patch(&current.source, json!({})).await?;
    let (requests, name) =
        (hub.of::<CertificateSigningRequest>(), agent::renewal(&current.cluster));
    if let Some(earlier) = requests.get::<Partial>("", &name).await? {
        requests.delete(&earlier.metadata).await?;
    }
    let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
    let application =
        Application::new(metadata, &current.certificate.user, current.lifetime_seconds)?;
    let credential = application.submit(hub, PATIENCE).await?;
    // So does this, which therefore cannot undo a new registration.
    secrets.patch(&source.metadata, json!({"data": credential.into_data()})).await?;
    Ok(())
}
