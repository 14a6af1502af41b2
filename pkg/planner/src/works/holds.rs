//! When a copy must stay as it is, although it would now be rendered otherwise.

use std::sync::Arc;

use flotilla_api::{MetaExt, Work, condition::IN_SYNC, keys::annotation};
use flotilla_policy::{
    Override,
    helm::{RESOURCE_POLICY, is_kept},
};

use crate::{RenderError, Template, render};

/// Whether a Work came from a backup and its template has not been edited since. The member may
/// have a later version, which an edit to an override or a policy must not replace.
pub fn awaits_edit(old: &Work, template: &Template) -> bool {
    let restored_at = old.condition(IN_SYNC).map(|restored| restored.last_transition_time.0);
    old.is_unverified()
        && old.template_uid() == Some(template.metadata.uid())
        && !template.is_imported_slice()
        && template.edited_at < restored_at
}

/// The template's revision, if it is one that Helm keeps when its release is uninstalled.
pub fn kept_revision(template: &Template) -> Option<String> {
    is_kept(&template.metadata).then(|| template.revision())
}

/// `helm uninstall` may delete an override before the policy. What Helm keeps must not lose its
/// values in between, so it loses an override only together with an edit to its template.
pub fn lost_override(old: &Work, new: &Work, existing: &[Arc<Override>]) -> Option<RenderError> {
    let revision = new.metadata.annotation(annotation::REVISION)?;
    if old.metadata.annotation(annotation::REVISION).is_some_and(|earlier| earlier != revision) {
        return None;
    }
    let exists = |title: &String| existing.iter().any(|policy| policy.to_string() == *title);
    let gone = render::overrides_of(old).into_iter().find(|title| !exists(title))?;
    let cause = format!(
        "it is gone, and a copy marked {RESOURCE_POLICY}=keep has its values until the object is next edited"
    );
    Some(RenderError::new("Waiting", &gone, cause))
}
