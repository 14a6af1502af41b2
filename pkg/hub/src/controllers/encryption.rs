//! Encrypts the overrides and snapshots that were stored before the apiserver's encryption was enabled.

use std::{convert::Infallible, time::Duration};

use flotilla_api::MetaExt;
use flotilla_control::Api;
use flotilla_policy::Override;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use crate::{
    Manager,
    state::{RolloutCaches, ScopedStores},
};

/// In a chart, the apiservers may get their new configuration after this process has started.
const FIRST_PAUSE: Duration = Duration::from_secs(600);

pub fn register(manager: &mut Manager) {
    let (overrides, rollouts) =
        (manager.shared::<ScopedStores<Override>>(), manager.shared::<RolloutCaches>());
    manager.spawn_after_sync(async move { encrypt_all(&overrides, &rollouts).await });
}

async fn encrypt_all(overrides: &ScopedStores<Override>, rollouts: &RolloutCaches) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        for policy in overrides.all() {
            encrypt(overrides.of(policy.metadata.namespace()).api(), &policy.metadata, "/status")
                .await;
        }
        sleep(pause).await;
        for snapshot in rollouts.snapshots.all() {
            encrypt(rollouts.snapshots.api(), &snapshot.metadata, "").await;
        }
        pause = pause.saturating_mul(4);
    }
}

/// An empty patch writes only if the stored form differs from what the apiserver would write now.
async fn encrypt(api: &Api, object: &ObjectMeta, subresource: &str) {
    let any_version = ObjectMeta { resource_version: None, ..object.clone() };
    if let Err(error) = api.patch_at(&any_version, subresource, json!({})).await
        && error.code() != Some(404)
    {
        let (kind, name) = (&api.resource().kind, object.name());
        warn!(kind, name, %error, "cannot make sure that it is encrypted");
    }
}
