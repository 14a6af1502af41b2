//! Making one object in the member agree with its manifest.

mod keep;
mod write;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use flotilla_api::{MetaExt, Work, keys::annotation, policy::ConflictResolution};
use flotilla_control::{Client, Error, Key, Store};
use serde_json::Value;
use tracing::info;

use self::write::Base;
use crate::{
    ExecutionSpace,
    copies::Copies,
    desired::DesiredObject,
    drift::{DriftLog, UnresolvedDrift},
    fields,
    interpret::ObjectInterpreter,
    observed::Observed,
    ownership::{Owner, is_inherited, owner},
    pod_security, prerequisites,
    problem::Failure,
    repairs::Repairs,
    work_status::is_applied,
};

/// The requeue delay and the unresolved drift of an object that was placed without error.
#[derive(Default)]
pub struct Placed {
    pub requeue: Option<Duration>,
    pub drift: Option<UnresolvedDrift>,
}

/// The member's object as just read, with every manager's fields, and what to apply over it.
struct Inspection {
    found: Option<(Value, Observed)>,
    merged: Value,
}

/// Creates or updates one object in the member. `write` has its requests, and `keep` its repairs.
pub struct Applier<'a> {
    pub space: &'a ExecutionSpace,
    pub member: &'a Client,
    pub copies: &'a Copies,
    pub interpreter: &'a ObjectInterpreter,
    pub repairs: &'a Repairs,
    pub drift_log: &'a DriftLog,
    pub work: &'a Work,
    pub wanted: &'a DesiredObject,
    /// The managed objects of `wanted`'s kind.
    pub store: Arc<Store<Observed>>,
}

impl Applier<'_> {
    pub async fn place(&self) -> Result<Placed, Failure> {
        let Self { space, repairs, work, wanted, store, .. } = self;
        store.try_synced().await?;
        if work.is_suspended() {
            return Ok(Placed::default());
        }
        let seen = store.get(&Key::from(&wanted.id));
        let seen = seen.as_deref();
        if is_applied(work) || repairs.was_placed(&wanted.id, work) || work.is_unverified() {
            // A failure clears Applied, and the next reconcile must still treat this as a repair.
            let kept = self.keep(seen).await;
            return kept.inspect_err(|_| repairs.set_placed(wanted.id.clone(), work));
        }
        check_not_terminating(seen)?;
        if let Some(missing) = prerequisites::first_missing(space, repairs, work) {
            return Err(Failure::Awaits(missing));
        }
        pod_security::check(space, self.member, work, wanted).await?;
        if seen.is_none_or(|seen| owner(seen, &space.hub.id, work) == Owner::ThisWork) {
            let merged = self.interpreter.retained(wanted, seen).await?;
            let has_excluded =
                |seen: &Observed| fields::has_excluded(&seen.whole(), &wanted.manifest);
            let is_blocked =
                |error: &Error| error.code() == Some(422) && seen.is_some_and(has_excluded);
            // The usual case costs one request: nothing is read unless the member refuses the write.
            if seen.is_none() || !fields::update::is_used_for(&merged) {
                let base = seen.map_or(Base::Absent, |seen| Base::Applied(seen.identity()));
                match self.write(merged, base).await {
                    Err(error) if error.is_conflict() || is_blocked(&error) => {}
                    done => return Ok(done.map(|()| Placed::default())?),
                }
            }
        }
        self.apply_over(self.inspect().await?, false).await.map(|()| Placed::default())
    }

    async fn inspect(&self) -> Result<Inspection, Failure> {
        let key = Key::from(&self.wanted.id);
        let live = self.store.api().get::<Value>(&key.namespace, &key.name).await?;
        let seen = live.clone().map(Observed::decode).transpose().map_err(Error::from)?;
        check_not_terminating(seen.as_ref())?;
        let merged = self.interpreter.retained(self.wanted, seen.as_ref()).await?;
        Ok(Inspection { found: live.zip(seen), merged })
    }

    async fn apply_over(
        &self,
        Inspection { found, merged }: Inspection,
        is_repair: bool,
    ) -> Result<(), Failure> {
        let Some((live, seen)) = found else {
            return Ok(self.write(merged, Base::Absent).await?);
        };
        let owners = if self.needs_takeover(&live, &seen)? {
            info!(object = %self.wanted.id, "taking over");
            Some(fields::taken_over(&live, &merged))
        } else {
            fields::with_strays(&live, &merged).filter(|_| is_repair)
        };
        let owners = fields::with_excluded(&live, &merged, owners);
        Ok(self.write_over(merged, live, seen.identity(), owners).await?)
    }

    /// Whether an existing object must first be taken from others. Fails if it may not be.
    fn needs_takeover(&self, live: &Value, seen: &Observed) -> Result<bool, Failure> {
        let Self { space, work, wanted, .. } = self;
        let resolution = work.metadata.annotation(annotation::CONFLICT_RESOLUTION);
        let may_overwrite = resolution.and_then(ConflictResolution::from_annotation)
            == Some(ConflictResolution::Overwrite);
        let still_wants = |other| {
            other != work.metadata.name()
                && space.keys_about(&wanted.id).iter().any(|key| key.name == other)
        };
        match owner(seen, &space.hub.id, work) {
            Owner::OtherWork(other) if still_wants(other) => Err(Failure::OtherWork(other.into())),
            // Another hub's annotation is left over if its federation went back to Karmada.
            Owner::AnyHub | Owner::OtherHub if fields::is_karmadas(live) => {
                // The impersonator's role is the same under both, and no migration copies its Work.
                let may_take = is_inherited(live, work)
                    || crate::endpoints::is_karmadas_delivery(live, work)
                    || work.is_plumbing()
                    || may_overwrite;
                may_take.then_some(true).ok_or(Failure::Conflict("Karmada manages it"))
            }
            Owner::ThisWork | Owner::OtherWork(_) | Owner::AnyHub => Ok(false),
            _ if may_overwrite => Ok(true),
            Owner::OtherHub => Err(Failure::Conflict("another hub manages it")),
            Owner::Nobody => Err(Failure::Conflict("the federation does not manage it")),
        }
    }
}

fn check_not_terminating(seen: Option<&Observed>) -> Result<(), Failure> {
    if seen.is_some_and(|seen| seen.is_deleting) { Err(Failure::Terminating) } else { Ok(()) }
}

/// Changes when the member's object does, or what would be applied over it.
fn fingerprint(seen: &Observed, merged: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seen.fingerprint, merged).hash(&mut hasher);
    hasher.finish()
}
