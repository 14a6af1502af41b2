//! Following the members' own autoscalers in a divided workload.
//!
//! ```text
//! members report their counts ──▶ those become the shares ──▶ the template is scaled to their sum
//! ```
//!
//! The shares go first. If the template did, the scheduler would divide its new total afresh, and
//! could take the workload out of a cluster that is only idle.

use flotilla_api::MetaExt;
use flotilla_interpreter::Demand;
use flotilla_policy::Policy;
use flotilla_scheduler::Trigger;

use super::{Allowance, Inputs, Plan};
use crate::{
    Binding,
    schedule::{MAX_SHARE_REASONS, trigger},
    scheduling_state::{Adopted, SchedulingState, after, stamp},
};

impl Inputs<'_> {
    /// Keeps adopted shares until somebody else scales the template, or the members' autoscalers have
    /// gone. Returns whether they stand.
    pub(super) fn keep_adopted(
        &self,
        binding: &mut Binding,
        demand: &mut Demand,
        plan: &mut Plan,
    ) -> bool {
        // A missing report says nothing, and an idle copy that lost its mark would never wake.
        let obeys_hub = |name: &String| {
            let report = self.children.work_in(name).and_then(|work| work.current_status());
            report.is_some_and(|own| own.status.is_some() && own.retained_replicas.is_none())
        };
        let mut state = SchedulingState::of(binding);
        let Some(adopted) = &mut state.adopted else { return false };
        let (given, mut sum) = (demand.replicas, binding.spec.replicas);
        let is_over = match given == sum {
            true => binding.chosen().all(obeys_hub),
            false => given != adopted.template_replicas,
        };
        if is_over || !binding.divides() {
            state.adopted = None;
        } else {
            // Otherwise a workload would be spread over fewer clusters after each drain or quiet hour.
            if trigger(binding) != Trigger::Routine && self.allowance == Allowance::All {
                sum = sum.max(Some(adopted.requested));
            }
            adopted.template_replicas = given.filter(|_| given != sum);
            (demand.replicas, plan.scale_to) = (sum, sum.filter(|_| given != sum));
        }
        state.store(binding);
        state.adopted.is_some()
    }

    /// Takes the members' counts for the shares, if nothing else about the workload is changing.
    pub(super) fn adopt_replicas(&self, policy: &Policy, plan: &mut Plan) {
        let Some(stored) = self
            .children
            .binding()
            .filter(|own| self.children.scaled_by_member().is_some() && own.divides())
        else {
            return;
        };
        let is_settled = plan.binding.as_ref() == Some(stored)
            && plan.scale_to.is_none()
            && plan.works.writes.is_empty()
            && plan.errors.is_empty()
            && plan.decision.as_ref().is_some_and(|decision| decision.failure.is_none())
            && !stored.is_moving();
        // Scaling the template is an edit, which would also set off whatever waits for one.
        let is_awaited = self.children.is_unverified()
            || stored.spec.placement != Some(policy.spec.placement.clone().unwrap_or_default())
            || self.template().metadata.is_deleting();
        let Some(replicas) =
            self.interpreter.scale_replicas(&self.manifest).filter(|_| is_settled && !is_awaited)
        else {
            return;
        };
        let mut binding = stored.clone();
        for target in &mut binding.spec.clusters {
            let report = self.children.work_in(&target.name).and_then(|work| work.current_status());
            target.replicas = report
                .and_then(|own| own.retained_replicas)
                .filter(|count| *count >= 0)
                .or(target.replicas);
        }
        if binding.spec.clusters == stored.spec.clusters {
            return;
        }
        // Each edit of the template rewrites all its Works. This keeps that to one a second.
        let mut state = SchedulingState::of(stored);
        let next =
            state.adopted.as_ref().map(|last| after(&last.at, stored.spec.clusters.len() as u64));
        if let Some(next) = next.filter(|next| self.now < *next) {
            plan.again_at = plan.again_at.into_iter().chain([next]).min();
            return;
        }
        let sum = binding.placed_replicas();
        state.adopted = Some(Adopted {
            at: stamp(self.now),
            requested: state.adopted.map_or(stored.placed_replicas(), |earlier| earlier.requested),
            template_replicas: (replicas != sum).then_some(replicas),
        });
        state.share_reasons = binding
            .chosen()
            .map(|name| (name.clone(), "its own autoscaler chose the count".into()))
            .take(MAX_SHARE_REASONS)
            .collect();
        state.store(&mut binding);
        binding.spec.replicas = Some(sum);
        // The Pods run already, so a quota counts them and cannot refuse them.
        self.record_usage(&mut binding, true, &[]);
        plan.binding = Some(binding);
    }
}
