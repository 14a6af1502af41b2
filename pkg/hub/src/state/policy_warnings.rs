//! A policy's likely mistakes, for its status.

use std::sync::Arc;

use flotilla_api::MetaExt;
use flotilla_control::Shared;
use flotilla_insight::checks::{self, Facts, Rules, Schemas};
use flotilla_planner::View;

use super::Caches;
use crate::{Config, Manager};

pub struct PolicyWarnings {
    caches: Arc<Caches>,
    schemas: Schemas,
}

impl Shared<Config> for PolicyWarnings {
    fn start(manager: &mut Manager) -> Arc<Self> {
        Arc::new(Self { caches: manager.shared(), schemas: Schemas::new(manager.client.clone()) })
    }
}

impl PolicyWarnings {
    pub async fn of(&self, rules: &Rules<'_>) -> Vec<String> {
        let templates = &self.caches.templates;
        let Some(catalog) = templates.discovery.current() else { return Vec::new() };
        let listed = |(group, kind): (&str, &str)| {
            let store = templates.watched(group, kind).filter(|store| store.is_synced())?;
            let in_scope = match rules.metadata.namespace() {
                "" => store.all(),
                namespace => store.in_namespace(namespace),
            };
            Some(((group.into(), kind.into()), in_scope))
        };
        let facts = Facts {
            clusters: self.caches.clusters(),
            tenant: self.caches.tenant_of(rules.metadata.namespace()),
            templates: rules.kinds().into_iter().filter_map(listed).collect(),
            schemas: self.schemas.needed_by(rules, &catalog).await,
            catalog: &catalog,
        };
        checks::warnings(rules, &facts)
    }
}
