//! Which members a request is for.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use flotilla_api::{Cluster, MetaExt, ResourceRegistry, group_of};
use flotilla_control::{Client, Interner, Key, Query, Resource, Store, Watch, typed};
use flotilla_policy::affinity;
use serde_json::Value;
use tokio::sync::watch;

use crate::{ResourcePath, Scope, omissions::Omissions};

/// Most members serve the same kinds.
static CATALOGS: LazyLock<Interner<Vec<Resource>>> = LazyLock::new(Interner::default);

pub struct Member {
    /// Without its models, and with only the conditions of its status.
    cluster: Cluster,
    resources: Arc<Vec<Resource>>,
}

impl Member {
    fn decode(cluster: Value) -> serde_json::Result<Self> {
        Ok(Self::of(&typed(cluster)?))
    }

    pub fn of(cluster: &Cluster) -> Self {
        let apis = cluster.api_enablements().iter();
        let resources = apis.flat_map(|api| {
            api.resources.iter().map(|own| Resource {
                api_version: api.group_version.clone(),
                kind: own.kind.clone(),
                plural: own.name.clone(),
                is_namespaced: true,
            })
        });
        let mut slim = Cluster {
            metadata: cluster.metadata.clone(),
            spec: cluster.spec.clone(),
            status: None,
        };
        slim.spec.resource_models = Vec::new();
        slim.status.get_or_insert_default().conditions.extend(cluster.ready_condition().cloned());
        Self { cluster: slim, resources: CATALOGS.share(resources.collect()) }
    }

    pub fn name(&self) -> &str {
        self.cluster.metadata.name()
    }

    pub fn is_ready(&self) -> bool {
        self.cluster.is_ready()
    }

    pub fn uid(&self) -> &str {
        self.cluster.metadata.uid()
    }

    /// The resource that a word such as `pods` or `deployment.apps` stands for.
    pub fn resolve(&self, word: &str) -> Option<&Resource> {
        let (name, group) =
            word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
        let named = self.resources.iter().filter(|own| {
            [&own.plural, &own.kind].iter().any(|own| own.eq_ignore_ascii_case(name))
                && group.is_none_or(|group| group == group_of(&own.api_version))
        });
        // As for kubectl, `pods` are the core group's.
        named.min_by_key(|own| !own.group().is_empty())
    }

    /// What a registry selects here: each resource, with a namespace or the empty string.
    pub fn selected<'a>(
        &'a self,
        registry: &'a ResourceRegistry,
    ) -> impl Iterator<Item = (&'a Resource, &'a str)> {
        let is_target = affinity::check(&registry.spec.target_cluster, &self.cluster).is_ok();
        let selectors = registry.spec.resource_selectors.iter().filter(move |_| is_target);
        selectors.filter_map(|selector| {
            let mut all = self.resources.iter();
            let resource = all
                .find(|own| own.kind == selector.kind && own.api_version == selector.api_version)?;
            Some((resource, selector.namespace.as_deref().unwrap_or_default()))
        })
    }
}

/// One list or watch: a namespace of a member or, if that is empty, all of them.
#[derive(Clone)]
pub struct Target {
    pub member: Arc<Member>,
    pub resource: Resource,
    pub namespace: String,
    /// Its entry in a resourceVersion: the cluster's name, and the namespace if a registry narrows the request.
    pub key: String,
}

impl Target {
    pub fn cluster(&self) -> &str {
        self.member.name()
    }
}

/// The hub's Clusters and ResourceRegistries.
pub struct Fleet {
    members: Watch<Member>,
    registries: Watch<ResourceRegistry>,
    /// Notified whenever a request's targets may have changed.
    pub changes: watch::Sender<()>,
}

impl Fleet {
    pub fn start(hub: &Client) -> Self {
        let changes = watch::Sender::new(());
        let members = Store::new(hub.of::<Cluster>(), Query::default(), Member::decode);
        let registries = Store::new(hub.of::<ResourceRegistry>(), Query::default(), typed);
        let [of_members, of_registries] = [changes.clone(), changes.clone()];
        members.on_change(move |change| {
            let is_same = change.update().is_some_and(|(old, new)| {
                let state =
                    |own: &Member| (own.cluster.is_ready(), own.cluster.metadata.generation);
                state(old) == state(new)
                    && old.cluster.metadata.labels == new.cluster.metadata.labels
                    && Arc::ptr_eq(&old.resources, &new.resources)
            });
            of_members.send_if_modified(|()| !is_same);
        });
        registries.on_change(move |_| of_registries.send_replace(()));
        Self { members: Watch::start(members), registries: Watch::start(registries), changes }
    }

    pub async fn synced(&self) -> flotilla_control::Result<()> {
        self.members.store.try_synced().await?;
        self.registries.store.try_synced().await
    }

    /// Sorted by name.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.members.store.all()
    }

    pub fn has(&self, cluster: &str) -> bool {
        self.members.store.get(&Key::new("", cluster)).is_some()
    }

    /// The kind of a resource, if some registry names it. Any member may be the one that knows its plural.
    pub fn registered_kind(&self, path: &ResourcePath) -> Option<String> {
        let (registries, members) = (self.registries.store.all(), self.members());
        let selectors = registries.iter().flat_map(|registry| &registry.spec.resource_selectors);
        let kinds = Vec::from_iter(
            selectors.filter(|own| own.api_version == path.api_version).map(|own| &own.kind),
        );
        let mut served =
            members.iter().filter(|_| !kinds.is_empty()).flat_map(|member| member.resources.iter());
        served
            .find(|own| is_at(own, path) && kinds.contains(&&own.kind))
            .map(|own| own.kind.clone())
    }

    /// In order of their clusters. Members that are not Ready go to `omissions` instead.
    pub fn targets(
        &self,
        scope: Scope,
        path: &ResourcePath,
        omissions: &mut Omissions,
    ) -> Vec<Target> {
        let (registries, mut targets) = (self.registries.store.all(), Vec::new());
        let is_meant =
            |member: &Arc<Member>| path.cluster.as_ref().is_none_or(|own| own == member.name());
        for member in self.members().into_iter().filter(is_meant) {
            let selected = registries.iter().flat_map(|registry| member.selected(registry));
            let selected = Vec::from_iter(selected.filter(|(resource, _)| is_at(resource, path)));
            let (resource, namespaces) = match (scope, selected.first()) {
                (Scope::AllClusters, _) => (path.resource(""), BTreeSet::from([""])),
                (Scope::Registries, None) => continue,
                (Scope::Registries, Some((resource, _))) => (
                    Resource::clone(resource),
                    selected.iter().map(|(_, namespace)| *namespace).collect(),
                ),
            };
            for namespace in narrowed(&path.namespace, namespaces) {
                targets.extend(target(&member, &resource, &path.namespace, namespace, omissions));
            }
        }
        targets
    }
}

/// `None` if the member is not Ready.
pub fn target(
    member: &Arc<Member>,
    resource: &Resource,
    asked: &str,
    namespace: &str,
    omissions: &mut Omissions,
) -> Option<Target> {
    let name = member.name();
    if !member.is_ready() {
        omissions.add_unready(name);
        return None;
    }
    let key = if namespace == asked { name.into() } else { format!("{name}/{namespace}") };
    Some(Target {
        member: member.clone(),
        resource: resource.clone(),
        namespace: namespace.into(),
        key,
    })
}

fn is_at(resource: &Resource, path: &ResourcePath) -> bool {
    resource.plural == path.plural && resource.api_version == path.api_version
}

/// The namespaces that are both asked for and selected. The empty one stands for all.
fn narrowed<'a>(asked: &'a str, selected: BTreeSet<&'a str>) -> Vec<&'a str> {
    if selected.contains("") || selected.contains(asked) {
        vec![asked]
    } else {
        selected.into_iter().filter(|_| asked.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gets_only_the_namespaces_that_registries_select() {
        let cases: [(_, &[&str], &[&str]); 5] = [
            ("", &["", "shop"], &[""]),
            ("", &["shop", "bank"], &["bank", "shop"]),
            ("shop", &[""], &["shop"]),
            ("shop", &["shop", "bank"], &["shop"]),
            ("cafe", &["shop", "bank"], &[]),
        ];
        for (asked, selected, expected) in cases {
            assert_eq!(narrowed(asked, selected.iter().copied().collect()), expected);
        }
    }
}
