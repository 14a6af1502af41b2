//! The statuses of policies: how many objects each matches.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, overrides::OverrideStatus, policy::PropagationStatus};
use flotilla_control::{Key, Requeue, Result};
use flotilla_planner::Template;
use flotilla_policy::{claim, is_within_reach};

use crate::Hub;

/// A burst of templates costs a policy one write in this time.
pub const COUNT_DELAY: Duration = Duration::from_secs(2);
/// In a rush, the share of recounts that go ahead. A burst that is spread over many policies would
/// otherwise cost a write for each template.
const SHARE_IN_A_RUSH: f64 = 1.0 / 30.0;

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

impl Hub {
    pub(crate) fn recount_policies(&self, template: &Template) {
        for policy in self.policies.over(template.metadata.namespace()) {
            if policy.selects(template.candidate()).is_some() {
                self.queues.policy_counts.add_after(Key::of(&policy.metadata), COUNT_DELAY);
            }
        }
    }

    pub(crate) fn recount_overrides(&self, id: &ObjectId) {
        for policy in self.overrides.over(id.namespace.as_deref().unwrap_or_default()) {
            let selectors = &policy.spec.resource_selectors;
            if selectors.is_empty() || selectors.iter().any(|selector| selector.kind == id.kind) {
                self.queues.override_counts.add_after(Key::of(&policy.metadata), COUNT_DELAY);
            }
        }
    }

    fn puts_off_recount(&self) -> bool {
        self.view.rush.is_on() && fastrand::f64() > SHARE_IN_A_RUSH
    }

    pub(crate) async fn count_policy(self: Arc<Self>, key: Key) -> Result<Requeue> {
        let Some(policy) = self.policies.get(&key).filter(|it| !it.metadata.is_deleting()) else {
            return Ok(None);
        };
        let is_put_off = policy.status.is_some() && self.puts_off_recount();
        if is_put_off || self.watch_kinds_of(&policy).iter().any(|store| !store.is_synced()) {
            return Ok(Some(COUNT_DELAY));
        }
        let mut matched = self.templates_in_sight(&policy);
        matched.retain(|it| policy.selects(it.candidate()).is_some() && is_within_reach(&it.id()));
        let claimed = count(matched.iter().filter(|it| claim::is_held_by(&it.metadata, &policy)));
        let status = PropagationStatus { matched: count(matched.iter()), claimed };
        if policy.status.as_ref() != Some(&status) {
            self.policies.of(&key.namespace).replace_status(&policy.metadata, &status).await?;
        }
        Ok(None)
    }

    pub(crate) async fn count_override(self: Arc<Self>, key: Key) -> Result<Requeue> {
        let Some(policy) = self.overrides.get(&key) else { return Ok(None) };
        if policy.status.is_some() && self.puts_off_recount() {
            return Ok(Some(COUNT_DELAY));
        }
        let mut matched = self.propagated();
        matched.retain(|id| {
            self.templates
                .get(id)
                .is_some_and(|template| policy.selects(template.candidate()).is_some())
        });
        let name = policy.to_string();
        let failed = count(
            self.faulty(|fault| fault.culprit == name).iter().filter(|id| matched.contains(id)),
        );
        let status = OverrideStatus { matched: count(matched.iter()), failed };
        if policy.status.as_ref() != Some(&status) {
            self.overrides.of(&key.namespace).replace_status(&policy.metadata, &status).await?;
        }
        Ok(None)
    }
}
