//! Watching the objects that a federation manages in the member.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use flotilla_api::{ObjectId, keys::label};
use flotilla_control::{Key, Query, Resource, Store, Watch, discovery::Catalog};
use parking_lot::Mutex;

use crate::{Member, observed::Observed, place::Wanted};

#[derive(Default)]
pub struct Watches {
    /// One for each kind that the member's Works contain.
    by_kind: Mutex<HashMap<Resource, Watch<Observed>>>,
    /// The objects that are being created just now, each with its Work.
    creating: Arc<Mutex<HashSet<(ObjectId, Key)>>>,
}

pub struct Creating<'a>(&'a Watches, (ObjectId, Key));

impl Drop for Creating<'_> {
    fn drop(&mut self) {
        self.0.creating.lock().remove(&self.1);
    }
}

impl Watches {
    /// Until this is dropped, the object's arrival brings its Work no further turn. Were it somebody
    /// else's doing, the turn that is under way would meet a conflict.
    pub fn creating(&self, wanted: &Wanted) -> Creating<'_> {
        let entry = (wanted.id.clone(), wanted.work.clone());
        self.creating.lock().insert(entry.clone());
        Creating(self, entry)
    }

    /// Returns whether any watch was stopped.
    pub fn drop_unserved(&self, catalog: &Catalog) -> bool {
        let is_served =
            |watched: &Resource| catalog.served.iter().any(|served| served.resource == *watched);
        self.by_kind.lock().extract_if(|watched, _| !is_served(watched)).count() > 0
    }
}

impl Member {
    /// The managed objects of one kind. A change to one brings its Work back into the queue.
    pub(crate) fn watch(&self, resource: &Resource) -> Arc<Store<Observed>> {
        let mut watches = self.watches.by_kind.lock();
        if let Some(watch) = watches.get(resource) {
            return watch.store.clone();
        }
        let managed = Query { labels: format!("{}=true", label::MANAGED), ..Query::default() };
        let store = Store::new(self.client.api(resource.clone()), managed, Observed::decode);
        let (works, queue, namespace) =
            (self.hub.works.clone(), self.queue.clone(), self.namespace.clone());
        let Resource { api_version, kind, .. } = resource.clone();
        let (creating, cleaned_up) = (self.watches.creating.clone(), self.cleaned_up.clone());
        store.on_change(move |change| {
            let id =
                ObjectId::new(&api_version, &kind, Some(&change.key.namespace), &change.key.name);
            for work in works.keys_about(&id, &namespace) {
                if change.old.is_none() && creating.lock().contains(&(id.clone(), work.clone())) {
                    continue;
                }
                if let (Some(deleted), None) = (&change.old, &change.new) {
                    cleaned_up.remember(work.clone(), &id, deleted);
                }
                if change.is_replay { queue.add_background(work) } else { queue.add(work) }
            }
            if change.old.is_none() && id.is_namespace() {
                queue.retry_failed();
            }
        });
        watches.entry(resource.clone()).or_insert(Watch::start(store)).store.clone()
    }
}
