//! Writing the copies, and releasing them once the hub has all that it needs to change nothing.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use flotilla_api::{
    Cluster, ClusterResourceBinding, MetaExt, ObjectId, ResourceBinding, Work, keys::annotation,
};
use flotilla_control::{Api, Client, Query};
use flotilla_planner::{Template, handover, render};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Error, Inventory, PARALLEL_REQUESTS, Preflight, Result, completion,
    error::{failed, undecodable},
    object::{Object, Stage, is_held, is_hubs_default},
};

const POLL: Duration = Duration::from_millis(250);

pub struct Transfer<'a> {
    pub hub: &'a Client,
    pub inventory: &'a Inventory,
    pub source_id: &'a str,
    /// How long each wait for the hub may last.
    pub timeout: Duration,
    /// Go on if some clusters are still not Ready after that.
    pub allows_unready: bool,
    /// Receives a line for each step that the user should hear of.
    pub progress: &'a (dyn Fn(&str) + Sync),
}

/// The hub's version of each object.
type Copies = BTreeMap<ObjectId, Template>;

impl Transfer<'_> {
    pub async fn run(&self, preflight: &Preflight) -> Result<()> {
        let mut copies = Copies::new();
        // Hold the hub's existing objects first, since a newly copied policy would reschedule them.
        let is_stored = |object: &&Object| preflight.stored.contains_key(&object.id);
        let (old, new): (Vec<_>, Vec<_>) = self.inventory.objects.iter().partition(is_stored);
        copies.extend(all(old, |object| self.hold(object, preflight)).await?);
        let (last, first): (Vec<_>, Vec<_>) =
            new.into_iter().partition(|object| object.stage() == Stage::TaintPolicy);
        for stage in first.chunk_by(|a, b| a.stage() == b.stage()) {
            copies.extend(all(stage, |object| self.create(object)).await?);
        }
        (self.progress)("copied the objects; waiting for the clusters to be Ready");
        let unready = self.await_clusters().await?;
        if unready.is_empty() {
            copies.extend(all(last, |object| self.create(object)).await?);
        } else if let Some(own) = preflight.taint_policies.first() {
            return Err(Error::CouldEvict(own.metadata.name().into()));
        } else {
            let advice =
                "it could empty a cluster that is not Ready; apply it yourself once all are";
            last.iter()
                .for_each(|object| (self.progress)(&format!("left out {}: {advice}", object.id)));
        }

        self.copy_placements(&copies).await?;
        (self.progress)("copied the placements; waiting for the members' objects to be taken over");
        let pending = self.await_works(&unready).await?;
        self.await_rules().await?;
        self.release(&copies).await?;
        completion::record(self.hub, self.source_id).await?;
        pending.is_empty().then_some(()).ok_or(Error::NotTakenOver(pending))
    }

    fn api(&self, object: &Object) -> Api {
        self.hub.api(object.resource.clone())
    }

    /// Holds a template that the hub had on its own, if Karmada's placement is yet to be copied.
    async fn hold(&self, object: &Object, preflight: &Preflight) -> Result<(ObjectId, Template)> {
        let id = &object.id;
        let mut own = decode(id, preflight.stored[id].clone())?;
        let is_bound = self.inventory.binding_of(id).is_some();
        let is_default = is_hubs_default(&preflight.stored[id]);
        if is_default || (is_bound && !preflight.bound.contains(id) && !is_held(&own.1.metadata)) {
            // It gets Karmada's claim too.
            let mut patch = json!({"metadata": object.held_copy()["metadata"]});
            if is_default {
                patch["spec"] = object.held_copy()["spec"].take();
                patch["metadata"]["annotations"][annotation::DEFAULT] = Value::Null;
            }
            let held = self.api(object).patch(&own.1.metadata, patch).await;
            own = decode(id, held.map_err(failed(format!("hold {id} in the hub")))?)?;
        }
        Ok(own)
    }

    async fn create(&self, object: &Object) -> Result<(ObjectId, Template)> {
        let created = self.post(&self.api(object), &object.held_copy()).await;
        decode(&object.id, created.map_err(failed(format!("copy {}", object.id)))?)
    }

    /// A kind or an execution namespace may be a moment away.
    async fn post(&self, api: &Api, object: &Value) -> flotilla_control::Result<Value> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let created = api.create(object).await;
            let code = created.as_ref().err().and_then(|error| error.code());
            if !matches!(code, Some(404 | 405 | 429)) || Instant::now() >= deadline {
                return created;
            }
            sleep(POLL).await;
        }
    }

    async fn copy_placements(&self, copies: &Copies) -> Result<()> {
        // If the hub has changed a released template's placement since then, keep that change.
        let held = self.inventory.placements.iter().filter(|(id, _)| is_held(&copies[id].metadata));
        all(held, |(id, placement)| async move {
            let template = &copies[id];
            if let Some(binding) = &placement.binding {
                let api = match binding.is_namespaced() {
                    true => self.hub.of::<ResourceBinding>(),
                    false => self.hub.of::<ClusterResourceBinding>(),
                };
                let copy = json!(handover::binding(binding, template));
                self.create_if_absent(&api, binding.metadata.name(), &copy).await?;
            }
            for work in &placement.works {
                self.copy_work(work, Some(template)).await?;
            }
            Ok(())
        })
        .await?;
        all(&self.inventory.hand_written, |work| self.copy_work(work, None)).await.map(drop)
    }

    async fn copy_work(&self, work: &Work, template: Option<&Template>) -> Result<()> {
        let copy = json!(handover::work(work, template));
        self.create_if_absent(&self.hub.of::<Work>(), work.metadata.name(), &copy).await
    }

    async fn create_if_absent(&self, api: &Api, name: &str, object: &Value) -> Result<()> {
        match self.post(api, object).await {
            Err(error) if !error.is_conflict() => {
                Err(failed(format!("copy the {} {name}", api.resource().kind))(error))
            }
            _ => Ok(()),
        }
    }

    /// Returns the clusters that the migration goes on without.
    async fn await_clusters(&self) -> Result<Vec<String>> {
        let unready = self.until_none(|| async {
            let listed = self.hub.of::<Cluster>().list::<Cluster>(&Query::default()).await;
            let mut ready = listed.map_err(failed("list the hub's Clusters"))?;
            ready.retain(Cluster::is_ready);
            let is_ready = |name: &str| ready.iter().any(|cluster| cluster.metadata.name() == name);
            let names = self.inventory.at(Stage::Cluster).map(|cluster| cluster.id.name.clone());
            Ok(names.filter(|name| !is_ready(name)).collect())
        });
        match unready.await? {
            unready if unready.is_empty() || self.allows_unready => Ok(unready),
            unready => Err(Error::Unready(unready)),
        }
    }

    /// Returns what Karmada had applied, and the hub has not.
    async fn await_works(&self, unready: &[String]) -> Result<Vec<String>> {
        let key = |work: &Work| (work.metadata.namespace.clone(), work.metadata.name.clone());
        let is_ready = |work: &&Work| !unready.iter().any(|name| name == render::cluster_of(work));
        let applied = self.inventory.works().filter(|work| handover::is_applied(work));
        let due = BTreeSet::from_iter(applied.filter(is_ready).map(key));
        self.until_none(|| completion::unapplied(self.hub, |work| due.contains(&key(work)))).await
    }

    /// A policy has a status once the hub has seen it. Without an override, a template would go out unchanged.
    async fn await_rules(&self) -> Result<()> {
        let policies =
            self.inventory.at(Stage::Rule).filter(|rule| rule.id.group == "policy.karmada.io");
        let kinds = HashSet::<_>::from_iter(policies.map(|policy| &policy.resource));
        let unseen = self.until_none(|| async {
            let mut unseen = Vec::new();
            for resource in &kinds {
                let listed = self.hub.api((*resource).clone()).list_whole(&Query::default()).await;
                let listed = listed.map_err(failed("list the hub's policies"))?;
                let new = listed.iter().filter(|policy| policy["status"].is_null());
                unseen.extend(new.filter_map(ObjectId::of).map(|id| id.to_string()));
            }
            Ok(unseen)
        });
        unseen.await?.pop().map_or(Ok(()), |policy| Err(Error::Slow(policy)))
    }

    async fn release(&self, copies: &Copies) -> Result<()> {
        let objects =
            self.inventory.objects.iter().filter(|object| copies.contains_key(&object.id));
        let uids = objects
            .clone()
            .map(|object| (object.metadata.uid(), copies[&object.id].metadata.uid()));
        let uids = &BTreeMap::from_iter(uids);
        let held = objects.filter(|object| is_held(&copies[&object.id].metadata));
        let release = async |object: &Object| {
            let (id, own) = (&object.id, &copies[&object.id]);
            let mut patch = object.release(|old| uids.get(old).map(ToString::to_string));
            patch["metadata"]["uid"] = own.metadata.uid().into();
            if object.stage() != Stage::Rule {
                patch["metadata"]["annotations"][annotation::DORMANT] =
                    json!(handover::dormancy(own, self.inventory.binding_of(id)));
            }
            // The hub has written its status since.
            let any_version = ObjectMeta { resource_version: None, ..own.metadata.clone() };
            let patched = self.api(object).patch(&any_version, patch).await;
            patched.map(drop).map_err(failed(format!("release {id}")))
        };
        all(held, release).await.map(drop)
    }

    /// Returns what is still left at the timeout. A slow list is repeated less often.
    async fn until_none<F: Future<Output = Result<Vec<String>>>>(
        &self,
        left: impl Fn() -> F,
    ) -> Result<Vec<String>> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let (asked, left) = (Instant::now(), left().await?);
            if left.is_empty() || Instant::now() >= deadline {
                return Ok(left);
            }
            sleep(POLL.max(asked.elapsed() * 2)).await;
        }
    }
}

fn decode(id: &ObjectId, stored: Value) -> Result<(ObjectId, Template)> {
    Ok((id.clone(), Template::decode(stored).map_err(undecodable(id))?))
}

async fn all<I, T, F: Future<Output = Result<T>>>(
    items: impl IntoIterator<Item = I>,
    write: impl FnMut(I) -> F,
) -> Result<Vec<T>> {
    stream::iter(items).map(write).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
}
