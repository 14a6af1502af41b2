//! What the hub already holds, and what it would refuse. Every write here is a dry run.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use flotilla_api::{
    ClusterResourceBinding, ClusterTaintPolicy, MetaExt, ObjectId, ResourceBinding, Work,
    keys::{annotation, label},
};
use flotilla_control::{Client, Query, Resource, discovery::Catalog};
use flotilla_planner::Binding;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{
    Error, Inventory, PARALLEL_REQUESTS, Result,
    error::failed,
    object::{Object, Stage, comparable, first_lost, is_hubs_default},
};

/// The namespace for the dry run of an object whose own namespace is not copied yet.
const STAND_IN: &str = "default";
/// The object's name in that namespace, if its own name is taken.
const STAND_IN_NAME: &str = "flotilla-trial";

/// The hub's existing objects, and the conflicts that a migration would meet.
#[derive(Default)]
pub struct Preflight {
    /// The hub's objects of the kinds that are copied.
    pub(crate) stored: BTreeMap<ObjectId, Value>,
    /// The templates that have a binding in the hub.
    pub(crate) bound: BTreeSet<ObjectId>,
    pub(crate) taint_policies: Vec<ClusterTaintPolicy>,
    /// The objects that the hub holds under the same name with other content.
    pub clashes: Vec<String>,
    /// The objects that the hub would not accept, each with its reason.
    pub refusals: Vec<String>,
    /// The templates that the hub would store without some field, each with the first.
    pub losses: Vec<String>,
}

impl Preflight {
    pub async fn run(hub: &Client, catalog: &Catalog, inventory: &Inventory) -> Result<Self> {
        if !hub.is_administrator().await.map_err(failed("use the hub"))? {
            return Err(Error::NotAdministrator);
        }
        let is_served =
            |resource: &Resource| catalog.exact(&resource.api_version, &resource.kind).is_some();
        let objects = inventory.objects.iter().filter(|object| is_served(&object.resource));
        let mut preflight = Self::default();
        for resource in HashSet::<_>::from_iter(objects.clone().map(|object| &object.resource)) {
            let listed = hub.api(resource.clone()).list_whole(&Query::default()).await;
            for object in listed.map_err(failed(format!("list the hub's {}", resource.label())))? {
                preflight.stored.extend(ObjectId::of(&object).map(|id| (id, object)));
            }
        }
        let listed = hub.of::<ClusterTaintPolicy>().list(&Query::default()).await;
        preflight.taint_policies = listed.map_err(failed("list the hub's ClusterTaintPolicies"))?;

        let findings = stream::iter(objects).map(|object| preflight.examine(hub, object));
        let findings: Vec<_> = findings.buffered(PARALLEL_REQUESTS).try_collect().await?;
        for finding in findings {
            match finding {
                Finding::Fits => {}
                Finding::Clash(what) => preflight.clashes.push(what),
                Finding::Refusal(why) => preflight.refusals.push(why),
                Finding::Loss(what) => preflight.losses.push(what),
            }
        }
        preflight.compare_placements(hub, inventory).await?;
        Ok(preflight)
    }

    async fn examine(&self, hub: &Client, object: &Object) -> Result<Finding> {
        let (api, id) = (hub.api(object.resource.clone()), &object.id);
        let mut copy = object.held_copy();
        let is_invalid = |error: &flotilla_control::Error| matches!(error.code(), Some(400 | 422));
        let unknown = failed(format!("try {id} in the hub"));
        if let Some(stored) = self.stored.get(id) {
            let is_leaving = !stored["metadata"]["deletionTimestamp"].is_null();
            // The hub may have tainted a Cluster since an earlier run copied it.
            let is_held = !stored["metadata"]["annotations"][annotation::MIGRATING].is_null();
            if is_held && object.stage() == Stage::Cluster {
                copy["spec"]["taints"] = stored["spec"]["taints"].clone();
            }
            if (is_hubs_default(stored) || comparable(stored) == comparable(&copy)) && !is_leaving {
                return Ok(Finding::Fits);
            }
            // The difference may be only in defaults, which the hub has to fill in.
            copy["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
            return match api.try_update(&copy).await {
                Ok(filled) if comparable(&filled) == comparable(stored) && !is_leaving => {
                    Ok(compare(object, &copy, &filled))
                }
                Err(error) if !is_invalid(&error) => Err(unknown(error)),
                _ => Ok(Finding::Clash(id.to_string())),
            };
        }
        if let Some(ObjectId { name, .. }) = self.same_member_as(object) {
            return Ok(Finding::Clash(format!("{id}, which has joined the hub as {name}")));
        }
        if let Some(namespace) = &id.namespace
            && !self.stored.contains_key(&ObjectId::of_namespace(namespace))
        {
            copy = flotilla_policy::moved(copy, namespace, STAND_IN);
            let stand_in = ObjectId { namespace: Some(STAND_IN.into()), ..id.clone() };
            if self.stored.contains_key(&stand_in) {
                copy["metadata"]["name"] = STAND_IN_NAME.into();
            }
        }
        match api.try_create_strictly(&copy).await {
            Err(error) if is_invalid(&error) => Ok(Finding::Refusal(format!("{id}: {error}"))),
            // Any other refusal may be for the lack of something that is copied first.
            Err(error) if error.code().is_none() => Err(unknown(error)),
            Err(_) => Ok(Finding::Fits),
            Ok(filled) => Ok(compare(object, &copy, &filled)),
        }
    }

    /// The same member, under another name.
    fn same_member_as(&self, object: &Object) -> Option<&ObjectId> {
        let own = object.original["spec"].get("id").filter(|_| object.stage() == Stage::Cluster)?;
        let mut clusters =
            self.stored.iter().filter(|(id, _)| id.group_kind() == object.id.group_kind());
        clusters.find(|(_, cluster)| cluster["spec"]["id"] == *own).map(|(id, _)| id)
    }

    /// A binding or Work that an earlier run copied has its original's permanent ID.
    async fn compare_placements(&mut self, hub: &Client, inventory: &Inventory) -> Result<()> {
        let all = Query::default();
        for api in [hub.of::<ResourceBinding>(), hub.of::<ClusterResourceBinding>()] {
            for own in api.list::<Binding>(&all).await.map_err(failed("list the hub's bindings"))? {
                let (id, key) = (own.subject(), own.id_label());
                let original = inventory.binding_of(&id).map(|binding| &binding.metadata);
                if original.is_some_and(|original| original.label(key) != own.metadata.label(key)) {
                    self.clashes.push(format!("the placement of {id}"));
                }
                self.bound.insert(id);
            }
        }
        for Work { metadata, .. } in &inventory.hand_written {
            let (namespace, name) = (metadata.namespace(), metadata.name());
            let own = hub.of::<Work>().get::<Work>(namespace, name).await;
            let own = own.map_err(failed("read the hub's Works"))?;
            let original_id = metadata.label(label::WORK_ID);
            if own.is_some_and(|own| own.metadata.label(label::WORK_ID) != original_id) {
                self.clashes.push(format!("Work {namespace}/{name}"));
            }
        }
        Ok(())
    }
}

enum Finding {
    Fits,
    Clash(String),
    Refusal(String),
    Loss(String),
}

/// A field of the federation's own kinds is refused rather than dropped.
fn compare(object: &Object, sent: &Value, kept: &Value) -> Finding {
    let is_template = flotilla_policy::is_template_kind(&object.id.group, &object.id.kind);
    let lost = first_lost(&comparable(sent), &comparable(kept)).filter(|_| is_template);
    lost.map_or(Finding::Fits, |path| Finding::Loss(format!("{}: {path}", object.id)))
}
