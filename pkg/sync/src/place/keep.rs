//! Keeping an object that is in place as its manifest says, or only reporting that it is not.

use std::time::{Duration, Instant};

use flotilla_api::drift::Drift;
use tracing::info;

use crate::{
    drift::{self, UnresolvedDrift},
    observed::Observed,
    place::{Applier, Inspection, Placed, check_not_terminating, fingerprint},
    problem::Failure,
};

impl Applier<'_> {
    pub async fn keep(&self, seen: Option<&Observed>) -> Result<Placed, Failure> {
        check_not_terminating(seen)?;
        // A copy that is ahead of a backup may have all its fields, and more.
        match self.is_intact(seen).await? && !self.work.is_unverified() {
            true => Ok(self.after_repairs(None)),
            false if drift::is_only_reported(self.work) => self.report_drift().await,
            false => self.repair().await,
        }
    }

    /// Whether resuming a suspended Work would change the member.
    pub async fn is_behind(&self) -> Result<bool, Failure> {
        let seen = self.copies.own(self.work, self.wanted);
        Ok(!self.is_intact(seen.as_deref()).await?)
    }

    async fn is_intact(&self, seen: Option<&Observed>) -> Result<bool, Failure> {
        let merged = self.interpreter.retained(self.wanted, seen).await?;
        Ok(seen.is_some_and(|seen| {
            seen.agrees_with(&self.wanted.manifest, &merged)
                || self.repairs.is_as_rewritten(&self.wanted.id, fingerprint(seen, &merged))
        }))
    }

    fn drift(&self, Inspection { found, merged }: &Inspection) -> Option<Drift> {
        drift::find(self.work, self.wanted, merged, found.as_ref().map(|(live, _)| live))
    }

    async fn repair(&self) -> Result<Placed, Failure> {
        let id = &self.wanted.id;
        if let Err(wait) = self.repairs.begin(id, Instant::now()) {
            return Ok(self.after_repairs(Some(wait)));
        }
        let live = self.inspect().await?;
        let drift = self.drift(&live);
        self.apply_over(live, true).await?;
        info!(object = %id, what = drift.as_ref().map(Drift::summary), "repaired drift");
        if let Some(drift) = drift {
            self.repairs.count_edit(id);
            self.drift_log.record(self.work, drift);
        }
        Ok(self.after_repairs(None))
    }

    /// Contested drift is reported until no repair has been needed for a while.
    fn after_repairs(&self, next: Option<Duration>) -> Placed {
        let quiet_in = self.repairs.until_quiet(&self.wanted.id, Instant::now());
        let is_its = |drift: &Drift| drift.identifier.id() == self.wanted.id;
        let last = || self.drift_log.of(self.work).into_iter().rfind(is_its);
        Placed {
            requeue: next.or(quiet_in),
            drift: quiet_in.map(|_| UnresolvedDrift::Contested(last())),
        }
    }

    async fn report_drift(&self) -> Result<Placed, Failure> {
        let drift = self.drift(&self.inspect().await?);
        drift.iter().for_each(|drift| self.drift_log.record(self.work, drift.clone()));
        Ok(Placed { requeue: None, drift: drift.map(UnresolvedDrift::Unrepaired) })
    }
}
