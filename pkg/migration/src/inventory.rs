//! Which of Karmada's objects are copied, and which are left out.

mod classification;
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{MetaExt, ObjectId, Work, keys::label, names};
use flotilla_control::{Resource, discovery::Catalog, typed};
use flotilla_planner::{Binding, render};
use flotilla_policy::is_template_kind;
use k8s_openapi::serde::de::DeserializeOwned;

use self::classification::{Classification, Classifier};
use crate::{
    Result,
    error::undecodable,
    object::{Object, Stage},
};

/// Something that the migration leaves out, and why.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Omission {
    pub what: String,
    pub why: &'static str,
}

/// Where Karmada has put one template.
#[derive(Default)]
pub(crate) struct Placement {
    pub binding: Option<Binding>,
    pub works: Vec<Work>,
}

#[derive(Default)]
pub struct Inventory {
    /// In the order of their stages.
    pub(crate) objects: Vec<Object>,
    pub(crate) placements: BTreeMap<ObjectId, Placement>,
    pub(crate) hand_written: Vec<Work>,
    /// What Karmada does, and the hub would not do or do otherwise.
    pub unsupported: Vec<Omission>,
    /// What is left out with no effect on any member.
    pub skipped: Vec<Omission>,
}

pub(crate) fn is_worth_reading(resource: &Resource) -> bool {
    is_karmadas(resource.group()) || is_template_kind(resource.group(), &resource.kind)
}

fn is_karmadas(group: &str) -> bool {
    group.ends_with(".karmada.io")
}

fn decode<T: DeserializeOwned>(object: &Object) -> Result<T> {
    typed(object.original.clone()).map_err(undecodable(&object.id))
}

impl Inventory {
    /// `unreadable` are the API versions whose kinds Karmada could not list.
    pub(crate) fn classify(
        all: Vec<Object>,
        hub: &Catalog,
        unreadable: &BTreeSet<String>,
    ) -> Result<Self> {
        let (records, objects): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|object| object.id.group == "work.karmada.io");
        let (works, bindings): (Vec<_>, Vec<_>) =
            records.iter().partition(|object| object.id.kind == "Work");
        let mut bindings = bindings.into_iter().map(decode).collect::<Result<Vec<Binding>>>()?;
        bindings.retain(|binding| !binding.metadata.is_deleting());
        let classifier = Classifier::new(&objects, &bindings, hub)?;

        let mut inventory = Self::default();
        for version in unreadable {
            let why = "Karmada does not answer for this API, so any objects of it stay behind";
            inventory.skipped.push(Omission { what: version.clone(), why });
        }
        let imports = objects
            .iter()
            .filter(|own| own.id.group_kind() == ("multicluster.x-k8s.io", "ServiceImport"));
        let derived = BTreeMap::from_iter(imports.map(|Object { id, .. }| {
            (
                ObjectId::new(
                    "v1",
                    "Service",
                    id.namespace.as_deref(),
                    &names::derived_service(&id.name),
                ),
                id.name.clone(),
            )
        }));
        for mut object in objects {
            // Karmada does not mark a derived Service, and the hub leaves an unmarked one alone.
            if let Some(import) = derived.get(&object.id) {
                object.original["metadata"]["labels"][label::SERVICE_IMPORT] =
                    import.as_str().into();
            }
            let omit = |why| Omission { what: object.id.to_string(), why };
            match classifier.classify(&object) {
                Classification::Copy => inventory.objects.push(object),
                Classification::Ignore => {}
                Classification::Skip(why) => inventory.skipped.push(omit(why)),
                Classification::Unsupported(why) => inventory.unsupported.push(omit(why)),
            }
        }
        inventory.objects.sort_by_cached_key(|object| (object.stage(), object.id.clone()));
        let works = works.into_iter().map(decode).collect::<Result<_>>()?;
        inventory.place(bindings, works);
        inventory.skipped.sort();
        inventory.unsupported.sort();
        inventory.unsupported.dedup();
        Ok(inventory)
    }

    fn place(&mut self, bindings: Vec<Binding>, works: Vec<Work>) {
        let uids = self.objects.iter().map(|object| (&object.id, object.metadata.uid()));
        let uids = BTreeMap::from_iter(uids);
        for binding in bindings {
            let id = binding.subject();
            if uids.get(&id).is_some_and(|uid| binding.spec.resource.uid.as_deref() == Some(uid)) {
                self.placements.entry(id).or_default().binding = Some(binding);
            }
        }
        for work in works {
            let (cluster, subjects) = (render::cluster_of(&work), work.subjects());
            let member = ObjectId::new("cluster.karmada.io/v1alpha1", "Cluster", None, cluster);
            if !uids.contains_key(&member) || is_of_karmadas_own_making(&work) {
                continue;
            }
            let mut owners = work.metadata.owner_references.iter().flatten();
            let is_made =
                render::is_from_binding(&work) || owners.any(|owner| owner.kind == "Namespace");
            let template = subjects.first().filter(|id| is_made && uids.contains_key(id));
            let lacks_quota = quota_of(&work).is_some_and(|quota| !uids.contains_key(&quota));
            if work.metadata.is_deleting() || (is_made && template.is_none()) || lacks_quota {
                let why = "its Work is being deleted or has no template here, so it stays there unmanaged";
                let omit = |id| Omission { what: format!("{id} in {cluster}"), why };
                self.unsupported.extend(subjects.iter().map(omit));
                continue;
            }
            match template {
                Some(id) => self.placements.entry(id.clone()).or_default().works.push(work),
                None => self.hand_written.push(work),
            }
        }
    }

    pub(crate) fn at(&self, stage: Stage) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.stage() == stage)
    }

    pub(crate) fn binding_of(&self, template: &ObjectId) -> Option<&Binding> {
        self.placements.get(template)?.binding.as_ref()
    }

    pub fn works(&self) -> impl Iterator<Item = &Work> {
        self.placements.values().flat_map(|placement| &placement.works).chain(&self.hand_written)
    }

    /// All that is copied but Works, each with the binding that places it.
    pub fn copies(&self) -> impl Iterator<Item = (&ObjectId, Option<&Binding>)> {
        self.objects.iter().map(|object| (&object.id, self.binding_of(&object.id)))
    }

    /// The clusters that need Flotilla's agent in place of Karmada's.
    pub fn pull_clusters(&self) -> Vec<&str> {
        let is_pull = |cluster: &&Object| cluster.original["spec"]["syncMode"] == "Pull";
        self.at(Stage::Cluster).filter(is_pull).map(|cluster| cluster.metadata.name()).collect()
    }
}

/// The FederatedResourceQuota whose static assignment a Work carries.
fn quota_of(Work { metadata, .. }: &Work) -> Option<ObjectId> {
    let (namespace, name) =
        (metadata.label(label::QUOTA_NAMESPACE), metadata.label(label::QUOTA_NAME)?);
    Some(ObjectId::new("policy.karmada.io/v1alpha1", "FederatedResourceQuota", namespace, name))
}

/// The hub makes its own Works for the impersonator and for endpoints.
fn is_of_karmadas_own_making(work: &Work) -> bool {
    let mut keys =
        [&work.metadata.labels, &work.metadata.annotations].into_iter().flatten().flatten();
    let features = ["multiclusterservice", "endpointslice"];
    let is_of_a_feature = keys.any(|(key, _)| {
        key.split_once(".karmada.io/").is_some_and(|parts| features.contains(&parts.0))
    });
    work.subjects().iter().any(|id| id.name == names::IMPERSONATOR)
        || (is_of_a_feature && !render::is_from_binding(work))
}
