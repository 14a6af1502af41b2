//! The search API: what the registries select, from the cache.

use std::sync::Arc;

use flotilla_control::{Key, Store};
use http::StatusCode;
use serde_json::json;

use crate::{
    Refusal, Reply, ResourceRequest, Result, Scope, Search, User, bad_request,
    entry::Entry,
    live::{streamed_list, token},
    members::Target,
    omissions::Omissions,
    selectors::Selector,
};

/// An object's cluster, namespace and name, which give the order of a list.
type Position = (String, String, String);
const ITEMS_PER_CHUNK: usize = 100;

impl Search {
    pub async fn cached(&self, user: &User, request: ResourceRequest) -> Result<Reply> {
        if !request.path.subresource.is_empty() {
            return Err(bad_request("the search API has no subresources; use the global proxy"));
        }
        let (fleet, mut omissions) = (self.fleet().await?, Omissions::default());
        let kind = fleet.registered_kind(&request.path);
        // Only a member knows a kind's columns, and its history.
        if request.is_watch()
            || (request.wants_table() && kind.is_some() && request.path.name.is_empty())
        {
            return self.read(Scope::Registries, user, request).await;
        }
        let filter = Filter::of(&request)?;
        let targets = fleet.targets(Scope::Registries, &request.path, &mut omissions);
        let stores = self.stores(user, targets, &mut omissions).await;
        let (found, next) = off_thread(move || filter.page(&stores)).await?;
        let kind = format!("{}List", kind.unwrap_or_default());
        let head = json!({"apiVersion": request.path.api_version, "kind": kind, "metadata": {"continue": next.map(|own| token::encode(&own)).unwrap_or_default()}});
        // Each object is unpacked only when the client is ready for it.
        let chunks = (0..found.len()).step_by(ITEMS_PER_CHUNK).map(move |start| {
            let items = found.iter().enumerate().skip(start).take(ITEMS_PER_CHUNK);
            let item = |(index, (cluster, entry)): (_, &(Arc<str>, Arc<Entry>))| {
                format!("{}{}", if index == 0 { "" } else { "," }, entry.object(cluster))
            };
            items.map(item).collect()
        });
        omissions.reply(streamed_list(&head, "items", futures::stream::iter(chunks)))
    }
}

pub async fn off_thread<T: Send + 'static>(scan: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let failed = |_| Refusal(StatusCode::INTERNAL_SERVER_ERROR, "the search failed".into());
    tokio::task::spawn_blocking(scan).await.map_err(failed)
}

struct Filter {
    name: String,
    labels: Selector,
    fields: Selector,
    limit: usize,
    /// The first object of this page.
    from: Position,
}

type Found = Vec<(Arc<str>, Arc<Entry>)>;

impl Filter {
    fn of(ResourceRequest { path, options, .. }: &ResourceRequest) -> Result<Self> {
        Ok(Self {
            name: path.name.clone(),
            labels: Selector::parse(&options.label_selector)?,
            fields: Selector::parse(&options.field_selector)?,
            limit: usize::try_from(options.limit)
                .ok()
                .filter(|limit| *limit > 0)
                .unwrap_or(usize::MAX),
            from: token::decode_continue(&options.next)?.unwrap_or_default(),
        })
    }

    /// With the first object of the next page, if there is one.
    fn page(&self, stores: &[(Target, Arc<Store<Entry>>)]) -> (Found, Option<Position>) {
        let (from, mut found) = ((&*self.from.0, &*self.from.1, &*self.from.2), Vec::new());
        for (target, store) in stores.iter().filter(|(target, _)| target.cluster() >= from.0) {
            let (cluster, mut candidates) = (Arc::<str>::from(target.cluster()), Vec::new());
            store.for_each(&target.namespace, |key, entry| {
                if (&*cluster, &*key.namespace, &*key.name) >= from
                    && (self.name.is_empty() || self.name == key.name)
                    && self.labels.matches(|label| entry.label(label))
                {
                    candidates.push((key.clone(), entry.clone()));
                }
            });
            for (key, entry) in candidates {
                if !self.fields.is_empty() && !self.fields.matches_fields(&entry.object(&cluster)) {
                    continue;
                }
                if found.len() == self.limit {
                    let Key { namespace, name } = Key::clone(&key);
                    return (found, Some((cluster.to_string(), namespace, name)));
                }
                found.push((cluster.clone(), entry));
            }
        }
        (found, None)
    }
}
