//! The recent proposals and changes. A proposal is listed once for as long as it stands, so a
//! steady load changes nothing here, and costs no write.

use flotilla_api::autoscaling::{FederatedHpaStatus, Recommendation, ScaleEvent};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// Times are in seconds, which is all that a status keeps.
pub struct History<'a> {
    pub status: &'a mut FederatedHpaStatus,
    pub now: Timestamp,
    /// The time between two decisions.
    pub period: i64,
}

impl History<'_> {
    /// `window` is the longest that will be asked for.
    pub fn recommend(&mut self, replicas: i32, window: i64) {
        if self.status.recommendations.last().is_some_and(|last| last.replicas == replicas) {
            return;
        }
        self.status.recommendations.push(Recommendation { since: Time(self.now), replicas });
        let expired = self.status.recommendations.len() - self.recommended_within(window).count();
        self.status.recommendations.drain(..expired);
    }

    /// Newest first. The present one always counts.
    pub fn recommended_within(&self, window: i64) -> impl Iterator<Item = i32> {
        let all = &self.status.recommendations;
        let earlier = all.windows(2).rev().take_while(move |pair| {
            let last_made =
                pair[0].since.0.as_second().max(pair[1].since.0.as_second() - self.period);
            last_made > self.now.as_second() - window
        });
        all.last().into_iter().chain(earlier.map(|pair| &pair[0])).map(|entry| entry.replicas)
    }

    /// By how much the replicas have risen in the last `seconds`.
    pub fn change_within(&self, seconds: i64) -> i64 {
        let events = self.status.scale_events.iter();
        events
            .filter(|event| is_within(event, seconds, self.now))
            .map(|event| i64::from(event.change))
            .sum()
    }
}

/// `period` is the longest that will be asked for.
pub fn add_event(events: &mut Vec<ScaleEvent>, change: i32, period: i64, now: Timestamp) {
    events.push(ScaleEvent { time: Time(now), change });
    events.retain(|event| is_within(event, period, now));
}

fn is_within(event: &ScaleEvent, seconds: i64, now: Timestamp) -> bool {
    event.time.0.as_second() > now.as_second() - seconds
}
