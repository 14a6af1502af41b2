//! Reading an apiserver's discovery documents.

use std::pin::pin;

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use serde::Deserialize;

use super::{Catalog, Served};
use crate::{Client, Resource, Result, resource::version_path};

/// Asks for everything in one document, which Kubernetes serves from 1.30 on.
pub const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";
const ROOTS: [&str; 2] = ["/api", "/apis"];
const PARALLEL_READS: usize = 8;

/// `/api` or `/apis`, in the aggregated form (`items`) or in an older one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Root {
    items: Vec<Group>,
    versions: Vec<String>,
    groups: Vec<OlderGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Entry>,
    freshness: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    resource: String,
    response_kind: Option<Kind>,
    scope: String,
    verbs: Option<Vec<String>>,
    short_names: Vec<String>,
    categories: Vec<String>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

#[derive(Deserialize)]
struct OlderGroup {
    versions: Vec<OlderVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OlderVersion {
    group_version: String,
}

/// The ETags of the [`ROOTS`]. A root that is not in the aggregated form has none.
pub type Tags = [Option<String>; 2];

/// Whether the catalog that came with these tags is known to be current. The kinds of the core
/// group change only with the apiserver's version or flags, so they are asked about only `with_core`.
pub async fn is_unchanged(client: &Client, tags: &Tags, with_core: bool) -> bool {
    let [Some(core), Some(groups)] = tags else { return false };
    let is_current = async |path, tag: &str| {
        matches!(client.get_if_changed(path, AGGREGATED, Some(tag)).await, Ok(None))
    };
    is_current(ROOTS[1], groups).await && (!with_core || is_current(ROOTS[0], core).await)
}

pub async fn catalog(client: &Client) -> Result<(Catalog, Tags)> {
    let (mut catalog, mut tags) = (Catalog::default(), Tags::default());
    for (path, kept_tag) in ROOTS.into_iter().zip(&mut tags) {
        let (body, tag) = client.get_if_changed(path, AGGREGATED, None).await?.unwrap_or_default();
        let root: Root = serde_json::from_str(&body)?;
        root.items.into_iter().for_each(|group| add_group(&mut catalog, group));
        let (mut listed, older) = (root.versions, root.groups.into_iter());
        listed.extend(older.flat_map(|group| group.versions).map(|version| version.group_version));
        *kept_tag = tag.filter(|_| listed.is_empty());
        let read =
            async |api_version: String| (read_version(client, &api_version).await, api_version);
        let mut replies = pin!(stream::iter(listed).map(read).buffered(PARALLEL_READS));
        while let Some((served, api_version)) = replies.next().await {
            match served {
                Ok(served) => catalog.served.extend(served),
                Err(_) => drop(catalog.unreadable.insert(api_version)),
            }
        }
    }
    Ok((catalog, tags))
}

fn add_group(catalog: &mut Catalog, group: Group) {
    for Version { version, resources, freshness } in group.versions {
        let api_version = match group.metadata.name.as_str() {
            "" => version,
            name => format!("{name}/{version}"),
        };
        if freshness == "Stale" {
            catalog.unreadable.insert(api_version);
            continue;
        }
        catalog.served.extend(resources.into_iter().filter_map(|entry| {
            let resource = Resource {
                api_version: api_version.clone(),
                kind: entry.response_kind.filter(|kind| !kind.kind.is_empty())?.kind,
                plural: entry.resource,
                is_namespaced: entry.scope == "Namespaced",
            };
            let Entry { verbs, short_names, categories, .. } = entry;
            Some(Served { resource, verbs: verbs.unwrap_or_default(), short_names, categories })
        }));
    }
}

async fn read_version(client: &Client, api_version: &str) -> Result<Vec<Served>> {
    let list: APIResourceList =
        client.get_json(&version_path(api_version)?, "application/json").await?;
    let served =
        list.resources.into_iter().filter(|entry| !entry.name.contains('/')).map(|entry| Served {
            resource: Resource {
                api_version: api_version.into(),
                kind: entry.kind,
                plural: entry.name,
                is_namespaced: entry.namespaced,
            },
            verbs: entry.verbs,
            short_names: entry.short_names.unwrap_or_default(),
            categories: entry.categories.unwrap_or_default(),
        });
    Ok(served.collect())
}
