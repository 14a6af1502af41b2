//! Renewing the certificate, and following the hub to new authorities. Both take effect by way of the Secret, like any other change.

use std::{convert::Infallible, time::Duration};

use flotilla_api::{agent, keys::secret, names::CA_BUNDLE_PATH};
use flotilla_control::{Backoff, Client, Partial, Store};
use flotilla_link::{Link, certificates, pem_bundle};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{certificates::v1::CertificateSigningRequest, core::v1::Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    Registration,
    certificate::{CertificateRequest, Error},
};

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(60) };
const TIMEOUT: Duration = Duration::from_secs(60);
/// A timer stands still while a machine is suspended, so the clock is read again this often.
const MAX_SLEEP: Duration = Duration::from_secs(600);

/// `redialled` signals each new tunnel, which may mean that the hub restarted after a CA rotation.
pub async fn run(
    hub: &Client,
    secrets: &Store<Secret>,
    registration: watch::Receiver<Registration>,
    redialled: &Notify,
) -> Infallible {
    let mut failures = 0;
    loop {
        let current = registration.borrow().clone();
        let wait = current.certificate.until_renewal(Timestamp::now());
        let bundle = new_bundle(hub, &current).await;
        if !wait.is_zero() && bundle.is_none() {
            let _ = timeout(wait.min(MAX_SLEEP), redialled.notified()).await;
            continue;
        }
        match renew(hub, secrets, &current, bundle).await {
            Ok(()) => {
                info!("renewed the certificate");
                failures = 0;
                // A clock that runs ahead would make each new certificate look old at once.
                let pause = if wait.is_zero() {
                    current.certificate.renewal_age() / 2
                } else {
                    RETRY.first
                };
                sleep(pause.clamp(RETRY.first, MAX_SLEEP)).await;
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

/// The CAs that the hub now publishes, if they differ from ours and do verify the hub. An agent that
/// trusts the system's roots keeps them.
async fn new_bundle(hub: &Client, current: &Registration) -> Option<String> {
    let trusted = current.hub.config.root_cert.as_ref()?;
    let named = certificates(hub.get_text(CA_BUNDLE_PATH).await.ok()?.as_bytes())?;
    if named == *trusted {
        return None;
    }
    let mut route = current.hub.anonymous();
    route.config.root_cert = Some(named.clone());
    if let Some((_, failure)) = Link::new(&route).ok()?.walk_hops("hub").await.failed() {
        warn!(problem = failure.problem, "cannot verify the hub by the authorities that it names");
        return None;
    }
    Some(pem_bundle(&named))
}

/// New authorities come with a new certificate, since the hub will stop trusting its earlier ones.
async fn renew(
    hub: &Client,
    secrets: &Store<Secret>,
    current: &Registration,
    bundle: Option<String>,
) -> Result<(), Error> {
    // This fails if the Secret has changed, so no certificate is signed that could not be kept.
    let source = secrets.patch(&current.source, json!({})).await?;
    let (requests, name) =
        (hub.of::<CertificateSigningRequest>(), agent::renewal(&current.cluster));
    if let Some(earlier) = requests.get::<Partial>("", &name).await? {
        requests.delete(&earlier.metadata).await?;
    }
    let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
    let csr =
        CertificateRequest::new(metadata, &current.certificate.user, current.lifetime_seconds)?;
    let credential = csr.submit(hub, TIMEOUT).await?;
    let mut data = credential.into_data();
    data.extend(bundle.map(|bundle| (secret::CA_BUNDLE.into(), ByteString(bundle.into()))));
    // This write also fails if the Secret has changed, so it cannot undo a new registration.
    secrets.patch(&source.metadata, json!({"data": data})).await?;
    Ok(())
}
