//! Looking after Works whoever wrote them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use flotilla_api::{
    MetaExt, ObjectId, Work,
    keys::{finalizer, label},
};
use flotilla_control::{Key, Requeue, Result};

use crate::Hub;

/// Deleted Works that the hub has let go of and not yet made again. For a template that no policy
/// claims, such a Work is the only record of what the member holds.
#[derive(Default)]
pub struct LostWorks(Mutex<HashMap<ObjectId, BTreeMap<Key, Arc<Work>>>>);

impl LostWorks {
    pub fn remember(&self, work: &Work) {
        let mut released = work.clone();
        released.metadata.finalizers = None;
        if let Some(id) = work.subjects().pop() {
            self.0
                .lock()
                .entry(id)
                .or_default()
                .insert(Key::of(&work.metadata), Arc::new(released));
        }
    }

    pub fn forget(&self, work: &Work) {
        let key = Key::of(&work.metadata);
        self.0.lock().retain(|_, works| works.remove(&key).is_none() || !works.is_empty());
    }

    pub fn needing(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        let lost = self.0.lock();
        lost.values()
            .flat_map(BTreeMap::values)
            .filter(|work| work.needs().contains(id))
            .cloned()
            .collect()
    }

    pub fn about(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        self.0.lock().get(id).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}

impl Hub {
    pub(crate) async fn tend_work(self: Arc<Self>, key: Key) -> Result<Requeue> {
        let Some(work) = self.view.works.get(&key) else { return Ok(None) };
        if work.metadata.is_deleting() {
            // Without a Cluster there is no worker to wait for.
            let is_abandoned = self.cluster_of(&work).is_none_or(|cluster| {
                // A Work that was lost by accident is let go, and made again, on its template's turn.
                self.is_locked_out(&cluster)
                    && (work.template_uid().is_none() || work.is_withdrawn())
            });
            if is_abandoned || work.is_released() {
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
