//! Encrypts the overrides that were stored before the apiserver's encryption was enabled.

use std::{convert::Infallible, time::Duration};

use flotilla_api::MetaExt;
use flotilla_policy::Override;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use crate::{Manager, state::ScopedStores};

/// In a chart, the apiservers may get their new configuration after this process has started.
const FIRST_PAUSE: Duration = Duration::from_secs(600);

pub fn register(manager: &mut Manager) {
    let overrides = manager.shared::<ScopedStores<Override>>();
    manager.spawn_after_sync(async move { encrypt(&overrides).await });
}

/// An empty patch writes only if the stored form differs from what the apiserver would write now.
async fn encrypt(overrides: &ScopedStores<Override>) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        for policy in overrides.all() {
            let any_version = ObjectMeta { resource_version: None, ..policy.metadata.clone() };
            let api = overrides.of(policy.metadata.namespace()).api();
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
