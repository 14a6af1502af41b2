//! Whether a rollout keeps a template's present version from counting as released.

use flotilla_api::{MetaExt, keys::annotation, rollout::RolloutPhase};
use flotilla_rollout::Reason;

use super::{differs, draft, entry, governing};
use crate::{Binding, Template, View};

/// The reason for a template that left its policy in mid-rollout.
pub const NO_POLICY: &str = "NoPolicy";

/// Why a template's present version is not the stable one.
#[derive(Debug, PartialEq)]
pub struct Pending {
    /// The reason of the binding's RolledOut condition.
    pub reason: &'static str,
    pub message: String,
    /// Whether that version failed or was taken back.
    pub has_failed: bool,
}

/// A change to an object that the template names counts as its own.
pub fn pending(view: &dyn View, template: &Template, binding: &Binding) -> Option<Pending> {
    let is_noted = binding.metadata.annotation(annotation::ROLLOUT_PENDING).is_some();
    let Some(rollout) = governing(view, template).ok()? else {
        let message = "it left its rollout policy in mid-rollout, so its copies stay as they are until its next edit, which goes to all of them at once";
        let message = message.into();
        return is_noted.then_some(Pending { reason: NO_POLICY, message, has_failed: false });
    };
    let (status, id) = (&rollout.status, template.id());
    let [latest, stable] =
        [status.revision, status.stable_revision].map(|number| view.revision(&rollout, number));
    let is_changed = latest
        .as_ref()
        .is_some_and(|latest| stable.is_none_or(|stable| differs(latest, &stable, &id)));
    if status.phase == Some(RolloutPhase::Complete) || !(is_noted || is_changed) {
        return None;
    }
    // The policy's status may not show yet that the template has been edited since it failed.
    let is_latest = || {
        let own = latest.as_ref().and_then(|latest| entry(latest, &id));
        own.zip(draft::freeze(view, &rollout, template).ok()).is_some_and(|(own, (live, _))| {
            (&own.snapshot, &own.overrides) == (&live.snapshot, &live.overrides)
        })
    };
    let failure = rollout.ready().and_then(|ready| {
        let reasons = [Reason::RolledBack, Reason::Failed].map(Reason::as_str);
        Some((reasons.into_iter().find(|reason| ready.reason == *reason)?, &ready.message))
    });
    // A cluster-wide policy's message may quote another team's objects.
    let is_private = rollout.metadata.namespace.is_none()
        && view.tenant_of(template.metadata.namespace()).is_some();
    Some(match failure.filter(|_| is_latest()) {
        Some((reason, _)) if is_private => {
            let message = format!(
                "{rollout} has stopped revision {}; an administrator can see why",
                status.revision
            );
            Pending { reason, message, has_failed: true }
        }
        Some((reason, why)) => {
            Pending { reason, message: format!("{rollout}: {why}"), has_failed: true }
        }
        None => Pending {
            reason: Reason::Progressing.as_str(),
            message: format!("{rollout} has yet to complete its rollout"),
            has_failed: false,
        },
    })
}
