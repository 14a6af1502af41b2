//! Looking after the policies themselves.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use flotilla_api::{MetaExt, group_of};
use flotilla_control::{Key, Requeue, Result, Store};
use flotilla_planner::Template;
use flotilla_policy::{Policy, claim, is_within_reach};
use k8s_openapi::jiff::Timestamp;

use crate::{Hub, defaults, selectors};

const CLAIMS_POLL: Duration = Duration::from_millis(250);
/// A new policy may have come together with a CRD that discovery has yet to show.
const CRD_GRACE: Duration = Duration::from_secs(5);

impl Hub {
    pub(crate) async fn tend_policy(self: Arc<Self>, key: Key) -> Result<Requeue> {
        let Some(policy) = self.policies.get(&key) else { return Ok(None) };
        let store = self.policies.of(&key.namespace);
        let watches = self.watch_kinds_of(&policy);
        if policy.metadata.is_deleting() {
            for templates in watches {
                // A kind that cannot be listed must not hold the policy; its claims go once it can.
                let _ = templates.try_synced().await;
            }
            let is_held = |template: &Arc<Template>| {
                claim::is_held_by(&template.metadata, &policy)
                    && !template.metadata.is_deleting()
                    && is_within_reach(&template.id())
            };
            // A claim that outlives its policy counts for nothing, and goes when it can.
            if let Some(held) = self.templates_in_sight(&policy).into_iter().find(is_held)
                && let Some(left) =
                    self.bear_with(&*policy, &format!("its claim on {} to be released", held.id()))
            {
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

    pub(crate) fn watch_kinds_of(self: &Arc<Self>, policy: &Policy) -> Vec<Arc<Store<Template>>> {
        kinds(policy).iter().filter_map(|(group, kind)| self.watch_templates(group, kind)).collect()
    }

    fn warn_of_futile_selectors(&self, policy: &Policy) -> Requeue {
        let catalog = self.discovery.current()?;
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

    /// The known templates that are of a kind that the policy names, and in its scope.
    pub(crate) fn templates_in_sight(&self, policy: &Policy) -> Vec<Arc<Template>> {
        let stores = kinds(policy)
            .into_iter()
            .filter_map(|(group, kind)| self.templates.watched(group, kind));
        stores
            .flat_map(|store| {
                if policy.is_namespaced() {
                    store.in_namespace(policy.metadata.namespace())
                } else {
                    store.all()
                }
            })
            .collect()
    }
}

fn kinds(policy: &Policy) -> BTreeSet<(&str, &str)> {
    let selectors = policy.spec.resource_selectors.iter();
    selectors.map(|selector| (group_of(&selector.api_version), selector.kind.as_str())).collect()
}
