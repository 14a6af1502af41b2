//! Which resources an apiserver serves, kept current as CRDs come and go.

mod fetch;

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use flotilla_api::group_of;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::debug;

pub use self::fetch::AGGREGATED;
use crate::{Backoff, Client, Interner, Query, Resource, Store};

/// Discovery lags a CRD change, so each change starts a series of reads at growing intervals. The
/// longest interval catches changes with no CRD event: aggregated APIs and upgrades.
const REREAD: Backoff =
    Backoff { first: Duration::from_millis(500), limit: Duration::from_secs(30) };
/// Every nth read also checks the core group.
const CORE_EVERY: u32 = 10;
/// Lets a batch of CRDs arrive before the first read.
const SETTLE: Duration = Duration::from_millis(100);

/// The members of a large fleet mostly serve the same kinds.
static CATALOGS: LazyLock<Interner<Catalog>> = LazyLock::new(Interner::default);

/// A resource as discovery lists it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Served {
    pub resource: Resource,
    verbs: Vec<String>,
    short_names: Vec<String>,
    categories: Vec<String>,
}

impl Served {
    pub fn supports(&self, verbs: &[&str]) -> bool {
        verbs.iter().all(|verb| self.verbs.iter().any(|supported| supported == verb))
    }
}

/// The served resources, without subresources.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Catalog {
    /// Within a group, preferred versions come first.
    pub served: Vec<Served>,
    /// The API versions that could not be read. What they hold is unknown, not absent.
    pub unreadable: BTreeSet<String>,
}

/// A catalog of resources that support no verb.
impl FromIterator<Resource> for Catalog {
    fn from_iter<I: IntoIterator<Item = Resource>>(resources: I) -> Self {
        let served =
            |resource| Served { resource, verbs: vec![], short_names: vec![], categories: vec![] };
        Self { served: resources.into_iter().map(served).collect(), ..Self::default() }
    }
}

impl Catalog {
    pub async fn fetch(client: &Client) -> crate::Result<Self> {
        Ok(fetch::catalog(client).await?.0)
    }

    pub fn exact(&self, api_version: &str, kind: &str) -> Option<&Served> {
        self.served
            .iter()
            .find(|s| s.resource.api_version == api_version && s.resource.kind == kind)
    }

    /// A kind in the most preferred version that has it.
    pub fn preferred(&self, group: &str, kind: &str) -> Option<&Served> {
        self.served.iter().find(|s| s.resource.kind == kind && s.resource.group() == group)
    }

    /// What a user means by a word such as `deploy`, `Pod`, `jobs.v1.batch` or the category `all`.
    pub fn resolve(&self, word: &str) -> Vec<&Resource> {
        let word = word.to_lowercase();
        let (name, qualifier) = word.split_once('.').unwrap_or((&word, ""));
        let mut candidates = self.served.iter().filter(|Served { resource, .. }| {
            let with_version = format!("{}.{}", resource.version(), resource.group());
            ["", resource.group(), with_version.trim_end_matches('.')].contains(&qualifier)
        });
        let is_named = |served: &&Served| {
            served.resource.plural == name || served.resource.kind.eq_ignore_ascii_case(name)
        };
        let is_short = |served: &&Served| served.short_names.iter().any(|short| short == name);
        if let Some(found) = candidates.clone().find(is_named).or_else(|| candidates.find(is_short))
        {
            return vec![&found.resource];
        }
        let is_preferred = |served: &&Served| {
            self.preferred(served.resource.group(), &served.resource.kind) == Some(served)
        };
        let in_category = self.served.iter().filter(|served| served.categories.contains(&word));
        in_category.filter(is_preferred).map(|served| &served.resource).collect()
    }

    /// Whether a kind is known not to be served in any version.
    pub fn lacks(&self, group: &str, kind: &str) -> bool {
        self.preferred(group, kind).is_none() && self.is_complete_for(group)
    }

    fn is_complete_for(&self, group: &str) -> bool {
        !self.unreadable.iter().any(|version| group_of(version) == group)
    }

    /// Carries over what an earlier catalog knew of the groups that are now partly unreadable,
    /// with its order of preference.
    fn remember(&mut self, earlier: &Self) {
        let mut known = earlier.served.clone();
        known.retain(|served| !self.is_complete_for(served.resource.group()));
        self.served.retain(|served| !known.contains(served));
        self.served.splice(..0, known);
    }
}

/// Keeps a [`Catalog`] current.
pub struct Discovery {
    client: Client,
    catalog: watch::Sender<Option<Arc<Catalog>>>,
    stale: Arc<Notify>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, catalog: watch::Sender::new(None), stale: Arc::default() }
    }

    /// `None` until discovery has first succeeded.
    pub fn current(&self) -> Option<Arc<Catalog>> {
        self.catalog.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<Catalog>>> {
        self.catalog.subscribe()
    }

    /// Runs until dropped.
    pub async fn run(&self) -> Infallible {
        let query = Query { metadata_only: true, ..Query::default() };
        let crds = Store::new(self.client.of::<CustomResourceDefinition>(), query, |_| Ok(()));
        let stale = self.stale.clone();
        crds.on_change(move |_| stale.notify_one());
        tokio::select! {
            never = crds.run() => never,
            never = self.reread() => never,
        }
    }

    async fn reread(&self) -> Infallible {
        let (mut reads, mut tags) = (0, fetch::Tags::default());
        loop {
            // Boxed, or every member's idle loop would be as large as these futures.
            let with_core = reads % CORE_EVERY == 0;
            if !Box::pin(fetch::is_unchanged(&self.client, &tags, with_core)).await {
                match Box::pin(fetch::catalog(&self.client)).await {
                    Ok((fresh, its_tags)) => {
                        self.publish(fresh);
                        tags = its_tags;
                    }
                    Err(error) => debug!(%error, "discovery failed"),
                }
            }
            if timeout(REREAD.delay(reads), self.stale.notified()).await.is_ok() {
                reads = 0;
                sleep(SETTLE).await;
            } else {
                reads = reads.saturating_add(1);
            }
        }
    }

    fn publish(&self, mut fresh: Catalog) {
        self.catalog.send_if_modified(|current| {
            if let Some(earlier) = current {
                fresh.remember(earlier);
            }
            let changed = current.as_deref() != Some(&fresh);
            *current = Some(CATALOGS.share(fresh));
            changed
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(api_version: &str, kind: &str, short_name: &str) -> Served {
        let plural = format!("{}s", kind.to_lowercase());
        let (api_version, kind) = (api_version.into(), kind.into());
        let resource = Resource { api_version, kind, plural, is_namespaced: true };
        let short_names = vec![short_name.into()];
        Served { resource, verbs: vec![], short_names, categories: vec!["all".into()] }
    }

    #[test]
    fn a_users_word_finds_its_resources() {
        let served = vec![
            served("v1", "Pod", "po"),
            served("x.io/v2", "Pod", "xp"),
            served("x.io/v1", "Pod", "xp"),
        ];
        let catalog = Catalog { served, ..Catalog::default() };
        let cases: [(_, &[&str]); 7] = [
            ("Pod", &["v1"]),
            ("po", &["v1"]),
            ("xp", &["x.io/v2"]),
            ("pods.x.io", &["x.io/v2"]),
            ("pods.v1.x.io", &["x.io/v1"]),
            ("all", &["v1", "x.io/v2"]),
            ("pods.y.io", &[]),
        ];
        for (word, expected) in cases {
            let versions: Vec<_> =
                catalog.resolve(word).iter().map(|resource| &resource.api_version).collect();
            assert_eq!(versions, expected, "{word}");
        }
    }

    #[test]
    fn an_unreadable_group_is_unknown_rather_than_absent() {
        let earlier =
            Catalog { served: vec![served("x.io/v1", "Widget", "w")], ..Catalog::default() };
        let mut partial = Catalog { unreadable: ["x.io/v1".into()].into(), ..Catalog::default() };
        assert!(!partial.lacks("x.io", "Widget") && partial.lacks("y.io", "Widget"));
        partial.remember(&earlier);
        assert_eq!(partial.served, earlier.served);
    }
}
