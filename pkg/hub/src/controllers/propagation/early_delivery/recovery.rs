//! Giving a Work to each copy that the last leader delivered and may not have recorded.
//!
//! Every path of deletion rests on that record, so no controller starts before.

use std::{sync::Arc, time::Duration};

use flotilla_api::{ObjectId, Work};
use flotilla_control::{Key, Result};
use flotilla_planner::early_delivery::{may_lack_works, missing_works};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::create_once;
use crate::state::{Caches, work_writer::all};

const RETRY: Duration = Duration::from_secs(1);
/// An apiserver that answers with errors for longer may have a broken webhook, which must not stop the whole hub.
const TIMEOUT: Duration = Duration::from_secs(20);

pub async fn record_copies(caches: Arc<Caches>) {
    let mut missing = Vec::new();
    for binding in caches.bindings.all().iter().filter(|binding| may_lack_works(binding)) {
        let ObjectId { group, kind, .. } = binding.subject();
        if let Some(templates) = caches.templates.watch(&group, &kind) {
            // Without its template, a placeholder only names the copy.
            let _ = templates.first_list().await;
        }
        missing.extend(missing_works(&*caches, binding));
    }
    let deadline = Instant::now() + TIMEOUT;
    let _ = all(missing.iter().map(|work| store(&caches, work, deadline)).collect()).await;
}

async fn store(caches: &Caches, work: &Work, deadline: Instant) -> Result<()> {
    loop {
        match create_once(&caches.works, work).await {
            Err(error)
                if error.is_transient()
                    && (error.code().is_none() || Instant::now() < deadline) =>
            {
                sleep(RETRY).await
            }
            outcome => {
                let key = Key::of(&work.metadata);
                return outcome.inspect_err(|error| warn!(work = %key, %error, "cannot record a copy that may have been delivered"));
            }
        }
    }
}
