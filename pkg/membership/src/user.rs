//! A client certificate for one of the hub's users, from the hub's own signer.

use std::time::Duration;

use flotilla_agent::certificate::{self, CertificateRequest, Credential};
use flotilla_control::Client;
use k8s_openapi::{
    api::certificates::v1::CertificateSigningRequest,
    apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp,
};
use serde_json::json;

use crate::{Error, Result, token::random_word};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

/// Returns when it expires too. The request stays in the hub for an hour, as Kubernetes keeps it.
pub async fn certify(
    hub: &Client,
    user: &User,
    lifetime: Duration,
) -> Result<(Credential, Timestamp)> {
    let failed = |action: &str| {
        let action = action.into();
        |cause| Error::Request { action, side: "the hub", cause }
    };
    let name = Some(format!("flotilla-user-{}", random_word::<12>()?));
    let metadata = ObjectMeta { name, ..ObjectMeta::default() };
    let groups = Vec::from_iter(user.groups.iter().map(String::as_str));
    let seconds = lifetime.as_secs().try_into().unwrap_or(u32::MAX);
    let csr = CertificateRequest::in_groups(metadata.clone(), &user.name, &groups, Some(seconds))
        .map_err(Error::Certificate)?;

    let requests = hub.of::<CertificateSigningRequest>();
    let created = requests.create(&csr.request).await;
    let created = created.map_err(failed("request a certificate"))?;
    let approved = json!({"type": "Approved", "status": "True", "reason": "FlotillaKubeconfig"});
    // With the UID, no other request under this name can get the approval.
    let patch = json!({"metadata": {"uid": created["metadata"]["uid"]}, "status": {"conditions": [approved]}});
    let patched = requests.patch_at(&metadata, "/approval", patch).await;
    patched.map_err(failed("approve the certificate"))?;
    let credential = csr.collect(hub, TIMEOUT).await.map_err(Error::Certificate)?;
    let expires = credential.expires().ok_or(Error::Certificate(certificate::Error::Unsigned))?;
    Ok((credential, expires))
}
