//! Limiting how long a best-effort finalizer delays a deletion.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_control::{Requeue, Shared};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};

use super::{Recorder, events::Subject};
use crate::{Config, Manager};

/// A deletion that has waited this long gets a warning.
const WARNING_DELAY: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct FinalizerTimeout {
    events: Arc<Recorder>,
    /// The time during which no replica led does not count.
    leading_since: Instant,
}

impl Shared<Config> for FinalizerTimeout {
    fn start(manager: &mut Manager) -> Arc<Self> {
        Arc::new(Self { events: manager.shared(), leading_since: Instant::now() })
    }
}

impl FinalizerTimeout {
    /// When to recheck a deleted object that waits for `what`, or `None` to stop waiting.
    pub fn next_check(&self, object: &dyn Subject, what: &str) -> Requeue {
        let ObjectMeta { deletion_timestamp, .. } = object.identity().2;
        let since = Timestamp::now().duration_since(deletion_timestamp.as_ref()?.0);
        let waited = self.leading_since.elapsed().min(since.try_into().unwrap_or_default());
        if waited >= WARNING_DELAY {
            let message = format!("its deletion waits up to {}s for {what}", TIMEOUT.as_secs());
            self.events.warn(object, "DeletionWaiting", &message);
        }
        WARNING_DELAY.checked_sub(waited).or(TIMEOUT.checked_sub(waited))
    }
}
