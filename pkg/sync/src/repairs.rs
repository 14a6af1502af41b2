//! Keeps repairing drift from becoming a write loop.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use flotilla_api::{MetaExt, ObjectId, Work, work::Workload};
use flotilla_control::Backoff;
use parking_lot::Mutex;

use crate::is_assumed;

/// More repairs than this in a row mean that some controller undoes each one.
const PROMPT_REPAIRS: u32 = 5;
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(120) };
/// Repairs further apart than this are not in a row.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Repairs {
    /// The fingerprints of objects that differed from their manifest straight after an apply,
    /// because a webhook or the apiserver rewrote them. Applying again would change nothing.
    rewritten: Mutex<HashMap<ObjectId, u64>>,
    /// The Work that placed each object, for Works that failed on some other manifest or could not
    /// report. Their Applied condition cannot tell.
    placed: Mutex<HashMap<ObjectId, WorkVersion>>,
    recent: Mutex<HashMap<ObjectId, RepairStreak>>,
}

enum WorkVersion {
    Stored {
        uid: String,
        generation: Option<i64>,
    },
    /// The same Work will be created with these manifests.
    Assumed(Workload),
}

struct RepairStreak {
    repairs: u32,
    /// The repairs that undid somebody's edit, rather than failed or changed nothing.
    edits: u32,
    next_allowed: Instant,
}

impl Repairs {
    pub fn set_rewritten(&self, id: &ObjectId, fingerprint: Option<u64>) {
        match fingerprint {
            Some(fingerprint) => self.rewritten.lock().insert(id.clone(), fingerprint),
            None => self.rewritten.lock().remove(id),
        };
    }

    pub fn is_as_rewritten(&self, id: &ObjectId, fingerprint: u64) -> bool {
        self.rewritten.lock().get(id) == Some(&fingerprint)
    }

    pub fn set_placed(&self, id: ObjectId, work: &Work) {
        let Work { metadata, spec, .. } = work;
        let version = match is_assumed(work) {
            true => WorkVersion::Assumed(spec.workload.clone()),
            false => {
                WorkVersion::Stored { uid: metadata.uid().into(), generation: metadata.generation }
            }
        };
        self.placed.lock().insert(id, version);
    }

    /// Drops the `placed` entry, since the Work's Applied condition now records it.
    pub fn set_reported(&self, id: &ObjectId) {
        let mut placed = self.placed.lock();
        placed.remove(id);
        crate::shrink_if_empty(&mut placed);
    }

    pub fn was_placed(&self, id: &ObjectId, work: &Work) -> bool {
        self.placed.lock().get(id).is_some_and(|version| match version {
            WorkVersion::Stored { uid, generation } => {
                uid == work.metadata.uid() && *generation == work.metadata.generation
            }
            WorkVersion::Assumed(workload) => *workload == work.spec.workload,
        })
    }

    pub fn forget(&self, id: &ObjectId) {
        self.rewritten.lock().remove(id);
        self.placed.lock().remove(id);
    }

    pub fn count_edit(&self, id: &ObjectId) {
        if let Some(streak) = self.recent.lock().get_mut(id) {
            streak.edits = streak.edits.saturating_add(1);
        }
    }

    /// For a contested object, the time without repairs after which it no longer counts as contested.
    pub fn until_quiet(&self, id: &ObjectId, now: Instant) -> Option<Duration> {
        let recent = self.recent.lock();
        let streak = recent.get(id).filter(|streak| streak.edits >= PROMPT_REPAIRS)?;
        (streak.next_allowed + QUIET_PERIOD).checked_duration_since(now)
    }

    /// Counts a repair, or says how long it must wait.
    pub fn begin(&self, id: &ObjectId, now: Instant) -> Result<(), Duration> {
        let mut recent = self.recent.lock();
        recent.retain(|_, streak| now < streak.next_allowed + QUIET_PERIOD);
        let first = RepairStreak { repairs: 0, edits: 0, next_allowed: now };
        let streak = recent.entry(id.clone()).or_insert(first);
        if now < streak.next_allowed {
            return Err(streak.next_allowed - now);
        }
        streak.repairs = streak.repairs.saturating_add(1);
        let extra = streak.repairs.checked_sub(PROMPT_REPAIRS);
        streak.next_allowed = now + extra.map_or(Duration::ZERO, |extra| BACKOFF.delay(extra));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_is_slowed_and_later_forgotten() {
        let (repairs, id, now) =
            (Repairs::default(), ObjectId::new("v1", "Service", None, "web"), Instant::now());
        assert!((0..PROMPT_REPAIRS).all(|_| repairs.begin(&id, now).is_ok()));
        assert!(repairs.begin(&id, now).is_err() && repairs.until_quiet(&id, now).is_none());
        (0..PROMPT_REPAIRS).for_each(|_| repairs.count_edit(&id));
        assert!(repairs.until_quiet(&id, now).is_some());
        assert_eq!(repairs.until_quiet(&id, now + QUIET_PERIOD * 2), None);
        assert!((0..PROMPT_REPAIRS).all(|_| repairs.begin(&id, now + QUIET_PERIOD * 2).is_ok()));
    }
}
