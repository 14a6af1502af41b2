//! Making one object in the member agree with its manifest.

mod keep;
mod write;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work, condition::CONFLICT, keys::annotation,
    policy::ConflictResolution, work::ManifestIdentifier,
};
use flotilla_control::{Client, Error, Key, Resource, Store};
use flotilla_interpreter::{Scale, lua, pod_security::ENFORCE};
use serde_json::Value;
use tracing::info;

use self::write::Base;
use crate::{
    ExecutionSpace,
    copies::Copies,
    drift::{DriftLog, UnresolvedDrift},
    fields,
    interpret::ObjectInterpreter,
    observed::Observed,
    ownership::{Owner, is_inherited, owner},
    pod_security, prerequisites,
    repairs::Repairs,
};

/// Whether a Work's object is somebody else's in the member.
pub fn is_conflict(work: &Work) -> bool {
    work.applied_condition().is_some() && work.condition(CONFLICT).is_some()
}

/// Why an object is not as its Work says.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Request(#[from] Error),
    #[error("the manifest {0}")]
    Manifest(&'static str),
    #[error("the member does not serve {kind} in {api_version}")]
    NotServed { api_version: String, kind: String },
    #[error(
        "it already exists in the member and {0}; to take it over, set conflictResolution: Overwrite in its policy, or annotate it in the hub with {CONFLICT_RESOLUTION}=overwrite", CONFLICT_RESOLUTION = annotation::CONFLICT_RESOLUTION
    )]
    Conflict(&'static str),
    #[error("the Work {0} already manages it")]
    Held(String),
    #[error("it is being deleted in the member, and will be created again once it is gone")]
    Terminating,
    #[error("it waits for {0}, which it refers to")]
    Awaits(ObjectId),
    #[error(
        "it waits for the member's Namespace {namespace} to be as strict as the hub's; label it there with {ENFORCE}={level}, or annotate it in the hub with {CONFLICT_RESOLUTION}=overwrite", CONFLICT_RESOLUTION = annotation::CONFLICT_RESOLUTION
    )]
    PodSecurity { namespace: String, level: &'static str },
    #[error("{0}, so it may hold something")]
    Unreadable(String),
    #[error(transparent)]
    Script(#[from] lua::Error),
}

/// A manifest that is ready to apply.
pub struct DesiredObject {
    pub id: ObjectId,
    pub resource: Resource,
    pub manifest: Value,
    pub scale: Option<Scale>,
    pub awaits_status: bool,
    /// Whether its copy has run to an end, and so may be updated but not created.
    pub has_finished: bool,
    /// What the last copy had of [`flotilla_api::work::ManifestStatus::identity`].
    pub identity: Option<RawObject>,
    pub work: Key,
    /// Its position in the Work.
    pub ordinal: usize,
    /// The pointers of the fields that are left to the member.
    pub ignored: Option<String>,
}

impl DesiredObject {
    pub fn identifier(&self) -> ManifestIdentifier {
        let ObjectId { group, kind, namespace, name } = self.id.clone();
        ManifestIdentifier {
            ordinal: self.ordinal.try_into().unwrap_or(u32::MAX),
            group: (!group.is_empty()).then_some(group),
            version: self.resource.version().into(),
            resource: self.resource.plural.clone(),
            kind,
            namespace,
            name,
        }
    }
}

/// The requeue delay and the unresolved drift of an object that was placed without error.
#[derive(Default)]
pub struct Placed {
    pub again: Option<Duration>,
    pub dispute: Option<UnresolvedDrift>,
}

/// The member's object as just read, with every manager's fields, and what to apply over it.
pub struct Inspection {
    pub found: Option<(Value, Observed)>,
    pub merged: Value,
}

/// Creates and updates the member's objects. `write` has its requests, and `keep` its repairs.
pub struct Applier<'a> {
    pub space: &'a ExecutionSpace,
    pub member: &'a Client,
    pub copies: &'a Copies,
    pub interpreter: &'a ObjectInterpreter,
    pub repairs: &'a Repairs,
    pub drift_log: &'a DriftLog,
}

impl Applier<'_> {
    pub async fn place(&self, work: &Work, wanted: &DesiredObject) -> Result<Placed, Failure> {
        let store = self.copies.watch(&wanted.resource);
        store.try_synced().await?;
        if work.is_suspended() {
            return Ok(Placed::default());
        }
        let seen = store.get(&Key::from(&wanted.id));
        if work.applied_condition().is_some_and(|applied| applied.holds())
            || self.repairs.was_placed(&wanted.id, &work.metadata)
            || work.is_unverified()
        {
            // A failure clears Applied, and the next reconcile must still treat this as a repair.
            let kept = self.keep(&store, work, wanted, seen.as_deref()).await;
            return kept
                .inspect_err(|_| self.repairs.set_placed(wanted.id.clone(), &work.metadata));
        }
        if seen.as_ref().is_some_and(|seen| seen.is_deleting) {
            return Err(Failure::Terminating);
        }
        if let Some(missing) = prerequisites::first_missing(self.space, self.repairs, work) {
            return Err(Failure::Awaits(missing));
        }
        pod_security::check(self.space, self.member, work, wanted).await?;
        let is_ours = seen
            .as_ref()
            .is_some_and(|seen| owner(seen, &self.space.hub.id, work) == Owner::ThisWork);
        if is_ours || seen.is_none() {
            let merged = self.interpreter.retained(wanted, seen.as_deref()).await?;
            let (seen, is_updated) = (seen.as_deref(), fields::update::is_used_for(&merged));
            let is_blocked = |error: &Error| {
                error.code() == Some(422)
                    && seen
                        .is_some_and(|seen| fields::has_excluded(&seen.whole(), &wanted.manifest))
            };
            // The usual case costs one request: nothing is read unless the member refuses the write.
            if seen.is_none() || !is_updated {
                let base = seen.map_or(Base::Absent, |seen| Base::Applied(seen.identity()));
                match self.write(&store, wanted, merged, base).await {
                    Err(error) if error.is_conflict() || is_blocked(&error) => {}
                    done => return Ok(done.map(|()| Placed::default())?),
                }
            }
        }
        let live = self.inspect(&store, wanted).await?;
        self.apply_over(&store, work, wanted, live, false).await.map(|()| Placed::default())
    }

    pub async fn inspect(
        &self,
        store: &Store<Observed>,
        wanted: &DesiredObject,
    ) -> Result<Inspection, Failure> {
        let key = Key::from(&wanted.id);
        let live = store.api().get::<Value>(&key.namespace, &key.name).await?;
        let seen = live.as_ref().map(decode).transpose()?;
        if seen.as_ref().is_some_and(|seen| seen.is_deleting) {
            return Err(Failure::Terminating);
        }
        let merged = self.interpreter.retained(wanted, seen.as_ref()).await?;
        Ok(Inspection { found: live.zip(seen), merged })
    }

    pub async fn apply_over(
        &self,
        store: &Store<Observed>,
        work: &Work,
        wanted: &DesiredObject,
        Inspection { found, merged }: Inspection,
        is_repair: bool,
    ) -> Result<(), Failure> {
        let Some((live, seen)) = found else {
            return Ok(self.write(store, wanted, merged, Base::Absent).await?);
        };
        let needs_takeover = self.needs_takeover(&live, &seen, work, &wanted.id)?;
        let owners = if needs_takeover {
            info!(object = %wanted.id, "taking over");
            Some(fields::taken_over(&live, &merged))
        } else {
            fields::with_strays(&live, &merged).filter(|_| is_repair)
        };
        let owners = fields::with_excluded(&live, &merged, owners);
        Ok(self.write_over(store, wanted, merged, (live, seen), owners).await?)
    }

    /// Whether an existing object must first be taken from others. Fails if it may not be.
    fn needs_takeover(
        &self,
        live: &Value,
        seen: &Observed,
        work: &Work,
        id: &ObjectId,
    ) -> Result<bool, Failure> {
        let resolution = work
            .metadata
            .annotation(annotation::CONFLICT_RESOLUTION)
            .and_then(ConflictResolution::from_annotation);
        let still_wants = |other| {
            self.space
                .keys_about(id)
                .iter()
                .any(|key| key.name == other && other != work.metadata.name())
        };
        match owner(seen, &self.space.hub.id, work) {
            Owner::OtherWork(other) if still_wants(other) => Err(Failure::Held(other.into())),
            // Another hub's annotation is left over if its federation went back to Karmada.
            Owner::AnyHub | Owner::OtherHub if fields::is_karmadas(live) => {
                // The impersonator's role is the same under both, and no migration copies its Work.
                let may_take = is_inherited(live, work)
                    || work.is_plumbing()
                    || resolution == Some(ConflictResolution::Overwrite);
                may_take.then_some(true).ok_or(Failure::Conflict("Karmada manages it"))
            }
            Owner::ThisWork | Owner::OtherWork(_) | Owner::AnyHub => Ok(false),
            _ if resolution == Some(ConflictResolution::Overwrite) => Ok(true),
            Owner::OtherHub => Err(Failure::Conflict("another hub manages it")),
            Owner::Nobody => Err(Failure::Conflict("the federation does not manage it")),
        }
    }
}

fn decode(object: &Value) -> Result<Observed, Error> {
    Ok(Observed::decode(object.clone())?)
}

/// Changes when the member's object does, or what would be applied over it.
pub fn fingerprint(seen: &Observed, merged: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seen.fingerprint, merged).hash(&mut hasher);
    hasher.finish()
}
