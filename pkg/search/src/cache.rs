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

/// A Cluster's UID, a resource, and a namespace or the empty string.
type Subject = (String, Resource, String);

#[derive(Default)]
pub struct Caches {
    /// Each with the time of its last use.
    watches: Mutex<HashMap<Subject, (Watch<Entry>, Instant)>>,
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
        self.watches.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIFETIME);
    }

    /// A store that has at least the target's objects.
    fn get(&self, clients: &Clients, target: &Target) -> Result<Arc<Store<Entry>>, Error> {
        let Target { member, resource, namespace, .. } = target;
        let subject =
            |namespace: &str| (member.uid().to_owned(), resource.clone(), namespace.to_owned());
        let mut watches = self.watches.lock();
        let has_all = watches.get(&subject("")).is_some_and(|(watch, _)| watch.store.is_synced());
        let subject = subject(if has_all { "" } else { namespace });
        if let Some((watch, used)) = watches.get_mut(&subject) {
            *used = Instant::now();
            return Ok(watch.store.clone());
        }
        let watch = Watch::start(store(clients, member.name(), resource, namespace)?);
        let started = watch.store.clone();
        watches.insert(subject, (watch, Instant::now()));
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
                listed.unwrap_or_else(|_| Err(late())).map(|()| store)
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
