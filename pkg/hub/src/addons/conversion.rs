//! Which members can convert a CRD's objects for the hub, and where their webhook is.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{
    ClusterResourceBinding, ObjectId,
    names::{self, CONVERSION_PATH},
};
use flotilla_control::Result;
use flotilla_interpreter::inert::{self, Kind};
use flotilla_planner::Binding;
use k8s_openapi::{
    api::admissionregistration::v1::MutatingWebhookConfiguration,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use super::AddonRewriter;
use crate::install::WEBHOOK_NAME;

/// An apiserver asks once for each object that it watches, and a CRD is large.
const CACHE_LIFETIME: Duration = Duration::from_secs(5);

pub struct Converters {
    /// The clusters that have the CRD and are still reporting.
    pub clusters: Vec<String>,
    /// The webhook's path through a member's Service proxy.
    pub path: String,
}

pub(super) type Cache = Mutex<HashMap<String, (Instant, Arc<Converters>)>>;

pub(super) type SecretCache = tokio::sync::Mutex<Option<(Instant, Option<String>)>>;

/// An apiserver shows no credentials to a conversion webhook, so the path holds a key. It derives
/// from the UID of the hub's own webhook configuration, which never leaves the hub.
fn key(webhook_uid: &str, crd: &str) -> String {
    let name = format!("{webhook_uid}/{crd}");
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).simple().to_string()
}

impl AddonRewriter {
    async fn own_webhook(&self) -> Result<Value> {
        let api = self.client.of::<MutatingWebhookConfiguration>();
        Ok(api.get::<Value>("", WEBHOOK_NAME).await?.unwrap_or_default())
    }

    /// Cached, so that unauthenticated callers cannot make the hub flood its apiserver.
    async fn webhook_uid(&self) -> Result<Option<String>> {
        let mut cached = self.relay_secret.lock().await;
        if cached.as_ref().is_none_or(|(since, _)| since.elapsed() >= CACHE_LIFETIME) {
            let uid = self.own_webhook().await?["metadata"]["uid"].as_str().map(String::from);
            *cached = Some((Instant::now(), uid));
        }
        Ok(cached.as_ref().and_then(|(_, uid)| uid.clone()))
    }

    /// The relay's `clientConfig`, derived from that of the hub's own webhook, if there is one.
    pub(super) async fn relay(&self, crd: &str) -> Result<Option<Value>> {
        let own = self.own_webhook().await?;
        let key = key(own["metadata"]["uid"].as_str().unwrap_or_default(), crd);
        let mut client = own["webhooks"][0]["clientConfig"].clone();
        let Some((base, _)) = client["url"].as_str().and_then(|url| url.rsplit_once("/flotilla/"))
        else {
            return Ok(None);
        };
        client["url"] = json!(format!("{base}{CONVERSION_PATH}{crd}/{key}"));
        Ok(Some(client))
    }

    /// `None` unless `path` is one that was put into a CRD.
    pub async fn converters(&self, path: &str) -> Result<Option<Arc<Converters>>> {
        let named = path.strip_prefix(CONVERSION_PATH).and_then(|rest| rest.split_once('/'));
        let (Some((name, given)), Some(uid)) = (named, self.webhook_uid().await?) else {
            return Ok(None);
        };
        if given != key(&uid, name) {
            return Ok(None);
        }
        {
            let mut cache = self.converters.lock();
            cache.retain(|_, (since, _)| since.elapsed() < CACHE_LIFETIME);
            if let Some((_, converters)) = cache.get(name) {
                return Ok(Some(converters.clone()));
            }
        }
        let crd = self.client.of::<CustomResourceDefinition>().get::<Value>("", name).await?;
        let mut crd = crd.unwrap_or_default();
        inert::restore(Kind::Crd, &mut crd);
        let Some(path) = proxy_path(inert::conversion_service(&crd)) else { return Ok(None) };
        let converters = Arc::new(Converters { clusters: self.holders(name).await?, path });
        if !converters.clusters.is_empty() {
            self.converters.lock().insert(name.into(), (Instant::now(), converters.clone()));
        }
        Ok(Some(converters))
    }

    async fn holders(&self, crd: &str) -> Result<Vec<String>> {
        let id = ObjectId::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, crd);
        for name in [names::binding(&id), names::fallback(&id)] {
            let binding =
                self.client.of::<ClusterResourceBinding>().get::<Binding>("", &name).await?;
            if let Some(binding) = binding.filter(|binding| binding.subject() == id) {
                let reports = binding.status.aggregated_status.into_iter();
                let applied =
                    reports.filter(|report| report.applied && report.last_heard_time.is_none());
                return Ok(applied.map(|report| report.cluster_name).collect());
            }
        }
        Ok(Vec::new())
    }
}

/// The request has the hub's rights in the member, so no segment may escape the proxy's path.
fn proxy_path(service: &Value) -> Option<String> {
    let is_plain = |segment: &&str| {
        segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !segment.starts_with('.')
    };
    let [namespace, name] = ["namespace", "name"]
        .map(|key| service[key].as_str().filter(|text| is_plain(text) && !text.is_empty()));
    let path = service["path"].as_str().unwrap_or_default().trim_start_matches('/');
    let port = service["port"].as_u64().unwrap_or(443);
    let proxy =
        format!("/api/v1/namespaces/{}/services/https:{}:{port}/proxy/{path}", namespace?, name?);
    path.split('/').all(|segment| is_plain(&segment)).then_some(proxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhooks_address_stays_inside_its_services_proxy() {
        let path = |namespace: &str, name: &str, path: &str| {
            proxy_path(&json!({"namespace": namespace, "name": name, "path": path}))
        };
        assert_eq!(
            path("addon", "server", "/convert").unwrap(),
            "/api/v1/namespaces/addon/services/https:server:443/proxy/convert"
        );
        for (namespace, name, rest) in [
            ("..", "a", ""),
            ("a/secrets?", "a", ""),
            ("a", "", ""),
            ("a", "a", "/../x"),
            ("a", "a", "/%2e%2e"),
        ] {
            assert_eq!(path(namespace, name, rest), None);
        }
    }
}
