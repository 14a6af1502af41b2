//! Checking a policy as it is written, for the warnings in the gateway's reply. Any replica does this.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::MetaExt;
use flotilla_control::{Client, Query, Resource, Result, discovery::Catalog};
use flotilla_insight::{
    checks::{self, AnyPolicy, Facts, Rules, Schemas},
    selectors::can_propagate,
    tenant_reports::tenant_of,
};
use flotilla_planner::Template;
use parking_lot::Mutex;

use crate::ClusterClients;

pub struct PolicyChecker {
    client: Client,
    clusters: Arc<ClusterClients>,
    schemas: Schemas,
    /// It is fetched again when it lacks a kind.
    catalog: Mutex<Arc<Catalog>>,
}

impl PolicyChecker {
    pub fn new(client: Client, clusters: Arc<ClusterClients>) -> Self {
        Self { schemas: Schemas::new(client.clone()), client, clusters, catalog: Mutex::default() }
    }

    /// Whether a request writes a policy, other than its status.
    pub fn concerns(method: &str, path: &str) -> bool {
        let groups = ["/apis/policy.karmada.io/v1alpha1/", "/apis/flotilla.io/v1alpha1/"];
        let rest = groups.iter().find_map(|group| path.strip_prefix(group)).unwrap_or_default();
        let steps = Vec::from_iter(rest.split('/'));
        let (["namespaces", _, plural] | ["namespaces", _, plural, _] | [plural] | [plural, _]) =
            steps[..]
        else {
            return false;
        };
        ["POST", "PUT", "PATCH"].contains(&method)
            && ["propagationpolicies", "overridepolicies", "rolloutpolicies"]
                .iter()
                .any(|kind| plural.ends_with(kind))
    }

    /// `stored` is the apiserver's reply to a write that it allowed. The warnings are those that the
    /// policy's status will have, and name only objects in the policy's scope.
    pub async fn warnings(&self, stored: &[u8]) -> Result<Vec<String>> {
        let Some(policy) = AnyPolicy::decode(&serde_json::from_slice(stored)?) else {
            return Ok(Vec::new());
        };
        let rules = policy.rules();
        if rules.metadata.is_deleting() || rules.metadata.is_migrating() {
            return Ok(Vec::new());
        }
        let (kinds, mut catalog) = (rules.kinds(), self.catalog.lock().clone());
        if kinds.iter().any(|(group, kind)| catalog.preferred(group, kind).is_none()) {
            catalog = Arc::new(Catalog::fetch(&self.client).await?);
            self.catalog.lock().clone_from(&catalog);
        }
        let mut templates = BTreeMap::new();
        for (group, kind) in kinds {
            let served = catalog.preferred(group, kind).filter(|served| {
                can_propagate(served)
                    && (served.resource.is_namespaced || rules.metadata.namespace().is_empty())
            });
            if let Some(served) = served
                && let Ok(Some(listed)) = self.templates(&rules, &served.resource).await
            {
                templates.insert((group.into(), kind.into()), listed);
            }
        }
        let schemas = self.schemas.needed_by(&rules, &catalog).await;
        let tenant = match rules.names_clusters() {
            true => tenant_of(&self.client, rules.metadata.namespace()).await?,
            false => None,
        };
        let facts =
            Facts { catalog: &catalog, clusters: self.clusters.all(), tenant, templates, schemas };
        Ok(checks::warnings(&rules, &facts))
    }

    /// The templates of one kind that the checks need. `None` if they need none.
    async fn templates(
        &self,
        rules: &Rules<'_>,
        resource: &Resource,
    ) -> Result<Option<Vec<Arc<Template>>>> {
        let selectors =
            Vec::from_iter(rules.selectors.iter().filter(|own| own.kind == resource.kind));
        let is_narrow =
            selectors.iter().any(|own| own.name.is_some() || own.label_selector.is_some());
        if !is_narrow && !rules.names_containers() {
            return Ok(None);
        }
        let (api, metadata_only) = (self.client.api(resource.clone()), !rules.names_containers());
        let list = async |query: Query| {
            let objects = api.list_whole(&Query { metadata_only, ..query }).await?.into_iter();
            Result::Ok(Vec::from_iter(
                objects.filter_map(|object| Template::decode(object).ok()).map(Arc::new),
            ))
        };
        // Most selectors name an object that exists, and then the namespace need not be listed.
        let (namespace, mut named) = (rules.metadata.namespace(), Vec::new());
        for selector in selectors {
            let found = match &selector.name {
                Some(name) => {
                    list(Query::named(selector.namespace.as_deref().unwrap_or(namespace), name))
                        .await?
                }
                None => Vec::new(),
            };
            if found.is_empty() {
                return list(Query::namespace(namespace)).await.map(Some);
            }
            named.extend(found);
        }
        Ok(Some(named))
    }
}
