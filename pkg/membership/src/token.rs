//! Registration tokens: Kubernetes' bootstrap tokens, each labelled with the one cluster it is for.

use std::time::Duration;

use flotilla_api::{
    MetaExt,
    agent::{self, TOKEN_GROUP, TOKEN_NAMESPACE},
    keys::{annotation, label},
};
use flotilla_control::Query;
use flotilla_link::Route;
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use ring::rand::{SystemRandom, generate};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::{
    Error, Result,
    apiserver::{Apiserver, poll},
    authority,
};

const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
/// How long the apiserver may take to learn of a new token.
const ACTIVATION_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Token(SecretString);

impl Token {
    pub fn parse(text: &str) -> Result<Self> {
        let is_part = |part: &str, length| {
            part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
        };
        match text.split_once('.') {
            Some((id, secret)) if is_part(id, ID_LENGTH) && is_part(secret, SECRET_LENGTH) => {
                Ok(Self(text.into()))
            }
            _ => Err(Error::TokenMalformed),
        }
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// The half that is no secret.
    pub(crate) fn id(&self) -> &str {
        &self.expose()[..ID_LENGTH]
    }

    /// The route to the hub, authenticated with this token.
    pub(crate) fn route(&self, hub: &Route) -> Route {
        let mut route = hub.with_token(self.expose());
        route.config.headers.clear();
        route
    }
}

/// Unguessable lower-case letters and digits, of five bits each.
pub(crate) fn random_word<const LENGTH: usize>() -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
    let bytes = generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| Error::Random)?.expose();
    Ok(bytes.iter().take(LENGTH).map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}

/// A new token, with what a cluster needs to register with it.
pub struct IssuedToken {
    pub token: Token,
    /// The hash of each CA that the hub's kubeconfig trusts. Empty if it uses the system's roots.
    pub ca_hashes: Vec<String>,
    /// Whether the cluster has an agent, which a registration with this token would replace.
    pub replaces_agent: bool,
}

pub async fn create(
    route: &Route,
    cluster: &str,
    ttl: Duration,
    description: &str,
) -> Result<IssuedToken> {
    Error::check_name(cluster)?;
    let hub = Apiserver::hub(route)?;
    let existing = hub.cluster(cluster).await?;
    if existing.as_ref().is_some_and(|existing| !existing.is_pull()) {
        return Err(Error::IsPush(cluster.into()));
    }
    let expires = Timestamp::now().checked_add(ttl).map_err(|_| Error::TokenLifetime)?;
    let ca_hashes = authority::publish(&hub, route).await?;

    let (id, word) = (random_word::<ID_LENGTH>()?, random_word::<SECRET_LENGTH>()?);
    let (secrets, name) = (hub.client.of::<Secret>(), agent::token_secret(&id));
    let stored = json!({
        "metadata": {"namespace": TOKEN_NAMESPACE, "name": name, "labels": {label::CLUSTER: cluster}},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": id,
            "token-secret": word,
            agent::TOKEN_EXPIRATION: format!("{expires:.0}"),
            "description": description,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": TOKEN_GROUP,
        },
    });
    secrets.create(&stored).await.map_err(hub.failed("store the token"))?;

    let token = Token::parse(&format!("{id}.{word}"))?;
    let holder = Apiserver::hub(&token.route(route))?.client;
    let is_known = || async {
        match holder.username().await {
            Err(error) if error.code() == Some(401) => Ok(None),
            asked => asked.map(Some).map_err(hub.failed("try the token")),
        }
    };
    if poll(ACTIVATION_TIMEOUT.min(ttl), is_known).await?.is_none() && ttl > ACTIVATION_TIMEOUT {
        hub.delete_named::<Secret>(TOKEN_NAMESPACE, &name).await?;
        return Err(Error::TokensDisabled);
    }
    let replaces_agent = existing.is_some_and(|member| member.spec.id.is_some());
    Ok(IssuedToken { token, ca_hashes, replaces_agent })
}

/// A token, without its secret half.
pub struct ListedToken {
    pub id: String,
    pub cluster: String,
    pub expires: String,
    pub is_used: bool,
    pub description: String,
}

pub async fn list(route: &Route) -> Result<Vec<ListedToken>> {
    let hub = Apiserver::hub(route)?;
    let query = Query { labels: label::CLUSTER.into(), ..Query::namespace(TOKEN_NAMESPACE) };
    let secrets = hub.client.of::<Secret>().list::<Secret>(&query).await;
    let secrets = secrets.map_err(hub.failed("list the tokens"))?;
    let listed = secrets.iter().map(|stored| {
        let text = |key: &str| {
            let value = stored.data.as_ref().and_then(|data| data.get(key));
            value.map(|value| String::from_utf8_lossy(&value.0).into_owned()).unwrap_or_default()
        };
        ListedToken {
            id: text("token-id"),
            cluster: stored.metadata.label(label::CLUSTER).unwrap_or_default().into(),
            expires: text(agent::TOKEN_EXPIRATION),
            is_used: stored.metadata.annotation(annotation::SPENT_ON).is_some(),
            description: text("description"),
        }
    });
    Ok(listed.collect())
}

/// Takes a whole token or its ID, and returns the ID.
pub async fn delete(route: &Route, token: &str) -> Result<String> {
    let id =
        token.split('.').next().filter(|id| id.len() == ID_LENGTH).ok_or(Error::TokenMalformed)?;
    let hub = Apiserver::hub(route)?;
    let stored = hub.metadata::<Secret>(TOKEN_NAMESPACE, &agent::token_secret(id)).await?;
    // Other bootstrap tokens are not ours to delete.
    let stored = stored.filter(|secret| secret.label(label::CLUSTER).is_some());
    hub.delete::<Secret>(&stored.ok_or_else(|| Error::NoToken(id.into()))?).await?;
    Ok(id.into())
}
