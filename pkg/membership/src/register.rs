//! Adding a cluster in Pull mode, from the member's side and with nothing but a token.

use std::time::Duration;

use flotilla_agent::{
    NAME, Registration, RegistrationIds,
    certificate::{self, CertificateRequest},
};
use flotilla_api::{
    MetaExt,
    agent::{self, Applicant},
    keys::annotation,
};
use flotilla_link::{Route, SecretData};
use k8s_openapi::{
    api::certificates::v1::CertificateSigningRequest, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Error, Progress, Result,
    apiserver::Apiserver,
    authority,
    installation::Installation,
    token::{Token, random_word},
};

const RETRY: Duration = Duration::from_secs(2);
const DEFAULT_IMAGE: &str = concat!("flotilla:", env!("CARGO_PKG_VERSION"));

/// Whether to make a Deployment for the agent.
pub enum Deploy {
    Image(String),
    /// The user runs the agent.
    No,
    /// As an earlier registration did, or else with the default image.
    AsBefore,
    /// A Deployment exists, and runs this before each start, with only the agent's rights.
    FromItsOwnPod,
}

/// A request to add a cluster in Pull mode.
pub struct Register {
    pub name: String,
    /// The agent's route to the hub, without credentials.
    pub hub: Route,
    pub token: Token,
    /// With none, the hub's certificate must chain to the system's roots.
    pub ca_hashes: Vec<String>,
    pub member: Route,
    /// The agent's namespace in the member.
    pub namespace: String,
    pub deploy: Deploy,
    /// Its ID is read from the member.
    pub applicant: Applicant,
    pub lifetime_seconds: Option<u32>,
    /// How long the hub has to issue the certificate.
    pub wait: Duration,
    pub dry_run: bool,
}

/// Returns whether the agent has a Deployment.
pub async fn register(request: &Register, progress: Progress<'_>) -> Result<bool> {
    let (name, namespace) = (&request.name, &request.namespace);
    Error::check_name(name)?;
    let member = Apiserver::member(&request.member)?;
    let installation = Installation { member: &member, namespace };
    let mut applicant = Applicant { id: member.cluster_id().await?, ..request.applicant.clone() };
    let image = match &request.deploy {
        Deploy::Image(image) => Some(image.clone()),
        Deploy::No | Deploy::FromItsOwnPod => None,
        Deploy::AsBefore if installation.is_present_for(name, None).await? => {
            installation.image().await?
        }
        Deploy::AsBefore => Some(DEFAULT_IMAGE.into()),
    };
    let mut route = request.hub.clone();
    // The agent will not have this process's environment.
    route.proxy =
        route.effective_proxy().map_err(|cause| Error::Route { side: "the hub", cause })?;
    if matches!(request.deploy, Deploy::FromItsOwnPod) {
        progress(&before_start(request, &installation, route, applicant).await?);
        return Ok(false);
    }
    installation.check(image.as_deref()).await?;
    let lent = installation.lent_namespaces(name, &applicant.namespaces).await?;
    applicant.namespaces.clone_from(&lent);
    let Some(data) = enrol(request, &installation, route.clone(), applicant).await? else {
        progress("the hub is reachable and knows the token (dry run: nothing was written)");
        return Ok(image.is_some());
    };
    let written = installation.write(&data, image.as_deref(), &lent).await;
    written.map_err(|error| Error::HalfRegistered(error.into()))?;

    let way = route.proxy.as_ref().map_or("directly".into(), |proxy| format!("through {proxy}"));
    progress(&format!(
        "{name} is registered, and turns Ready once its agent runs; that will dial the hub {way}"
    ));
    if let Some(image) = &image {
        progress(&format!(
            "the agent is the Deployment {namespace}/{NAME}, with the image {image}"
        ));
        if image == DEFAULT_IMAGE {
            progress(
                "no registry has that image: load it onto the nodes, or set another with `kubectl set image`",
            );
        }
    }
    Ok(image.is_some())
}

/// Spends the token, and returns what the agent's Secret should hold. `None` after a dry run.
async fn enrol(
    request: &Register,
    installation: &Installation<'_>,
    mut route: Route,
    applicant: Applicant,
) -> Result<Option<SecretData>> {
    if !request.ca_hashes.is_empty() {
        route.config.root_cert = Some(authority::fetch(&route, &request.ca_hashes).await?);
    }
    let hub = Apiserver::hub(&request.token.route(&route))?;
    let hub_id = hub.hub_id().await.map_err(blame_token)?;
    installation.is_present_for(&request.name, Some(&hub_id)).await?;

    let csr = new_csr(request, &applicant)?;
    let checked = hub.client.of::<CertificateSigningRequest>().try_create(&csr.request).await;
    checked.map_err(hub.failed("request a certificate")).map_err(blame_token)?;
    if request.dry_run {
        return Ok(None);
    }
    let credential = match csr.submit(&hub.client, request.wait).await {
        Ok(credential) => credential,
        Err(error @ certificate::Error::Denied(_)) => return Err(Error::Certificate(error)),
        Err(error) => {
            return Err(Error::HalfRegistered(blame_token(Error::Certificate(error)).into()));
        }
    };
    let ids = RegistrationIds { hub: hub_id, member: applicant.id };
    let (token_id, lifetime) = (request.token.id(), request.lifetime_seconds);
    Ok(Some(Registration::data(&route, token_id, ids, credential, lifetime)))
}

/// Registers only if the token is new, and never keeps an agent that could run from starting.
/// Returns what it did.
async fn before_start(
    request: &Register,
    installation: &Installation<'_>,
    mut route: Route,
    applicant: Applicant,
) -> Result<String> {
    let (name, token_id) = (&request.name, request.token.id());
    installation.is_present_for(name, None).await?;
    installation.check_secret().await?;
    let secret = installation.secret().await?;
    let known = secret.as_ref().and_then(|secret| Registration::read(secret).ok());
    let credential = secret.and_then(|secret| Registration::credential_from(&secret, token_id));
    if let Some((Registration { hub, ids, .. }, credential)) = known.clone().zip(credential) {
        // The hub is not asked, so that an agent can start while it is cut off.
        route.config.root_cert = hub.config.root_cert;
        let data = Registration::data(&route, token_id, ids, credential, request.lifetime_seconds);
        installation.write_secret(&data).await?;
        return Ok(format!("{name} is already registered with this token"));
    }
    // Once the agent runs, nothing tries again.
    let deadline = Instant::now() + request.wait;
    let enrolled = loop {
        match enrol(request, installation, route.clone(), applicant.clone()).await {
            Err(error) if is_transient(&error) && Instant::now() < deadline => sleep(RETRY).await,
            enrolled => break enrolled,
        }
    };
    match enrolled {
        Ok(None) => Ok("nothing was written".into()),
        Ok(Some(data)) => {
            let written = installation.write_secret(&data).await;
            written.map_err(|error| Error::HalfRegistered(error.into()))?;
            Ok(format!("{name} is registered"))
        }
        Err(error @ Error::HalfRegistered(_)) => Err(error),
        // As after a rollback to an earlier token.
        Err(error) if known.is_some_and(|known| !known.has_expired()) => Ok(format!(
            "warning: {name} keeps its earlier registration and its way to the hub, because this one failed: {error}"
        )),
        Err(error) => Err(error),
    }
}

/// An apiserver accepts a token for some seconds after it has ended, so any request can be the first to fail.
fn blame_token(error: Error) -> Error {
    match error {
        Error::Request { cause, .. } | Error::Certificate(certificate::Error::Hub(cause))
            if cause.code() == Some(401) =>
        {
            Error::TokenRefused
        }
        other => other,
    }
}

fn is_transient(error: &Error) -> bool {
    match error {
        Error::Request { cause, .. } => cause.code().is_none_or(|code| code >= 500),
        other => matches!(other, Error::Unreachable { .. } | Error::NoAuthority(_)),
    }
}

fn new_csr(request: &Register, applicant: &Applicant) -> Result<CertificateRequest> {
    let registration = random_word::<12>()?;
    let name = Some(format!("flotilla-register-{registration}"));
    let mut metadata = ObjectMeta { name, ..ObjectMeta::default() };
    metadata.set_annotation(annotation::APPLICANT, Some(&json!(applicant).to_string()));
    let user = agent::user(&request.name, &registration);
    CertificateRequest::new(metadata, &user, request.lifetime_seconds).map_err(Error::Certificate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_401_at_any_step_is_the_tokens_fault_and_a_403_is_not() {
        for (code, is_blamed) in [(401, true), (403, false)] {
            let cause = || {
                flotilla_control::Error::Api(serde_json::from_value(json!({"code": code})).unwrap())
            };
            for error in [
                Error::Request { action: "ask".into(), side: "the hub", cause: cause() },
                Error::Certificate(cause().into()),
            ] {
                assert_eq!(matches!(blame_token(error), Error::TokenRefused), is_blamed, "{code}");
            }
        }
    }
}
