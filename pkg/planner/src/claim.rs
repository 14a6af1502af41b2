//! Which policy governs a template, and whether a Lazy one has taken effect.

use std::sync::Arc;

use flotilla_api::{MetaExt, keys::annotation};
use flotilla_policy::{Policy, claim};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Binding, Children, Template, View, manual_jobs};

/// The policy that should claim a template, if any.
pub struct Claim {
    pub policy: Option<Arc<Policy>>,
    /// The template's metadata, with the labels and annotations that we should set.
    pub metadata: ObjectMeta,
}

impl Claim {
    pub fn decide(
        view: &dyn View,
        template: &Template,
        children: &Children,
        now: Timestamp,
    ) -> Self {
        if template.is_migrating() {
            return Self { policy: None, metadata: template.metadata.clone() };
        }
        let claimed = with_claim_of_binding(view, template, children);
        let policy = Self::winner(view, claimed.as_ref().unwrap_or(template), now);
        let winner = policy.as_deref();
        let mut metadata = template.metadata.clone();
        claim::set(&mut metadata, winner);
        let is_unsent = !children.binding().is_some_and(Binding::has_placement);
        let dormant = winner
            .filter(|policy| policy.is_lazy() && is_unsent && template.cron_job().is_none())
            .and_then(|policy| {
                let revision = template.revision();
                let is_dormant = template.metadata.annotation(annotation::DORMANT)
                    == Some(&revision)
                    || (!claim::is_held_by(&template.metadata, policy)
                        && predates(template, policy));
                is_dormant.then_some(revision)
            });
        metadata.set_annotation(annotation::DORMANT, dormant.as_deref());
        Self { policy, metadata }
    }

    /// The policy alone.
    pub fn winner(view: &dyn View, template: &Template, now: Timestamp) -> Option<Arc<Policy>> {
        if template.is_migrating() || !template.may_leave(view) {
            return None;
        }
        // A Job may inherit a policy that selects only its CronJob.
        let policies = match template.cron_job() {
            Some(_) => view.policies_over(template.metadata.namespace()),
            None => view.policies_for(template.candidate()),
        };
        let winner =
            flotilla_policy::choose(template.candidate(), policies.iter().map(Arc::as_ref))
                .or_else(|| manual_jobs::policy(view, template, &policies, now))?;
        policies.iter().find(|policy| std::ptr::eq(winner, &***policy)).cloned()
    }
}

/// A template that has lost its claim, or was delivered before that was written, is still the
/// policy's that its binding names.
fn with_claim_of_binding(
    view: &dyn View,
    template: &Template,
    children: &Children,
) -> Option<Template> {
    let binding = children.binding().filter(|_| !claim::is_claimed(&template.metadata))?;
    let policies = view.policies_over(template.metadata.namespace());
    let holder = policies.iter().find(|policy| claim::is_held_by(&binding.metadata, policy));
    let mut metadata = template.metadata.clone();
    claim::set(&mut metadata, Some(holder.filter(|_| binding.is_for(template))?));
    Some(template.with_metadata(metadata))
}

/// Whether a Lazy policy's current rules wait for the next edit of an already placed template.
pub(crate) fn is_deferred(template: &Template, policy: &Policy, binding: &Binding) -> bool {
    policy.is_lazy()
        && binding.has_placement()
        && match binding.metadata.annotation(annotation::REVISION) {
            Some(revision) => revision == template.revision(),
            None => predates(template, policy),
        }
}

/// Whether the template was last edited before the policy was.
fn predates(template: &Template, policy: &Policy) -> bool {
    // Times are whole seconds. Within one, etcd's revisions give the order.
    let version = |object: &ObjectMeta| object.resource_version.as_ref()?.parse::<u64>().ok();
    (template.edited_at, version(&template.metadata))
        < (policy.edited_at, version(&policy.metadata))
}
