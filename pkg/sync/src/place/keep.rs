//! Keeping an object that is in place as its manifest says, or only reporting that it is not.

use std::time::{Duration, Instant};

use flotilla_api::{Work, drift::Drift};
use flotilla_control::Store;
use serde_json::Value;
use tracing::info;

use crate::{
    drift::{self, UnresolvedDrift},
    observed::Observed,
    place::{Applier, DesiredObject, Failure, Inspection, Placed, fingerprint},
};

impl Inspection {
    fn drift(&self, work: &Work, wanted: &DesiredObject) -> Option<Drift> {
        drift::find(work, wanted, &self.merged, self.found.as_ref().map(|(live, _)| live))
    }
}

impl Applier<'_> {
    pub async fn keep(
        &self,
        store: &Store<Observed>,
        work: &Work,
        wanted: &DesiredObject,
        seen: Option<&Observed>,
    ) -> Result<Placed, Failure> {
        if seen.is_some_and(|seen| seen.is_deleting) {
            return Err(Failure::Terminating);
        }
        let merged = self.interpreter.retained(wanted, seen).await?;
        // A copy that is ahead of a backup may have all its fields, and more.
        match self.is_intact(wanted, seen, &merged) && !work.is_unverified() {
            true => Ok(self.after_repairs(work, wanted, None)),
            false if drift::is_only_reported(work) => self.report_drift(store, work, wanted).await,
            false => self.repair(store, work, wanted).await,
        }
    }

    /// Whether resuming a suspended Work would change the member.
    pub async fn is_behind(&self, work: &Work, wanted: &DesiredObject) -> Result<bool, Failure> {
        let seen = self.copies.own(work, wanted);
        let merged = self.interpreter.retained(wanted, seen.as_deref()).await?;
        Ok(!self.is_intact(wanted, seen.as_deref(), &merged))
    }

    fn is_intact(&self, wanted: &DesiredObject, seen: Option<&Observed>, merged: &Value) -> bool {
        seen.is_some_and(|seen| {
            seen.agrees_with(&wanted.manifest, merged)
                || self.repairs.is_as_rewritten(&wanted.id, fingerprint(seen, merged))
        })
    }

    async fn repair(
        &self,
        store: &Store<Observed>,
        work: &Work,
        wanted: &DesiredObject,
    ) -> Result<Placed, Failure> {
        if let Err(wait) = self.repairs.begin(&wanted.id, Instant::now()) {
            return Ok(self.after_repairs(work, wanted, Some(wait)));
        }
        let live = self.inspect(store, wanted).await?;
        let drift = live.drift(work, wanted);
        self.apply_over(store, work, wanted, live, true).await?;
        info!(object = %wanted.id, what = drift.as_ref().map(Drift::summary), "repaired drift");
        if let Some(drift) = drift {
            self.repairs.count_edit(&wanted.id);
            self.drift_log.enter(work, drift);
        }
        Ok(self.after_repairs(work, wanted, None))
    }

    /// Contested drift is reported until no repair has been needed for a while.
    fn after_repairs(&self, work: &Work, wanted: &DesiredObject, next: Option<Duration>) -> Placed {
        let quiet_in = self.repairs.until_quiet(&wanted.id, Instant::now());
        let last = || {
            self.drift_log.of(work).into_iter().rfind(|drift| drift.identifier.id() == wanted.id)
        };
        Placed {
            again: next.or(quiet_in),
            dispute: quiet_in.map(|_| UnresolvedDrift::Contested(last())),
        }
    }

    async fn report_drift(
        &self,
        store: &Store<Observed>,
        work: &Work,
        wanted: &DesiredObject,
    ) -> Result<Placed, Failure> {
        let drift = self.inspect(store, wanted).await?.drift(work, wanted);
        drift.iter().for_each(|drift| self.drift_log.enter(work, drift.clone()));
        Ok(Placed { again: None, dispute: drift.map(UnresolvedDrift::Unrepaired) })
    }
}
