//! Keeps add-ons' webhooks, APIServices, admission policies and flow control inert in the hub.

use std::{fmt, sync::Arc, time::Duration};

use flotilla_api::MetaExt;
use flotilla_control::{Query, Queue, Reconciler, Requeue, Result, Store};
use flotilla_interpreter::inert::{self, InertFacts, KINDS, Kind};
use flotilla_planner::{Binding, Template};
use flotilla_policy::{Policy, Specificity, claim};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Manager,
    addons::{AddonRewriter, api, is_reachable, param_kind},
    install::WEBHOOK_NAME,
    state::{Recorder, ScopedStores, TemplateCaches},
};

/// Editing a policy's selector, or adding a kind, causes no watch event on the affected object.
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

/// `None` unless the object is inert, or may have to be.
fn decode(object: Value) -> serde_json::Result<Option<Addon>> {
    let (metadata, mut restored) = (ObjectMeta::deserialize(&object["metadata"])?, object.clone());
    let is_concerned = Kind::of(&object).is_some_and(|kind| {
        inert::restore(kind, &mut restored);
        (kind != Kind::Crd && claim::is_claimed(&metadata))
            || restored != object
            || !inert::services(kind, &restored).is_empty()
    });
    let index = KINDS.iter().position(|(_, _, kind, _)| object["kind"] == *kind);
    Ok(index.zip(metadata.name).filter(|_| is_concerned).map(|(index, name)| Addon { index, name }))
}

struct AddonController {
    addons: AddonRewriter,
    /// One store for each of [`KINDS`]. An object that needs no reconcile is `None`.
    stores: Vec<Arc<Store<Option<Addon>>>>,
    policies: Arc<ScopedStores<Policy>>,
    bindings: Arc<ScopedStores<Binding>>,
    templates: Arc<TemplateCaches>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let client = manager.client.clone();
    let store = |index| Store::new(api(&client, index), Query::default(), decode);
    let stores =
        Vec::from_iter((0..KINDS.len()).map(|index| manager.watch_without_waiting(store(index))));
    let reachable = |service: Value| Ok(is_reachable(&service));
    let services = Store::new(client.of::<Service>(), Query::default(), reachable);
    let services = manager.watch_without_waiting(services);
    let controller = AddonController {
        addons: AddonRewriter::new(client),
        stores: stores.clone(),
        policies: manager.shared(),
        bindings: manager.shared(),
        templates: manager.shared(),
        events: manager.shared(),
    };
    let mut controller =
        manager.controller("addons", controller).watches(&services, |this, change, queue| {
            let was_reachable = change.old.as_deref() == Some(&true);
            if was_reachable != (change.new.as_deref() == Some(&true)) {
                this.enqueue_all(queue);
            }
        });
    for store in &stores {
        controller = controller.watches(store, |this, change, queue| match change.new.as_deref() {
            Some(Some(addon)) => queue.add(addon.clone()),
            // The hub's webhook configuration has the address of the conversion relay.
            _ if change.key.name == WEBHOOK_NAME => this.enqueue_all(queue),
            _ => {}
        });
    }
}

impl AddonController {
    fn enqueue_all(&self, queue: &Queue<Addon>) {
        let all = self.stores.iter().flat_map(|store| store.all());
        all.filter_map(Arc::unwrap_or_clone).for_each(|addon| queue.add(addon));
    }
}

impl Reconciler for AddonController {
    type Key = Addon;
    const CONCURRENCY: usize = 4;

    async fn reconcile(&self, Addon { index, name }: Addon) -> Result<Requeue> {
        let (kind, api) = (KINDS[index].0, self.stores[index].api());
        let Some(stored) = api.get::<Value>("", &name).await? else { return Ok(None) };
        let (template, mut wanted) = (Template::decode(stored.clone())?, stored.clone());
        inert::restore(kind, &mut wanted);
        let policies = self.policies.over("");
        let policy = policies.iter().find(|policy| claim::is_held_by(&template.metadata, policy));
        let catalog = self.templates.discovery.current();
        // The copies outlive their policy, and so does the inert form.
        let is_left = policy.is_none() && !self.bindings.about(&template.id()).is_empty();
        let facts = InertFacts {
            is_claimed: policy.is_some() || is_left,
            is_singled_out: (is_left && wanted != stored)
                || policy.and_then(|policy| policy.selects(template.candidate()))
                    > Some(Specificity::Kind),
            lacks_param_kind: param_kind(&wanted)
                .zip(catalog)
                .is_some_and(|((group, kind), catalog)| catalog.lacks(group, kind)),
            ..self.addons.facts(kind, &wanted).await?
        };
        let original = wanted.clone();
        inert::make_inert(kind, &mut wanted, &facts);
        if let Some(patch) = flotilla_interpreter::merge_patch(&stored, &wanted) {
            api.patch(&template.metadata, patch).await?;
            // Restore `managedFields`, or the author's next server-side apply would conflict with us.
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
        let is_claimed = claim::is_claimed(&template.metadata) && !template.metadata.is_deleting();
        Ok((is_claimed && kind != Kind::Crd).then_some(RESYNC_PERIOD))
    }
}
