//! Expiring ServiceAccount tokens. `join` gets a member's first ones, and the hub renews them.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flotilla_api::{
    MetaExt,
    keys::{annotation, secret},
};
use flotilla_link::SecretData;
use k8s_openapi::{
    api::core::v1::{Secret, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    jiff::{SignedDuration, Timestamp},
};
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use crate::{Client, Error, Partial, Query, Result, reply::within};

/// The key in a Cluster's Secret that says when to renew the token. Without it, the hub does not renew.
pub const RENEW_TIME: &str = "tokenRenewTime";
/// The key in that Secret that says when `join` last replaced the token.
pub const JOIN_TIME: &str = "joinTime";
pub const SECRET_TYPE: &str = "kubernetes.io/service-account-token";
/// The annotation that names a token Secret's ServiceAccount.
pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";

const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Hosted clusters grant a day or two. With that, a weekend's outage would lock the hub out, and
/// no older backup could reach the member.
const MIN_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A token is renewed after 1/n of its lifetime. The rest covers outages and backups.
const RENEWALS_PER_LIFETIME: i32 = 12;
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

pub struct Token {
    pub value: String,
    pub renew_time: Timestamp,
}

impl Token {
    fn new(value: String, lifetime: SignedDuration) -> Self {
        let now = Timestamp::now();
        Self { value, renew_time: now.checked_add(lifetime / RENEWALS_PER_LIFETIME).unwrap_or(now) }
    }

    /// The token in a Cluster's Secret, if it is one that the hub renews.
    pub fn read(data: &SecretData) -> Option<Self> {
        let text = |key| str::from_utf8(&data.get(key)?.0).ok().map(str::trim);
        let renew_time = text(RENEW_TIME)?.parse().ok()?;
        Some(Self { value: text(secret::TOKEN)?.into(), renew_time })
    }

    /// The inverse of [`read`](Self::read).
    pub fn into_data(self) -> SecretData {
        let renew_time = self.renew_time.strftime("%FT%TZ").to_string();
        let entries = [(secret::TOKEN, self.value), (RENEW_TIME, renew_time)];
        entries.map(|(key, text)| (key.into(), k8s_openapi::ByteString(text.into()))).into()
    }

    pub fn until_renewal(&self) -> Duration {
        self.renew_time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    }

    /// Whether it claims to be for the ServiceAccount with this UID.
    pub fn is_for(&self, uid: &str) -> bool {
        let claims = self.value.split('.').nth(1).map(|part| BASE64_URL_SAFE_NO_PAD.decode(part));
        matches!(claims, Some(Ok(claims)) if String::from_utf8_lossy(&claims).contains(uid))
    }
}

/// A new token for an account. Earlier ones stay valid for the rest of their year, since backups hold them.
pub async fn issue(member: &Client, namespace: &str, account: &str, hub: &str) -> Result<Token> {
    let (namespace, name) = (Some(namespace.into()), Some(account.into()));
    let account = ObjectMeta { namespace, name, ..ObjectMeta::default() };
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": LIFETIME.as_secs()},
    });
    let reply =
        member.of::<ServiceAccount>().create_subresource(&account, "token", &request).await?;
    let granted = reply["spec"]["expirationSeconds"].as_i64().map(SignedDuration::from_secs);
    let (value, granted) = (reply["status"]["token"].as_str().zip(granted))
        .ok_or_else(|| Error::Decode("it has no token".into()))?;
    let bound = Token::new(value.into(), granted.clamp(SignedDuration::from_mins(10), LIFETIME));
    if granted >= MIN_LIFETIME {
        return Ok(bound);
    }
    match issue_in_secret(member, &account, hub).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
            warn!(%error, seconds = granted.as_secs(), "the member allows only a short-lived token");
            Ok(bound)
        }
        issued => issued,
    }
}

/// Such a token lasts as long as its Secret, so each renewal deletes those that are a year old.
async fn issue_in_secret(member: &Client, account: &ObjectMeta, hub: &str) -> Result<Token> {
    let secrets = member.of::<Secret>();
    let metadata = json!({
        "namespace": account.namespace,
        "generateName": format!("{}-token-", account.name()),
        "annotations": {ACCOUNT_NAME: account.name, annotation::HUB: hub},
    });
    let created = secrets.create(&json!({"metadata": metadata, "type": SECRET_TYPE})).await?;
    let new = serde_json::from_value::<Partial>(created)?.metadata;
    let filled_in = async {
        loop {
            let found: Option<Secret> = secrets.get(new.namespace(), new.name()).await?;
            if let Some(token) = found.and_then(|found| found.data?.remove(secret::TOKEN)) {
                return Ok(String::from_utf8_lossy(&token.0).into());
            }
            sleep(POLL).await;
        }
    };
    let value = within(CONTROLLER_TIMEOUT, filled_in).await.flatten();
    if value.is_err() {
        secrets.delete(&ObjectMeta { resource_version: None, ..new.clone() }).await?;
    }
    let token = Token::new(value?, LIFETIME);
    let mut earlier = secrets_of(member, account.namespace(), account.name(), hub).await?;
    earlier.sort_by_key(|secret| secret.creation_timestamp.clone());
    // Keep the previous token, however old: it is in use until the new one is stored.
    for old in earlier.iter().rev().skip(2).filter(|old| is_a_year_older(old, &new)) {
        secrets.delete(old).await?;
    }
    Ok(token)
}

/// The Secrets that [`issue`] has made for one hub and account.
pub async fn secrets_of(
    member: &Client,
    namespace: &str,
    account: &str,
    hub: &str,
) -> Result<Vec<ObjectMeta>> {
    let fields = format!("type={SECRET_TYPE}");
    let query = Query { fields, metadata_only: true, ..Query::namespace(namespace) };
    let all = member.of::<Secret>().list::<Partial>(&query).await?;
    let is_own = |secret: &ObjectMeta| {
        secret.annotation(ACCOUNT_NAME) == Some(account)
            && secret.annotation(annotation::HUB) == Some(hub)
            && secret.generate_name.is_some()
    };
    Ok(all.into_iter().map(|secret| secret.metadata).filter(is_own).collect())
}

/// Both times are by the member's clock.
fn is_a_year_older(old: &ObjectMeta, new: &ObjectMeta) -> bool {
    let times = old.creation_timestamp.as_ref().zip(new.creation_timestamp.as_ref());
    times.is_some_and(|(old, new)| new.0.duration_since(old.0) >= LIFETIME)
}
