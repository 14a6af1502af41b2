//! Implements the gateway's admission trait with the hub's logic.

use flotilla_gateway::{Admission, MemberWebhook};
use flotilla_hub::{AddonRewriter, PolicyChecker};
use futures::future::BoxFuture;

pub struct HubAdmission {
    pub addons: AddonRewriter,
    pub policies: PolicyChecker,
}

impl Admission for HubAdmission {
    fn review(&self, body: &[u8]) -> Option<Vec<u8>> {
        flotilla_hub::admission::review(body)
    }

    fn concerns(&self, method: &str, path: &str, content_type: &str) -> bool {
        AddonRewriter::concerns(method, path, content_type)
    }

    fn rewrite<'a>(
        &'a self,
        path: &'a str,
        content_type: &'a str,
        body: &'a [u8],
    ) -> BoxFuture<'a, Result<Option<Vec<u8>>, String>> {
        Box::pin(async move {
            self.addons.rewrite(path, content_type, body).await.map_err(|error| error.to_string())
        })
    }

    fn may_warn(&self, method: &str, path: &str) -> bool {
        PolicyChecker::concerns(method, path)
    }

    fn warnings<'a>(&'a self, stored: &'a [u8]) -> BoxFuture<'a, Vec<String>> {
        Box::pin(async move { self.policies.warnings(stored).await.unwrap_or_default() })
    }

    fn conversion_webhook<'a>(
        &'a self,
        path: &'a str,
    ) -> BoxFuture<'a, Result<Option<MemberWebhook>, String>> {
        Box::pin(async move {
            let found = self.addons.converters(path).await.map_err(|error| error.to_string())?;
            Ok(found.map(|webhook| MemberWebhook {
                clusters: webhook.clusters.clone(),
                path: webhook.path.clone(),
            }))
        })
    }
}
