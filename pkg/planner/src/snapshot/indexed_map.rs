use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use flotilla_api::{MetaExt, ObjectId};

/// Objects by namespace and name, and by the templates that they are about or need.
#[derive(Clone)]
pub struct IndexedMap<T> {
    pub objects: BTreeMap<Name, Arc<T>>,
    /// Entries can be stale after an object changes, so each lookup checks them again.
    pub mentions: HashMap<ObjectId, BTreeSet<Name>>,
}

pub type Name = (String, String);

pub fn name_of(object: &impl MetaExt) -> Name {
    (object.namespace().into(), object.name().into())
}

impl<T> Default for IndexedMap<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), mentions: HashMap::new() }
    }
}

impl<T> IndexedMap<T> {
    pub fn put(&mut self, name: Name, mentions: Vec<ObjectId>, object: Arc<T>) {
        for id in mentions {
            self.mentions.entry(id).or_default().insert(name.clone());
        }
        self.objects.insert(name, object);
    }

    pub fn find(&self, id: &ObjectId, listed: impl Fn(&T) -> Vec<ObjectId>) -> Vec<Arc<T>> {
        let objects =
            self.mentions.get(id).into_iter().flatten().filter_map(|name| self.objects.get(name));
        objects.filter(|object| listed(object).contains(id)).cloned().collect()
    }
}
