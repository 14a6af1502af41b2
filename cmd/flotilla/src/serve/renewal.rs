//! Putting new certificates to use, and warning of those that run out.

use std::{convert::Infallible, future::pending, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use flotilla_control::Client;
use flotilla_gateway::{Credentials, FrontProxy, Gateway, IdentityHeaders};
use flotilla_metrics::METRICS;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{interval, sleep},
};
use tracing::{info, warn};

const RETRY: Duration = Duration::from_secs(5);
const REMINDER: Duration = Duration::from_secs(3600);

/// The components that use the certificates.
pub struct CertificateUsers<'a> {
    pub gateway: &'a Gateway,
    pub client: &'a Client,
    pub headers: &'a IdentityHeaders,
    pub hub_id: &'a str,
}

impl CertificateUsers<'_> {
    /// Loads each new set of credentials. If that fails, the last good set stays in use.
    pub async fn follow(
        &self,
        mut in_use: Credentials,
        mut renewals: watch::Receiver<Credentials>,
    ) -> Infallible {
        let (mut reminders, mut problem) = (interval(REMINDER), None);
        loop {
            let retry =
                async { if problem.is_some() { sleep(RETRY).await } else { pending().await } };
            tokio::select! {
                Ok(()) = renewals.changed() => {}
                () = retry => {}
                _ = reminders.tick() => {
                    note_expiries(&in_use);
                    continue;
                }
            }
            let new = renewals.borrow_and_update().clone();
            let found = self.reload(&new).await.err().map(|error| format!("{error:#}"));
            match &found {
                None => {
                    info!("reloaded the certificates");
                    in_use = new;
                    reminders.reset_immediately();
                }
                Some(error) if found != problem => {
                    warn!(error, "going on with the earlier certificates")
                }
                Some(_) => {}
            }
            problem = found;
        }
    }

    async fn reload(&self, new: &Credentials) -> Result<()> {
        for (role, validity) in new.validities() {
            let (from, until) = (validity.from, validity.until);
            let is_valid = (from..until).contains(&Timestamp::now());
            ensure!(is_valid, "the {role} certificate is valid only from {from} to {until}");
        }
        let client = Client::new(&new.apiserver)?;
        let id = flotilla_hub::hub_id(&client).await.context("cannot use the apiserver")?;
        ensure!(id.as_deref() == Some(self.hub_id), "the kubeconfig now leads to another cluster");
        check_front_proxy(new, self.headers).await?;
        self.gateway.reload(new)?;
        Ok(self.client.link().reroute(&new.apiserver, false)?)
    }
}

fn note_expiries(credentials: &Credentials) {
    for (certificate, validity) in credentials.validities() {
        let (from, until) = (validity.from, validity.until);
        METRICS.certificate_expiry.with_label_values(&[certificate]).set(until.as_second());
        if until.duration_since(Timestamp::now()) < until.duration_since(from) / 10 {
            warn!(certificate, expires = %until, "a certificate is in the last tenth of its life");
        }
    }
}

/// If the apiserver treated the certificate as an ordinary user's, every caller would be that user.
pub async fn check_front_proxy(credentials: &Credentials, headers: &IdentityHeaders) -> Result<()> {
    const PROBE: &str = "flotilla:front-proxy-probe";
    let Some(FrontProxy { identity, .. }) = &credentials.front_proxy else { return Ok(()) };
    let mut route = credentials.apiserver.with_certificate(&identity.certificate, &identity.key);
    route.config.headers.push((headers.user().clone(), PROBE.parse()?));
    match Client::new(&route)?.username().await {
        Ok(username) if username == PROBE => Ok(()),
        Err(error) if error.code().is_none() => Err(error).context("cannot use the apiserver"),
        _ => bail!(
            "the apiserver does not accept --proxy-client-cert-file as a front proxy's: check its --requestheader-* flags"
        ),
    }
}
