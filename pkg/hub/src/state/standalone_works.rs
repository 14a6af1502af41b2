//! The Works that the hub writes for its own kinds, which have no template, policy or binding.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, Work,
    keys::{finalizer, label},
    work::{WorkSpec, Workload},
};
use flotilla_control::{Change, Result, Shared};
use flotilla_planner::{Template, free_name, render};
use serde_json::Value;
use uuid::Uuid;

use super::{Caches, WorkWriter, work_writer::all};
use crate::{Config, Manager};

pub struct StandaloneWorks {
    caches: Arc<Caches>,
    writer: Arc<WorkWriter>,
}

impl Shared<Config> for StandaloneWorks {
    fn start(manager: &mut Manager) -> Arc<Self> {
        Arc::new(Self { caches: manager.shared(), writer: manager.shared() })
    }
}

/// Whether a change can alter which clusters get such Works.
pub fn alters_membership(change: &Change<Cluster>) -> bool {
    let state = |cluster: &Cluster| (cluster.metadata.generation, cluster.is_leaving());
    change.update().is_none_or(|(old, new)| {
        state(old) != state(new)
            || old.metadata.labels != new.metadata.labels
            || old.lent_namespaces() != new.lent_namespaces()
    })
}

/// The name of the Namespace that was just created, if the change is that.
pub fn new_namespace(change: &Change<Template>) -> Option<&str> {
    let created = change.new.as_ref().filter(|_| change.old.is_none());
    created.filter(|new| new.id().is_namespace()).map(|new| new.metadata.name())
}

/// For a Work that has no template. It has all that the Work controller would otherwise add in a second write.
pub fn new_work_metadata(cluster: &str, name: String) -> kube::api::ObjectMeta {
    let mut metadata = render::fresh_metadata(cluster, name);
    metadata.add_finalizer(finalizer::WORK);
    metadata.set_label(label::WORK_ID, Some(&Uuid::new_v4().to_string()));
    metadata
}

impl StandaloneWorks {
    /// The Works that carry `object` and have the label `key`.
    pub fn find(&self, object: &ObjectId, key: &str) -> Vec<Arc<Work>> {
        let mut works = self.caches.works.about(object);
        works.retain(|work| work.metadata.label(key).is_some() && work.template_uid().is_none());
        works
    }

    /// Gives each member the `manifests` that it should have, of which `object` is the first, and
    /// takes them from the others. The first label marks the Works. Returns whether any changed.
    pub async fn sync(
        &self,
        object: &ObjectId,
        labels: &[(&str, &str)],
        manifests: impl Fn(&Cluster) -> Vec<Value>,
    ) -> Result<bool> {
        let existing = self.find(object, labels.first().map_or("", |(key, _)| key));
        let existing =
            BTreeMap::from_iter(existing.iter().map(|own| (render::cluster_of(own), own)));
        let mut changes = Vec::new();
        // The cluster controller withdraws the Works of a cluster that leaves.
        for cluster in self.caches.clusters.all().iter().filter(|cluster| !cluster.is_leaving()) {
            let old = existing.get(cluster.metadata.name()).copied();
            let manifests = Vec::from_iter(manifests(cluster).iter().map(RawObject::from));
            let new = (!manifests.is_empty() && cluster.accepts(object)).then(|| {
                let fresh = || self.fresh_metadata(cluster.metadata.name(), object);
                let mut metadata = old.map_or_else(fresh, |old| old.metadata.clone());
                labels.iter().for_each(|(key, value)| metadata.set_label(key, Some(value)));
                let spec = WorkSpec { workload: Workload { manifests }, ..WorkSpec::default() };
                Work { metadata, spec, status: None }
            });
            let is_due = match (old, &new) {
                (Some(old), _) if old.metadata.is_deleting() => false,
                (Some(old), Some(new)) => (&old.metadata, &old.spec) != (&new.metadata, &new.spec),
                (Some(_), None) => true,
                (None, new) => new.as_ref().is_some_and(|new| self.writer.has_namespace_for(new)),
            };
            changes.extend(is_due.then(|| self.write(old.cloned(), new)));
        }
        Ok(!all(changes).await?.is_empty())
    }

    fn fresh_metadata(&self, cluster: &str, object: &ObjectId) -> kube::api::ObjectMeta {
        new_work_metadata(cluster, free_name(&*self.caches, object, cluster))
    }

    async fn write(&self, old: Option<Arc<Work>>, new: Option<Work>) -> Result<()> {
        let works = &self.caches.works;
        match (old, new) {
            (Some(_), Some(new)) => works.update(&new).await.map(drop),
            (None, Some(new)) => works.create(&new).await.map(drop),
            (Some(old), None) => works.delete(&old.metadata).await,
            (None, None) => Ok(()),
        }
    }
}
