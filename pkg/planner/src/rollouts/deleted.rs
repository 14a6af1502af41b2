//! The copies of a deleted template that a revision still has.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, ObjectId, RolloutRevision, Work, keys::annotation, names};
use flotilla_interpreter::jobs;
use flotilla_rollout::Rollout;

use super::{entry, frozen::Resolved};
use crate::{
    Binding, Children, Template, View, WorkChanges, bind, moves,
    render::{self, Renderer, cluster_of},
    restart,
};

/// A Job is gone for good, and so is everything in a Namespace that is being deleted.
fn may_outlast_its_template(view: &dyn View, id: &ObjectId) -> bool {
    let is_alive = |name: &String| {
        let namespace = view.template(&ObjectId::of_namespace(name));
        namespace.is_none_or(|namespace| !namespace.metadata.is_deleting())
    };
    !jobs::can_finish(id) && id.namespace.iter().all(is_alive)
}

/// The policies that may have a say over an object.
fn rollouts(view: &dyn View, id: &ObjectId) -> Vec<Arc<Rollout>> {
    let mut rollouts = view.rollouts_over(id.namespace.as_deref().unwrap_or_default());
    rollouts.retain(|own| !own.metadata.is_deleting() && may_outlast_its_template(view, id));
    rollouts
}

/// Whether a Work stays, because its cluster's revision has the object or a rollback would need it.
/// Without a policy, it stays for a copy that is held on an earlier version and names it.
pub fn is_kept(view: &dyn View, id: &ObjectId, work: &Work) -> bool {
    let keeps = |rollout: &Arc<Rollout>| {
        let own = rollout.progress_of(cluster_of(work));
        let numbers = own.iter().flat_map(|own| [own.revision, rollout.status.stable_revision]);
        let mut revisions = numbers.filter_map(|number| view.revision(rollout, number));
        revisions.any(|own| entry(&own, id).is_some())
    };
    let is_held = |user: ObjectId| {
        let children = view.children(&user);
        children
            .binding()
            .is_some_and(|own| own.metadata.annotation(annotation::ROLLOUT_PENDING).is_some())
    };
    let has_held_user = || {
        let users = view.works_needing(id).into_iter();
        let users =
            users.filter(|user| cluster_of(user) == cluster_of(work) && !user.is_withdrawn());
        users.flat_map(|user| user.subjects()).any(is_held)
    };
    let was_staged = work.metadata.annotation(annotation::ROLLOUT_CONTENT).is_some();
    !work.is_withdrawn()
        && (rollouts(view, id).iter().any(keeps)
            || (was_staged && may_outlast_its_template(view, id) && has_held_user()))
}

/// Gives each cluster its revision's version of the object, if another copy there names it.
pub fn restore(view: &dyn View, children: &Children) -> WorkChanges {
    let (mut changes, id) = (WorkChanges::default(), &children.id);
    let rollouts = rollouts(view, id);
    if rollouts.is_empty() {
        return changes;
    }
    let (fleet, mut users) = (view.clusters(), view.works_needing(id));
    users.retain(|user| !user.is_withdrawn());
    users.dedup_by(|a, b| a.metadata.namespace == b.metadata.namespace);
    for name in users.iter().map(|user| cluster_of(user)) {
        let Some(cluster) = moves::find(&fleet, name) else { continue };
        let old = children.work_in(name);
        let new = rollouts.iter().find_map(|rollout| {
            let revision = view.revision(rollout, rollout.progress_of(name)?.revision)?;
            render(view, &revision, children, cluster)
        });
        let is_stale = |new: &Work| {
            let hash = |work: &Work| {
                work.metadata.annotation(annotation::ROLLOUT_CONTENT).map(String::from)
            };
            old.is_none_or(|old| !old.metadata.is_deleting() && hash(old) != hash(new))
        };
        changes.writes.extend(new.filter(is_stale).map(|new| (old.cloned(), new)));
    }
    changes
}

fn render(
    view: &dyn View,
    revision: &RolloutRevision,
    children: &Children,
    cluster: &Cluster,
) -> Option<Work> {
    let (id, name) = (&children.id, cluster.metadata.name());
    let resolved = Resolved::of(view, revision, entry(revision, id)?)?;
    let (mut manifest, old) = (resolved.template.manifest(), children.work_in(name));
    let uid = children.works.iter().find_map(|work| work.template_uid());
    manifest["metadata"]["uid"] = uid.unwrap_or(resolved.template.metadata.uid()).into();
    let template = &Template::decode(manifest).ok()?;
    let interpreter = &view.interpreter(&template.api_version, &template.kind);
    // Its replicas went with its binding.
    if cluster.is_leaving()
        || interpreter.demand(&template.manifest.to_value()).ok()?.replicas.is_some()
    {
        return None;
    }
    // As a dependency's Work, it is withdrawn in the usual way if the template comes back.
    let mut binding = Binding::default();
    (binding.metadata.namespace, binding.metadata.name) =
        (id.namespace.clone(), Some(names::binding(id)));
    bind::attach(&mut binding, template);
    binding.spec.preserve_resources_on_deletion =
        old.and_then(|old| old.spec.preserve_resources_on_deletion);
    let (overrides, secrets) = &resolved.overrides();
    let renderer =
        Renderer { template, interpreter, overrides, secrets, cron_job: None, generation: None };
    let fresh = || render::fresh_metadata(name, crate::works::free_name(view, id, name));
    let metadata = old.map_or_else(fresh, |old| old.metadata.clone());
    let mut work = renderer
        .work(Some(&binding), cluster, &[], &restart::Rendered::default(), metadata)
        .ok()?;
    work.metadata
        .set_annotation(annotation::ROLLOUT_CONTENT, Some(&resolved.content_hash(cluster)));
    work.spec.suspend_dispatching = old.and_then(|old| old.spec.suspend_dispatching);
    Some(work)
}
