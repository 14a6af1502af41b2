//! Having the apiserver encrypt the overrides that it stored before it was told to.

use std::{convert::Infallible, time::Duration};

use flotilla_api::MetaExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use crate::Hub;

/// In a chart, the apiservers may get their new configuration after this process has started.
const FIRST_PAUSE: Duration = Duration::from_secs(600);

impl Hub {
    /// An empty patch stores nothing, unless the stored form is not the one that the apiserver would write.
    pub(crate) async fn encrypt_overrides(&self) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            for policy in self.overrides.all() {
                let any_version = ObjectMeta { resource_version: None, ..policy.metadata.clone() };
                let api = self.overrides.of(policy.metadata.namespace()).api();
                if let Err(error) = api.patch_at(&any_version, "/status", json!({})).await
                    && error.code() != Some(404)
                {
                    warn!(%policy, %error, "cannot make sure that it is encrypted");
                }
            }
            sleep(pause).await;
            pause = pause.saturating_mul(4);
        }
    }
}
