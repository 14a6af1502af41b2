//! Watching the objects that a federation manages in the member.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use flotilla_api::{ObjectId, Work, keys::label};
use flotilla_control::{Client, Key, Query, Resource, Store, Watch, discovery::Catalog};
use parking_lot::Mutex;

use crate::{
    ExecutionSpace,
    desired::DesiredObject,
    finished::FinishedCopies,
    observed::Observed,
    ownership::{self, Owner},
};

/// The cache of the member's managed objects.
pub struct Copies {
    member: Client,
    space: Arc<ExecutionSpace>,
    pub finished: FinishedCopies,
    /// One for each kind that the member's Works contain. The string is a namespace, or empty for all.
    by_kind: Mutex<HashMap<(Resource, String), Watch<Observed>>>,
    /// The objects that are being created just now, each with its Work.
    creating: Arc<Mutex<HashSet<(ObjectId, Key)>>>,
}

pub struct CreationGuard<'a>(&'a Copies, (ObjectId, Key));

impl Drop for CreationGuard<'_> {
    fn drop(&mut self) {
        self.0.creating.lock().remove(&self.1);
    }
}

impl Copies {
    pub fn new(member: Client, space: Arc<ExecutionSpace>) -> Self {
        let (finished, by_kind, creating) = Default::default();
        Self { member, space, finished, by_kind, creating }
    }

    /// The object as the member has it now, whoever placed it.
    pub fn get(&self, wanted: &DesiredObject) -> Option<Arc<Observed>> {
        self.watch(&wanted.resource, wanted.id.namespace.as_deref()).get(&Key::from(&wanted.id))
    }

    /// The object that this Work placed, even if it has finished and been cleaned up.
    pub fn own(&self, work: &Work, wanted: &DesiredObject) -> Option<Arc<Observed>> {
        let seen = self.get(wanted).or_else(|| self.finished.get(work));
        seen.filter(|seen| ownership::owner(seen, &self.space.hub.id, work) == Owner::ThisWork)
    }

    /// Stops the watch of each kind that no Work names.
    pub fn stop_unused(&self) {
        // Lock first, or a reconcile could start a watch for a Work that this list lacks.
        let mut watches = self.by_kind.lock();
        let named = self.space.hub.works.subjects_in(&self.space.namespace);
        let is_lending = self.is_lending();
        let used = HashSet::<_>::from_iter(named.iter().map(|(_, id)| {
            (id.group_kind(), id.namespace.as_deref().filter(|_| is_lending).unwrap_or_default())
        }));
        watches.retain(|(resource, namespace), _| {
            used.contains(&((resource.group(), &*resource.kind), namespace))
        });
    }

    /// Until this is dropped, the object's creation does not enqueue its Work. If somebody else
    /// created it, the running reconcile gets a conflict anyway.
    pub fn creating(&self, work: &Work, id: &ObjectId) -> CreationGuard<'_> {
        let entry = (id.clone(), Key::of(&work.metadata));
        self.creating.lock().insert(entry.clone());
        CreationGuard(self, entry)
    }

    /// Returns whether any watch was stopped.
    pub fn drop_unserved(&self, catalog: &Catalog) -> bool {
        let is_served =
            |watched: &Resource| catalog.served.iter().any(|served| served.resource == *watched);
        self.by_kind.lock().extract_if(|(watched, _), _| !is_served(watched)).count() > 0
    }

    /// A member that lends only some namespaces allows no watch across all of them.
    fn is_lending(&self) -> bool {
        self.space.cluster().is_some_and(|cluster| cluster.lent_namespaces().is_some())
    }

    /// The managed objects of one kind, at least those in `namespace`. A change to one enqueues its Work.
    pub fn watch(&self, resource: &Resource, namespace: Option<&str>) -> Arc<Store<Observed>> {
        let namespace = namespace.filter(|_| self.is_lending()).unwrap_or_default();
        let (key, mut watches) = ((resource.clone(), namespace.to_owned()), self.by_kind.lock());
        if let Some(watch) = watches.get(&key) {
            return watch.store.clone();
        }
        let managed =
            Query { labels: format!("{}=true", label::MANAGED), ..Query::namespace(namespace) };
        let store = Store::new(self.member.api(resource.clone()), managed, Observed::decode);
        let space = self.space.clone();
        let Resource { api_version, kind, .. } = resource.clone();
        let (creating, finished) = (self.creating.clone(), self.finished.clone());
        store.on_change(move |change| {
            let id =
                ObjectId::new(&api_version, &kind, Some(&change.key.namespace), &change.key.name);
            for work in space.keys_about(&id) {
                if change.old.is_none() && creating.lock().contains(&(id.clone(), work.clone())) {
                    continue;
                }
                if let (Some(deleted), None) = (&change.old, &change.new) {
                    finished.remember(work.clone(), &id, deleted);
                }
                space.queue.add_for(change, work);
            }
            if change.old.is_none() && id.is_namespace() {
                space.queue.retry_failed();
            }
        });
        watches.entry(key).or_insert(Watch::start(store)).store.clone()
    }
}
