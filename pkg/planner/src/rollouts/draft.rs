//! The revision that a policy's templates would make now.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{
    MetaExt, ObjectId, ResourceSnapshot, RolloutRevision, Work,
    keys::{annotation, label},
    rollout::{RevisionObject, RolloutRevisionSpec, SnapshotReference},
};
use flotilla_interpreter::json;
use flotilla_policy::{claim, kinds_of};
use flotilla_rollout::{NewRevision, Rollout};
use serde_json::Value;

use super::{can_be_staged, entry, frozen, governing, is_same};
use crate::{
    Binding, Children, NotLoaded, Template, View,
    dependencies::{DependencyWalk, Reference, WalkError},
    render::{self, cluster_of},
    source::Source,
    usage,
};

const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// A template that is no more than this older than its policy was applied together with it.
const SAME_RELEASE_WITHIN: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);
const MAX_CAUSE_CHARS: usize = 200;

/// A revision that has no number yet.
#[derive(Default)]
pub struct Draft {
    pub objects: Vec<RevisionObject>,
    pub snapshots: BTreeMap<SnapshotReference, ResourceSnapshot>,
    /// The other policies that stage an object which this one selects or needs, each with one such object.
    pub overlaps: BTreeMap<String, ObjectId>,
    templates: BTreeMap<ObjectId, Arc<Template>>,
}

impl Draft {
    pub fn of(view: &dyn View, rollout: &Rollout) -> Result<Self, NotLoaded> {
        let (mut draft, mut unclaimed) = (Self::default(), BTreeMap::new());
        let latest = view.revision(rollout, rollout.status.revision);
        for (group, kind) in kinds_of(&rollout.spec.resource_selectors) {
            view.load(group, kind)?;
            let all = match rollout.metadata.namespace.clone() {
                None => view.templates_of(group, kind),
                namespace => {
                    let (group, kind, name) = (group.into(), kind.into(), String::new());
                    view.templates_like(&ObjectId { group, kind, namespace, name })
                }
            };
            for template in all.into_iter().filter(|own| rollout.selects(own.candidate())) {
                let id = template.id();
                let Some(binding) = view.children(&id).binding().cloned() else { continue };
                // Losing its PropagationPolicy for a while must not take an object out of the revisions.
                let kept = latest.as_ref().and_then(|latest| entry(latest, &id));
                let kept = kept.filter(|_| !is_sent(&binding));
                if (is_sent(&binding) || kept.is_some()) && draft.add(view, rollout, &template)? {
                    unclaimed.extend(kept.map(|entry| (id, entry.clone())));
                    for needed in dependencies(view, &template, &binding)? {
                        draft.add(view, rollout, &needed)?;
                    }
                }
            }
        }
        for (id, template) in &draft.templates {
            if let Some(entry) = unclaimed.remove(id) {
                draft.objects.push(entry);
                continue;
            }
            let (mut entry, snapshots) = freeze(view, rollout, template)?;
            let interpreter = view.interpreter(&template.api_version, &template.kind);
            let named = usage::references(&interpreter, &template.manifest.to_value()).into_iter();
            let named = BTreeSet::from_iter(named.filter(|id| draft.templates.contains_key(id)));
            entry.references = named.into_iter().collect();
            draft.objects.push(entry);
            draft.snapshots.extend(snapshots.into_iter().map(|own| (frozen::reference(&own), own)));
        }
        Ok(draft)
    }

    /// Returns whether the policy stages the template.
    fn add(
        &mut self,
        view: &dyn View,
        rollout: &Rollout,
        template: &Arc<Template>,
    ) -> Result<bool, NotLoaded> {
        if template.metadata.is_deleting() || !can_be_staged(template) {
            return Ok(false);
        }
        let owner = governing(view, template)?;
        let is_own = is_same(rollout, owner.as_deref());
        if is_own {
            self.templates.insert(template.id(), template.clone());
        } else if let Some(owner) = owner {
            self.overlaps.entry(owner.to_string()).or_insert(template.id());
        }
        Ok(is_own)
    }

    /// Whether it is the policy's latest revision.
    pub fn is_latest(&self, view: &dyn View, rollout: &Rollout) -> bool {
        let latest = view.revision(rollout, rollout.status.revision);
        latest.is_some_and(|latest| latest.spec.objects == self.objects)
    }

    pub fn as_revision(&self, rollout: &Rollout, number: u32) -> RolloutRevision {
        let spec = RolloutRevisionSpec { objects: self.objects.clone() };
        let mut revision = RolloutRevision::new(&rollout.revision_name(number), spec);
        revision.metadata.namespace = Some(rollout.home().into());
        revision.metadata.set_label(label::ROLLOUT_POLICY, Some(rollout.metadata.uid()));
        revision
    }

    /// What the step function needs to know of it.
    pub fn describe(&self, view: &dyn View, rollout: &Rollout) -> Result<NewRevision, NotLoaded> {
        let is_in = |number: u32| {
            let revision = view.revision(rollout, number);
            move |own: &RevisionObject| {
                revision.as_ref().is_some_and(|other| entry(other, &own.object) == Some(own))
            }
        };
        let is_unchanged = is_in(rollout.status.revision);
        let mut changed = self.objects.iter().filter(|own| !is_unchanged(own));
        let stable = view.revision(rollout, rollout.status.stable_revision);
        let (mut is_delivered, mut is_irreversible) = (true, false);
        for (id, template) in changed.clone().map(|own| (&own.object, &self.templates[&own.object]))
        {
            let is_new = stable.as_ref().is_none_or(|stable| entry(stable, id).is_none());
            if !is_delivered && !is_new {
                continue;
            }
            let (children, interpreter) =
                (view.children(id), view.interpreter(&template.api_version, &template.kind));
            let is_current =
                matches_works(view, &Source::live(view, template, &interpreter)?, &children);
            let is_unsent = children.works.is_empty();
            // A new policy takes on an older object that is placed nowhere as it is. One that came
            // with the policy is part of a release that has yet to happen.
            let times = template
                .metadata
                .creation_timestamp
                .as_ref()
                .zip(rollout.metadata.creation_timestamp.as_ref());
            let is_adopted = rollout.status.revision == 0
                && times.is_none_or(|(own, policys)| {
                    policys.0.duration_since(own.0) > SAME_RELEASE_WITHIN
                })
                && children.binding().is_some_and(|own| own.targets().is_empty());
            is_delivered &= is_adopted || (is_current && !is_unsent);
            let is_older =
                |work: &Arc<Work>| work.metadata.annotation(annotation::ROLLOUT_ADDED).is_none();
            is_irreversible |= is_new && !is_current && children.works.iter().any(is_older);
        }
        let cause =
            changed.find_map(|own| self.templates[&own.object].metadata.annotation(CHANGE_CAUSE));
        Ok(NewRevision {
            objects: self.objects.len().try_into().unwrap_or(u32::MAX),
            change_cause: cause.map(|cause| cause.chars().take(MAX_CAUSE_CHARS).collect()),
            is_delivered,
            is_irreversible,
            is_within_stable: self.objects.iter().all(is_in(rollout.status.stable_revision)),
        })
    }
}

/// Whether the template's edits go anywhere.
fn is_sent(binding: &Binding) -> bool {
    claim::is_claimed(&binding.metadata) || !binding.spec.required_by.is_empty()
}

/// What the template's policy sends along with its present version. Its binding also lists what earlier ones need.
fn dependencies(
    view: &dyn View,
    template: &Template,
    binding: &Binding,
) -> Result<Vec<Arc<Template>>, NotLoaded> {
    let listed = binding.dependencies();
    if listed.is_empty() {
        return Ok(Vec::new());
    }
    let refusal = |reference: &Reference| (!listed.contains(reference.dependency)).then_some("");
    let walk = DependencyWalk { view, requester: String::new(), refusal: &refusal };
    let found = match walk.run(template) {
        Ok(closure) => closure.found.into_iter().collect(),
        Err(WalkError::Failed(error)) => error.involved,
        Err(WalkError::NotLoaded(kind)) => return Err(kind),
    };
    Ok(found.iter().filter_map(|id| view.template(id)).collect())
}

/// A template's entry, without its references, and the snapshots that the entry names.
pub(super) fn freeze(
    view: &dyn View,
    rollout: &Rollout,
    template: &Template,
) -> Result<(RevisionObject, Vec<ResourceSnapshot>), NotLoaded> {
    let interpreter = view.interpreter(&template.api_version, &template.kind);
    let content = frozen::staged_content(template, &interpreter);
    let overrides = view.overrides_over(template.metadata.namespace());
    let overrides = frozen::overrides_of(template, &overrides);
    let secrets = render::secrets(view, &overrides)?;
    let mut snapshots =
        Vec::from_iter(overrides.iter().map(|own| frozen::freeze_override(rollout, own, &secrets)));
    let overrides = BTreeSet::from_iter(snapshots.iter().map(frozen::reference));
    let own = frozen::freeze(rollout, rollout.home(), &[content]);
    let entry = RevisionObject {
        object: template.id(),
        snapshot: frozen::reference(&own),
        overrides: overrides.into_iter().collect(),
        references: Vec::new(),
        restart_on_change: template.restarts_on_change(),
    };
    snapshots.push(own);
    Ok((entry, snapshots))
}

/// Whether every copy that a template's binding wants, and that exists, is as `source` would make it.
pub(super) fn matches_works(view: &dyn View, source: &Source, children: &Children) -> bool {
    let Some(binding) = children.binding() else { return false };
    let interpreter = view.interpreter(&source.template.api_version, &source.template.kind);
    let essence = |mut manifest: Value| {
        let pod = "/spec/template/metadata";
        json::remove(&mut manifest, &format!("{pod}/annotations"), &[annotation::CONFIG_HASH]);
        if manifest.pointer(&format!("{pod}/annotations")) == Some(&serde_json::json!({})) {
            json::remove(&mut manifest, pod, &["annotations"]);
        }
        let replicas = interpreter.count(&manifest).map(|_| 1);
        interpreter.set_count(&mut manifest, replicas);
        render::without_managed_metadata(manifest)
    };
    let (clusters, targets) = (view.clusters(), binding.targets());
    let is_current = |work: &Arc<Work>| {
        let index = clusters.binary_search_by_key(&cluster_of(work), |own| own.metadata.name());
        let rendered = index.ok().and_then(|at| {
            source.renderer(&interpreter).manifest(Some(binding), &clusters[at]).ok()
        });
        let stored = work.spec.workload.manifests.first();
        rendered.zip(stored).is_some_and(|((new, _), old)| essence(new) == essence(old.to_value()))
    };
    let mut works = children.works.iter().filter(|work| targets.contains(cluster_of(work)));
    works.all(is_current)
}
