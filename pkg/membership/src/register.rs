//! Adding a cluster in Pull mode, from the member's side and with nothing but a token.

use std::time::Duration;

use flotilla_agent::{
    Registration,
    certificate::{self, Application},
};
use flotilla_api::{
    MetaExt,
    agent::{self, Applicant},
    keys::annotation,
};
use flotilla_link::Route;
use k8s_openapi::{
    api::certificates::v1::CertificateSigningRequest, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use crate::{
    Error, Progress, Result, authority,
    installation::Installation,
    side::Side,
    token::{Token, random_word},
};

pub struct Register {
    pub name: String,
    /// Without credentials. It becomes the agent's way to the hub.
    pub hub: Route,
    pub token: Token,
    /// With none, the hub's certificate must chain to the system's roots.
    pub ca_hashes: Vec<String>,
    pub member: Route,
    /// The agent's, in the member.
    pub namespace: String,
    /// Without one, the user runs the agent.
    pub image: Option<String>,
    /// Its ID is read from the member.
    pub applicant: Applicant,
    pub lifetime_seconds: Option<u32>,
    /// How long the hub has to issue the certificate.
    pub wait: Duration,
    pub dry_run: bool,
}

pub async fn register(request: &Register, progress: Progress<'_>) -> Result<()> {
    let (name, image) = (&request.name, request.image.as_deref());
    Error::check_name(name)?;
    let member = Side::member(&request.member)?;
    let installation = Installation { member: &member, namespace: &request.namespace };
    let applicant = Applicant { id: member.cluster_id().await?, ..request.applicant.clone() };
    installation.check(image).await?;

    let mut route = request.hub.clone();
    // The agent will not have this process's environment.
    route.proxy =
        route.effective_proxy().map_err(|cause| Error::Route { side: "the hub", cause })?;
    if !request.ca_hashes.is_empty() {
        route.config.root_cert = Some(authority::fetch(&route, &request.ca_hashes).await?);
    }
    installation.is_present_for(name, Some(&route)).await?;

    let (hub, registration) = (Side::hub(&request.token.route(&route))?, random_word::<12>()?);
    let mut metadata = ObjectMeta {
        name: Some(format!("flotilla-register-{registration}")),
        ..ObjectMeta::default()
    };
    metadata.set_annotation(annotation::APPLICANT, Some(&json!(applicant).to_string()));
    let failed = |error| match error {
        certificate::Error::Hub(error) if error.code() == Some(401) => Error::TokenRefused,
        certificate::Error::Hub(error) => hub.failed("request a certificate".into())(error),
        other => Error::Certificate(other),
    };
    let application =
        Application::new(metadata, &agent::user(name, &registration), request.lifetime_seconds)
            .map_err(failed)?;
    if request.dry_run {
        let requests = hub.client.of::<CertificateSigningRequest>();
        requests.try_create(&application.request).await.map_err(|error| failed(error.into()))?;
        progress("the hub is reachable and accepts the token (dry run: nothing was written)");
        return Ok(());
    }
    let credential = application.submit(&hub.client, request.wait).await.map_err(failed)?;
    let data = Registration::data(&route, credential, request.lifetime_seconds);
    installation.write(&data, image).await.map_err(|error| Error::HalfRegistered(error.into()))?;
    progress(&format!("{name} is registered, and turns Ready once its agent runs"));
    Ok(())
}
