//! Placing the hooks that Helm runs before a chart's policies exist, or after they have gone.
//!
//! While a release is pending, the hub keeps copies of its policies that select only hooks. It
//! writes them as the user who ran Helm, so that a release cannot escalate privileges.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, keys::annotation};
use flotilla_control::{Client, Key, Queue, Reconciler, Requeue, Result};
use flotilla_planner::Template;
use flotilla_policy::{Override, Policy};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Manager, helm_release as release,
    state::{PendingReleases, Recorder, ScopedStores},
};

/// How often to check whether the previous release's policy copy is gone.
const DELETION_POLL: Duration = Duration::from_millis(250);

struct HelmHookController {
    client: Client,
    policies: Arc<ScopedStores<Policy>>,
    overrides: Arc<ScopedStores<Override>>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let releases = manager.shared::<PendingReleases>();
    let controller = HelmHookController {
        client: manager.client.clone(),
        policies: manager.shared(),
        overrides: manager.shared(),
        events: manager.shared(),
    };
    manager
        .controller("helm_releases", controller)
        .reconciles(&releases.secrets)
        .on_start(HelmHookController::enqueue_releases);
}

impl Reconciler for HelmHookController {
    type Key = Key;
    const CONCURRENCY: usize = 2;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let secret = self.client.of::<Secret>().get::<Value>(&key.namespace, &key.name).await?;
        let author = secret.as_ref().and_then(release::author);
        let Some((secret, author)) = secret.zip(author) else {
            return self.delete_hook_policies(&key).await.map(|()| None);
        };
        let client = self.client.impersonating(&author.user, &author.groups)?;
        for copy in release::hook_policies(&secret) {
            let written = match release::is_override(&copy) {
                true => write(&self.overrides, &client, &copy).await,
                false => write(&self.policies, &client, &copy).await,
            };
            match written {
                Ok(false) => {}
                Ok(true) => return Ok(Some(DELETION_POLL)),
                // Helm will get the same error, but only after its hooks have timed out.
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    let message = format!("the chart's policies cannot place its hooks: {error}");
                    self.events.warn(&Template::decode(secret)?, "ApplyPolicyFailed", &message);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl HelmHookController {
    /// A release may have ended while no replica led.
    fn enqueue_releases(&self, queue: &Queue<Key>) {
        let policies = self.policies.all().into_iter().map(|policy| release_of(&policy.metadata));
        let overrides = self.overrides.all().into_iter().map(|policy| release_of(&policy.metadata));
        policies.chain(overrides).flatten().for_each(|release| queue.add(release));
    }

    /// Overrides go last, so that no hook is rendered without its override.
    async fn delete_hook_policies(&self, release: &Key) -> Result<()> {
        let is_copy = |policy: &ObjectMeta| release_of(policy).as_ref() == Some(release);
        let (policies, overrides) = (self.policies.all(), self.overrides.all());
        for copy in policies.iter().filter(|policy| is_copy(&policy.metadata)) {
            self.policies.of(copy.metadata.namespace()).delete(&copy.metadata).await?;
        }
        for copy in overrides.iter().filter(|policy| is_copy(&policy.metadata)) {
            self.overrides.of(copy.metadata.namespace()).delete(&copy.metadata).await?;
        }
        Ok(())
    }
}

fn release_of(policy: &ObjectMeta) -> Option<Key> {
    flotilla_policy::helm::original(policy)?;
    let (namespace, name) = policy.annotation(annotation::HELM_RELEASE)?.split_once('/')?;
    Some(Key::new(namespace, name))
}

/// Returns whether an earlier copy is still being deleted.
async fn write<T>(policies: &ScopedStores<T>, author: &Client, copy: &Value) -> Result<bool> {
    let store = policies.of(copy["metadata"]["namespace"].as_str().unwrap_or_default());
    let written = author.api(store.api().resource().clone()).apply(copy).await?;
    let is_deleting = ObjectMeta::deserialize(&written["metadata"])?.is_deleting();
    store.accept(written).map(|_| is_deleting)
}
