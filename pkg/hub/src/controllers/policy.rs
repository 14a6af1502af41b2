//! Gives each PropagationPolicy its defaults, watches the kinds that it selects, and holds its
//! deletion until its claims are released.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use flotilla_api::MetaExt;
use flotilla_control::{Fence, Key, Reconciler, Requeue, Result};
use flotilla_insight::selectors;
use flotilla_planner::Template;
use flotilla_policy::{Policy, claim, is_within_reach};
use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;

use crate::{
    Manager, defaults,
    state::{FinalizerTimeout, Recorder, ScopedStores, TemplateCaches},
};

const CLAIMS_POLL: Duration = Duration::from_millis(250);
/// A standby's stores notify nobody, so it looks at the policies this often.
const STANDBY_POLL: Duration = Duration::from_secs(5);
/// A new policy may have come together with a CRD that discovery has yet to show.
const CRD_GRACE: Duration = Duration::from_secs(5);

struct PolicyController {
    policies: Arc<ScopedStores<Policy>>,
    templates: Arc<TemplateCaches>,
    events: Arc<Recorder>,
    timeout: Arc<FinalizerTimeout>,
}

pub fn register(manager: &mut Manager) {
    let policies = manager.shared::<ScopedStores<Policy>>();
    let templates = manager.shared::<TemplateCaches>();
    let controller = PolicyController {
        policies: policies.clone(),
        templates: templates.clone(),
        events: manager.shared(),
        timeout: manager.shared(),
    };
    manager.controller("policies", controller).reconciles(&policies).watches(
        &templates.catalog_changes,
        |this, (), queue| {
            this.policies.all().iter().for_each(|policy| queue.add(Key::of(&policy.metadata)))
        },
    );
    manager.spawn(watch_early(policies, templates, manager.config.fence.clone()));
}

/// Lists the templates while the Works are still being listed, which takes longest, and while
/// another replica leads.
async fn watch_early(
    policies: Arc<ScopedStores<Policy>>,
    templates: Arc<TemplateCaches>,
    fence: Fence,
) -> Infallible {
    let watch = || policies.all().iter().for_each(|policy| drop(templates.watch_kinds_of(policy)));
    let _ = templates.discovery.subscribe().wait_for(Option::is_some).await;
    while timeout(STANDBY_POLL, fence.opened()).await.is_err() {
        watch();
    }
    policies.namespaced.synced().await;
    policies.cluster_wide.synced().await;
    watch();
    pending().await
}

impl Reconciler for PolicyController {
    type Key = Key;
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Some(policy) = self.policies.get(&key) else { return Ok(None) };
        let store = self.policies.of(&key.namespace);
        let watches = self.templates.watch_kinds_of(&policy);
        if policy.metadata.is_deleting() {
            for templates in watches {
                // A kind that cannot be listed must not block the deletion. Its claims are released later.
                let _ = templates.try_synced().await;
            }
            let is_held = |template: &Arc<Template>| {
                claim::is_held_by(&template.metadata, &policy)
                    && !template.metadata.is_deleting()
                    && is_within_reach(&template.id())
            };
            // A claim that outlives its policy is ignored, and is removed later.
            let held = self.templates.in_scope_of(&policy).into_iter().find(is_held);
            let awaited = held.map(|held| format!("its claim on {} to be released", held.id()));
            if let Some(left) = awaited.and_then(|what| self.timeout.next_check(&*policy, &what)) {
                return Ok(Some(left.min(CLAIMS_POLL)));
            }
            store.remove_finalizer(&policy.metadata, policy.finalizer()).await?;
            return Ok(None);
        }

        let mut complete = Policy::clone(&policy);
        defaults::policy(&mut complete, policy.id());
        if complete != *policy {
            store.update(&complete).await?;
        }
        Ok(self.warn_of_futile_selectors(&policy))
    }
}

impl PolicyController {
    fn warn_of_futile_selectors(&self, policy: &Policy) -> Requeue {
        let catalog = self.templates.discovery.current()?;
        let created = policy.metadata.creation_timestamp.as_ref();
        let is_new = created
            .is_some_and(|time| Timestamp::now().duration_since(time.0).unsigned_abs() < CRD_GRACE);

        for selector in &policy.spec.resource_selectors {
            match selectors::complaint(selector, policy.is_namespaced(), &catalog) {
                Some(_) if is_new => return Some(CRD_GRACE),
                Some(why) => self.events.warn(policy, "ApplyPolicyFailed", &why),
                None => {}
            }
        }
        None
    }
}
