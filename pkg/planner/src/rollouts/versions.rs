//! Which version of one template each cluster gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, keys::annotation};
use flotilla_interpreter::{Interpreter, jobs};
use flotilla_rollout::Rollout;
use serde_json::json;

use super::{
    draft, entry,
    frozen::{self, Resolved},
    governing, is_same,
};
use crate::{
    Binding, Children, NotLoaded, RenderError, Template, View, digest::digest, render::cluster_of,
    source::Source,
};

/// Ends the binding's annotation if some cluster has yet to get the object at all.
const UNSENT: &str = "/unsent";

pub(crate) struct Versions {
    pub live: Source,
    rollout: Option<Arc<Rollout>>,
    /// By revision.
    staged: BTreeMap<u32, Version>,
    /// The binding's annotation, if it holds a template whose policy went in mid-rollout.
    held: Option<String>,
    /// The clusters in which another copy names a template that is held.
    needed_in: BTreeSet<String>,
}

enum Version {
    /// The revision lacks the template.
    Absent,
    /// Somebody has deleted the revision, or one of its snapshots.
    Lost,
    Staged(Box<Staged>),
}

/// A template as one revision has it.
pub(crate) struct Staged {
    pub source: Source,
    /// Those of its references that a cluster on this revision can be sent.
    pub sendable: Vec<ObjectId>,
    /// Whether the hub's template has the same content.
    pub is_live_template: bool,
    /// Whether its overrides are the same too.
    is_live: bool,
    /// For a Work that this revision creates, if the stable one lacks the template.
    added: Option<String>,
    resolved: Resolved,
}

/// What one cluster's Work is to be.
pub(crate) enum Choice<'a> {
    Live(&'a Source),
    Staged(&'a Staged),
    /// An existing copy keeps its content, and none is created.
    Held,
    /// The revision that brought the object to the cluster was taken back.
    Withdrawn,
}

impl<'a> Choice<'a> {
    pub fn source(&self) -> Option<&'a Source> {
        match self {
            Self::Live(source) => Some(source),
            Self::Staged(staged) => Some(&staged.source),
            Self::Held | Self::Withdrawn => None,
        }
    }
}

impl Versions {
    pub fn of(
        view: &dyn View,
        template: &Template,
        children: &Children,
        interpreter: &Interpreter,
    ) -> Result<Self, NotLoaded> {
        let (live, rollout) =
            (Source::live(view, template, interpreter)?, governing(view, template)?);
        let Some(policy) = &rollout else {
            let noted = children.binding().map(|binding| &binding.metadata);
            let noted = noted.and_then(|binding| binding.annotation(annotation::ROLLOUT_PENDING));
            let held = noted.filter(|noted| noted.starts_with(&live_hash(&live, interpreter)));
            let users = held.into_iter().flat_map(|_| view.works_needing(&children.id));
            let needed_in = users.map(|user| cluster_of(&user).into()).collect();
            let (held, staged) = (held.map(Into::into), BTreeMap::new());
            return Ok(Self { live, rollout, staged, held, needed_in });
        };
        let (current, _) = draft::freeze(view, policy, template)?;
        let stable = view.revision(policy, policy.status.stable_revision);
        let is_new = stable.is_none_or(|stable| entry(&stable, &children.id).is_none());
        let version = |number: u32| {
            let Some(revision) = view.revision(policy, number) else { return Ok(Version::Lost) };
            let Some(own) = entry(&revision, &children.id) else { return Ok(Version::Absent) };
            let Some(resolved) = Resolved::of(view, &revision, own) else {
                return Ok(Version::Lost);
            };
            let is_live_template = own.snapshot == current.snapshot;
            let template = match is_live_template {
                true => template.clone(),
                false => frozen::thaw(resolved.template.manifest(), template, interpreter),
            };
            let (overrides, secrets) = resolved.overrides();
            let source = Source::new(view, template, interpreter, overrides, secrets)?;
            let mut sendable = Vec::new();
            for id in &source.references {
                let is_sendable = match view.template(id) {
                    _ if entry(&revision, id).is_some() => true,
                    Some(other) => !is_same(policy, governing(view, &other)?.as_deref()),
                    None => false,
                };
                sendable.extend(is_sendable.then(|| id.clone()));
            }
            Ok(Version::Staged(Box::new(Staged {
                is_live: is_live_template && own.overrides == current.overrides,
                added: is_new.then(|| format!("{}/{number}", policy.metadata.uid())),
                source,
                sendable,
                is_live_template,
                resolved,
            })))
        };
        let active = policy.active_revisions().into_iter();
        let staged =
            active.map(|number| Ok((number, version(number)?))).collect::<Result<_, _>>()?;
        Ok(Self { live, rollout, staged, held: None, needed_in: BTreeSet::new() })
    }

    /// `old` is the cluster's Work.
    pub fn choose(
        &self,
        cluster: &Cluster,
        old: Option<&Arc<Work>>,
    ) -> Result<Choice<'_>, RenderError> {
        let Some(rollout) = &self.rollout else {
            let is_needed = self.needed_in.contains(cluster.metadata.name());
            let is_held = |noted: &String| old.is_some() || (noted.ends_with(UNSENT) && !is_needed);
            return Ok(match self.held.iter().any(is_held) {
                true => Choice::Held,
                false => Choice::Live(&self.live),
            });
        };
        let (number, can_finish) =
            (rollout.revision_in(cluster), jobs::can_finish(&self.live.template.id()));
        // Without its Work, a finished Job would run again when a later revision has it.
        let is_taken_back = old.is_some_and(|old| {
            added_in(old, rollout).is_some_and(|added| added > number) && !crate::has_finished(old)
        });
        match self.staged.get(&number) {
            None | Some(Version::Absent) if is_taken_back => Ok(Choice::Withdrawn),
            None | Some(Version::Absent) => Ok(Choice::Held),
            // An earlier version of a Job has run already.
            Some(Version::Staged(staged)) if can_finish && !staged.is_live => Ok(Choice::Held),
            Some(Version::Staged(staged)) => Ok(Choice::Staged(staged)),
            Some(Version::Lost) => {
                let cause = format!("the content of its revision {number} has been deleted");
                Err(RenderError::new("RevisionLost", &**rollout, cause))
            }
        }
    }

    /// The versions of the template, other than the hub's, that a cluster has or may be given.
    pub fn earlier(&self) -> impl Iterator<Item = &Template> {
        self.staged.values().filter_map(Version::earlier_template)
    }

    /// The template as the stable revision has it, unless that is as the hub has it.
    pub fn stable(&self) -> Option<&Template> {
        self.staged.get(&self.rollout.as_ref()?.status.stable_revision)?.earlier_template()
    }

    /// Notes on the binding whether a cluster lacks the hub's version. If the policy is then deleted,
    /// the note keeps that version from going everywhere at once.
    pub fn note_pending(
        &self,
        view: &dyn View,
        binding: &mut Binding,
        children: &Children,
        interpreter: &Interpreter,
    ) {
        if self.rollout.is_none() {
            return binding
                .metadata
                .set_annotation(annotation::ROLLOUT_PENDING, self.held.as_deref());
        }
        let (clusters, targets) = (view.clusters(), binding.targets());
        let (mut is_behind, mut is_held, mut is_unsent) = (false, false, false);
        for cluster in clusters.iter().filter(|own| targets.contains(own.metadata.name())) {
            let old = children.work_in(cluster.metadata.name());
            match (self.choose(cluster, old), old) {
                (Ok(Choice::Staged(staged)), _) => is_behind |= !staged.is_live,
                (Ok(Choice::Withdrawn), _) | (_, None) => is_unsent = true,
                _ => is_held = true,
            }
        }
        let is_pending = is_behind
            || is_unsent
            || (is_held && !draft::matches_works(view, &self.live, children));
        let suffix = if is_unsent { UNSENT } else { "" };
        let noted = is_pending.then(|| live_hash(&self.live, interpreter) + suffix);
        binding.metadata.set_annotation(annotation::ROLLOUT_PENDING, noted.as_deref());
    }
}

impl Version {
    fn earlier_template(&self) -> Option<&Template> {
        match self {
            Self::Staged(staged) if !staged.is_live_template => Some(&staged.source.template),
            _ => None,
        }
    }
}

impl Staged {
    /// Records on a Work what it was rendered from.
    pub fn mark(&self, work: &mut Work, cluster: &Cluster, is_new: bool) {
        let hash = self.resolved.content_hash(cluster);
        work.metadata.set_annotation(annotation::ROLLOUT_CONTENT, Some(&hash));
        if is_new {
            work.metadata.set_annotation(annotation::ROLLOUT_ADDED, self.added.as_deref());
        }
    }
}

/// The revision of this policy that brought a Work's object to its cluster, if one did.
fn added_in(work: &Work, rollout: &Rollout) -> Option<u32> {
    let (uid, number) = work.metadata.annotation(annotation::ROLLOUT_ADDED)?.split_once('/')?;
    number.parse().ok().filter(|_| uid == rollout.metadata.uid())
}

/// Changes with each edit that a rollout would stage.
fn live_hash(live: &Source, interpreter: &Interpreter) -> String {
    let template = &live.template;
    // Whoever may read a binding could test guesses against a hash of a Secret's values.
    let content = match template.id().group_kind() {
        ("", "Secret") => template.revision().into(),
        _ => frozen::staged_content(template, interpreter),
    };
    let overrides = frozen::overrides_of(template, &live.overrides);
    let versions = overrides.iter().map(|own| (&own.metadata.uid, own.metadata.generation));
    digest(&json!([content, Vec::from_iter(versions)]).to_string())
}
