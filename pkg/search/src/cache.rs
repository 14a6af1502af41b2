//! Watches on the members, each started by the first request that needs it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_control::{Error, Resource, Store, Watch};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    Clients, MEMBER_TIMEOUT, PARALLEL_MEMBERS, Search, User, entry::Entry, members::Target,
    omissions::Omissions,
};

const IDLE_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// For each member and resource. A caller can name any namespace, even one that does not exist.
const MAX_NAMESPACES: usize = 32;

struct Cache {
    watch: Watch<Entry>,
    used: Instant,
}

#[derive(Default)]
pub struct Caches {
    /// By a Cluster's UID and a resource, and then by a namespace or the empty string.
    all: Mutex<HashMap<(String, Resource), HashMap<String, Cache>>>,
}

pub fn store(
    clients: &Clients,
    cluster: &str,
    resource: &Resource,
    namespace: &str,
) -> Result<Store<Entry>, Error> {
    let api = clients.member(cluster, &User::administrator())?.api(resource.clone());
    Ok(Store::new(api, Entry::query(resource, namespace), Entry::decode))
}

impl Caches {
    pub fn stop_unused(&self) {
        self.all.lock().retain(|_, caches| {
            caches.retain(|_, cache| cache.used.elapsed() < IDLE_LIFETIME);
            !caches.is_empty()
        });
    }

    /// A store that has at least the target's objects.
    fn get(&self, clients: &Clients, target: &Target) -> Result<Arc<Store<Entry>>, Error> {
        let Target { member, resource, namespace, .. } = target;
        let mut all = self.all.lock();
        let caches = all.entry((member.uid().to_owned(), resource.clone())).or_default();
        let has_all = caches.get("").is_some_and(|cache| cache.watch.store.is_synced());
        if let Some(cache) = caches.get_mut(if has_all { "" } else { namespace }) {
            cache.used = Instant::now();
            return Ok(cache.watch.store.clone());
        }
        if caches.len() == MAX_NAMESPACES {
            let oldest = caches.values().map(|cache| cache.used).min();
            caches.retain(|_, cache| Some(cache.used) != oldest);
        }
        let watch = Watch::start(store(clients, member.name(), resource, namespace)?);
        let started = watch.store.clone();
        caches.insert(namespace.clone(), Cache { watch, used: Instant::now() });
        Ok(started)
    }
}

impl Search {
    /// The stores of those targets that the user may list.
    pub(crate) async fn stores(
        &self,
        user: &User,
        targets: Vec<Target>,
        omissions: &mut Omissions,
    ) -> Vec<(Target, Arc<Store<Entry>>)> {
        let deadline = tokio::time::Instant::now() + MEMBER_TIMEOUT;
        let open = |target: Target| async move {
            let filled = async {
                self.reviews.check(&self.clients, user, &target).await?;
                let store = self.caches.get(&self.clients, &target)?;
                let late =
                    || Error::Unreachable("the hub is still reading its objects; try again".into());
                let listed = tokio::time::timeout_at(deadline, store.first_list()).await;
                listed.unwrap_or_else(|_| Err(late()))?;
                store.check_watch().map(|()| store)
            };
            (filled.await, target)
        };
        let opened: Vec<_> =
            stream::iter(targets).map(open).buffered(PARALLEL_MEMBERS).collect().await;
        let usable = |(store, target): (_, Target)| {
            omissions.take(target.cluster(), store).map(|store| (target, store))
        };
        opened.into_iter().filter_map(usable).collect()
    }
}
