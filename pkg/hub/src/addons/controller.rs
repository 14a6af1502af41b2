//! Giving each stored object the form that it should have now.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use flotilla_api::MetaExt;
use flotilla_control::{Query, Queue, Requeue, Result, Store};
use flotilla_interpreter::inert::{self, Facts, KINDS, Kind};
use flotilla_planner::Template;
use flotilla_policy::{Specificity, claim};
use futures::future::join_all;
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Addons, api, is_reachable, param_kind};
use crate::{Hub, install::WEBHOOK_NAME};

const CONCURRENT_OBJECTS: usize = 4;
/// An edit of a policy's selector, or a new kind, changes nothing in the object that it bears on.
const RESYNC_PERIOD: Duration = Duration::from_secs(60);

/// An object of the kind that has this index in [`KINDS`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Addon {
    index: usize,
    name: String,
}

impl fmt::Display for Addon {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} {}", KINDS[self.index].0, self.name)
    }
}

/// An object's name, if it is inert or may have to be.
fn name_if_concerned(object: Value) -> serde_json::Result<Option<String>> {
    let (metadata, mut restored) = (ObjectMeta::deserialize(&object["metadata"])?, object.clone());
    let is_concerned = Kind::of(&object).is_some_and(|kind| {
        inert::restore(kind, &mut restored);
        (kind != Kind::Crd && claim::is_claimed(&metadata))
            || restored != object
            || !inert::services(kind, &restored).is_empty()
    });
    Ok(metadata.name.filter(|_| is_concerned))
}

impl Hub {
    pub(crate) async fn keep_addons_inert(self: &Arc<Self>) -> Infallible {
        let store =
            |index| Store::new(api(&self.client, index), Query::default(), name_if_concerned);
        let stores = Arc::new(Vec::from_iter((0..KINDS.len()).map(store)));
        let queue = Queue::<Addon>::default();
        let (all, waiting) = (Arc::downgrade(&stores), queue.clone());
        let revisit = move || {
            for (index, store) in all.upgrade().iter().flat_map(|stores| stores.iter().enumerate())
            {
                let names = store.all().into_iter().filter_map(|name| (*name).clone());
                names.for_each(|name| waiting.add(Addon { index, name }));
            }
        };
        for (index, store) in stores.iter().enumerate() {
            let (queue, revisit) = (queue.clone(), revisit.clone());
            store.on_change(move |change| match change.new.as_deref() {
                Some(Some(name)) => queue.add(Addon { index, name: name.clone() }),
                // It has the address of the relay for conversions.
                _ if change.key.name == WEBHOOK_NAME => revisit(),
                _ => {}
            });
        }
        let services = Store::new(self.client.of::<Service>(), Query::default(), |service| {
            Ok(is_reachable(&service))
        });
        services.on_change(move |change| {
            let [old, new] =
                [&change.old, &change.new].map(|version| version.as_deref() == Some(&true));
            if old != new {
                revisit();
            }
        });
        let addons = Arc::new(Addons::new(self.client.clone()));
        let reconcile = |addon| self.clone().reconcile_addon(addons.clone(), addon);
        let watches = join_all(stores.iter().map(Store::run));
        tokio::join!(queue.run(CONCURRENT_OBJECTS, reconcile), services.run(), watches).0
    }

    async fn reconcile_addon(
        self: Arc<Self>,
        addons: Arc<Addons>,
        Addon { index, name }: Addon,
    ) -> Result<Requeue> {
        let (kind, api) = (KINDS[index].0, api(&self.client, index));
        let Some(stored) = api.get::<Value>("", &name).await? else { return Ok(None) };
        let (template, mut wanted) = (Template::decode(stored.clone())?, stored.clone());
        inert::restore(kind, &mut wanted);
        let policies = self.policies.over("");
        let policy = policies.iter().find(|policy| claim::is_held_by(&template.metadata, policy));
        let catalog = self.discovery.current();
        // The copies outlive their policy, and so does the inert form.
        let is_left = policy.is_none() && !self.bindings_about(&template.id()).is_empty();
        let facts = Facts {
            is_claimed: policy.is_some() || is_left,
            is_singled_out: (is_left && wanted != stored)
                || policy.and_then(|policy| policy.selects(template.candidate()))
                    > Some(Specificity::Kind),
            lacks_param_kind: param_kind(&wanted)
                .zip(catalog)
                .is_some_and(|((group, kind), catalog)| catalog.lacks(group, kind)),
            ..addons.facts(kind, &wanted).await?
        };
        let original = wanted.clone();
        inert::make_inert(kind, &mut wanted, &facts);
        if let Some(patch) = flotilla_interpreter::merge_patch(&stored, &wanted) {
            api.patch(&template.metadata, patch).await?;
            // The fields stay their author's, or the next server-side apply would conflict with us.
            if let Some(owners) = stored["metadata"].get("managedFields") {
                let any_version =
                    ObjectMeta { resource_version: None, ..template.metadata.clone() };
                let patch = json!({"metadata": {"uid": any_version.uid, "managedFields": owners}});
                api.patch(&any_version, patch).await?;
            }
            if wanted != original && kind != Kind::Crd {
                let message = || "it is meant for the members, and has no effect on the hub".into();
                self.events.note(&template, "MembersOnly", message);
            }
        }
        let may_change = claim::is_claimed(&template.metadata)
            && kind != Kind::Crd
            && !template.metadata.is_deleting();
        Ok(may_change.then_some(RESYNC_PERIOD))
    }
}
