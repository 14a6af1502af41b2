//! The agent's Secret: its identity, and its route to the hub.

use flotilla_api::agent;
use flotilla_link::{Access, Route, RouteError, SecretData, secret_data};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::certificate::{CertificateInfo, Credential};

/// The name of the agent's Secret, ServiceAccount and Deployment.
pub const NAME: &str = "flotilla-agent";

const SERVER: &str = "server";
const PROXY_URL: &str = "proxyURL";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const HUB_ID: &str = "hubID";
const CLUSTER_ID: &str = "clusterID";
const TOKEN_ID: &str = "tokenID";
const LIFETIME: &str = "certExpirationSeconds";

/// The two ends of a registration, by ID.
#[derive(Clone, PartialEq)]
pub struct RegistrationIds {
    pub hub: String,
    /// The UID of the member's kube-system Namespace.
    pub member: String,
}

/// The parsed contents of the agent's Secret.
#[derive(Clone)]
pub struct Registration {
    pub cluster: String,
    pub ids: RegistrationIds,
    /// With the agent's certificate.
    pub hub: Route,
    pub(crate) certificate: CertificateInfo,
    /// What to ask for at each renewal.
    pub(crate) lifetime_seconds: Option<u32>,
    /// The stored route to the hub, without the certificate.
    pub(crate) access: Access,
    /// The version of the Secret that this was read from.
    pub(crate) source: ObjectMeta,
}

impl Registration {
    pub fn read(secret: &Secret) -> Result<Self, RouteError> {
        use RouteError::SecretKey;
        let data = secret.data.clone().unwrap_or_default();
        let mut access = Access { secret: data, ..Access::default() };
        access.endpoint = access.text(SERVER).ok_or(SecretKey(SERVER))?.trim().into();
        access.proxy_url = access.text(PROXY_URL).map(|url| url.trim().into());
        let certificate = access.secret.remove(CERTIFICATE).ok_or(SecretKey(CERTIFICATE))?.0;
        let key = access.secret.remove(KEY).ok_or(SecretKey(KEY))?.0;
        let info = CertificateInfo::read(&certificate).ok_or(SecretKey(CERTIFICATE))?;
        let lifetime = access.text(LIFETIME).map(|seconds| seconds.trim().parse());
        let id = |key| access.text(key).map(|id| id.trim().into()).ok_or(SecretKey(key));
        Ok(Self {
            ids: RegistrationIds { hub: id(HUB_ID)?, member: id(CLUSTER_ID)? },
            cluster: agent::cluster_of(&info.user).ok_or(SecretKey(CERTIFICATE))?.into(),
            hub: access.anonymous_route()?.with_certificate(&certificate, &key),
            lifetime_seconds: lifetime.transpose().map_err(|_| SecretKey(LIFETIME))?,
            certificate: info,
            source: secret.metadata.clone(),
            access,
        })
    }

    pub fn has_expired(&self) -> bool {
        self.certificate.expires <= jiff::Timestamp::now()
    }

    /// The certificate in a Secret, if it was issued for the token with this ID.
    pub fn credential_from(secret: &Secret, token_id: &str) -> Option<Credential> {
        let value = |key| Some(secret.data.as_ref()?.get(key)?.0.clone());
        let credential = Credential { certificate: value(CERTIFICATE)?, key: value(KEY)? };
        (value(TOKEN_ID)? == token_id.as_bytes()).then_some(credential)
    }

    /// The data of the Secret that [`read`](Self::read) reads.
    pub fn data(
        hub: &Route,
        token_id: &str,
        ids: RegistrationIds,
        credential: Credential,
        lifetime_seconds: Option<u32>,
    ) -> SecretData {
        let entries = [
            (SERVER, Some(hub.endpoint())),
            (TOKEN_ID, Some(token_id.into())),
            (HUB_ID, Some(ids.hub)),
            (CLUSTER_ID, Some(ids.member)),
            (PROXY_URL, hub.proxy.as_ref().map(ToString::to_string)),
            (LIFETIME, lifetime_seconds.map(|seconds| seconds.to_string())),
        ];
        let present = entries
            .into_iter()
            .filter_map(|(key, text)| Some((key.into(), ByteString(text?.into()))));
        secret_data(hub).into_iter().chain(present).chain(credential.into_data()).collect()
    }
}

impl Credential {
    pub(crate) fn into_data(self) -> SecretData {
        [(CERTIFICATE.into(), ByteString(self.certificate)), (KEY.into(), ByteString(self.key))]
            .into()
    }
}
