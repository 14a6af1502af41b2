//! Looking after Works whoever wrote them.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, Work,
    keys::{finalizer, label},
};
use flotilla_control::{Key, Requeue, Result};

use crate::Hub;

impl Hub {
    pub(crate) async fn tend_work(self: Arc<Self>, key: Key) -> Result<Requeue> {
        let Some(work) = self.view.works.get(&key) else { return Ok(None) };
        if work.metadata.is_deleting() {
            // Without a Cluster there is no worker to wait for.
            if self.cluster_of(&work).is_none() {
                self.view.works.remove_finalizer(&work.metadata, finalizer::WORK).await?;
            }
            return Ok(None);
        }
        let mut metadata = work.metadata.clone();
        metadata.add_finalizer(finalizer::WORK);
        if metadata.label(label::WORK_ID).is_none() {
            metadata.set_label(label::WORK_ID, Some(work.metadata.uid()));
        }
        if metadata != work.metadata {
            self.view
                .works
                .update(&Work { metadata, spec: work.spec.clone(), status: None })
                .await?;
        }
        Ok(None)
    }
}
