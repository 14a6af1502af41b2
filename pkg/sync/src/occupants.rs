//! Checks what a Namespace or a CRD contains, since deleting it deletes all of that.

use flotilla_api::{
    MetaExt, ObjectId, group_of,
    keys::{annotation, label},
};
use flotilla_control::{
    Client, Error, Partial, Query, Resource,
    discovery::{Catalog, Served},
};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

const PARALLEL_LISTS: usize = 8;

/// What meshes and distributions put into every Namespace, by kind and name.
const INJECTED: [(&str, &str); 10] = [
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "istio-ca-root-cert"),
    ("ConfigMap", "istio-ca-crl"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("ServiceAccount", "default"),
    ("ServiceAccount", "builder"),
    ("ServiceAccount", "deployer"),
    ("RoleBinding", "system:deployers"),
    ("RoleBinding", "system:image-builders"),
    ("RoleBinding", "system:image-pullers"),
];
/// On the ConfigMaps and Secrets that trust-manager writes from a cluster-wide Bundle.
const TRUST_BUNDLE: &str = "trust.cert-manager.io/bundle";

/// What deleting a container would destroy. Each reason is a sentence about the container.
pub enum Contents {
    Empty,
    Occupied(String),
    /// An API is down, and may come back.
    Unknown(String),
}

pub async fn find(client: &Client, container: &ObjectId) -> Result<Contents, Error> {
    // Read afresh: a kind that was added a moment ago must not be overlooked.
    let catalog = Catalog::fetch(client).await?;
    let is_deletable = |served: &&Served| {
        catalog.preferred(served.resource.group(), &served.resource.kind) == Some(served)
            && served.supports(&["list", "delete"])
    };
    let deletable = catalog.served.iter().filter(is_deletable);
    let mut inside = Vec::from_iter(deletable.map(|served| served.resource.clone()));
    let mut query = Query { metadata_only: true, ..Query::default() };
    if container.is_namespace() {
        inside.retain(|resource| resource.is_namespaced && !is_event(resource));
        query.namespace.clone_from(&container.name);
    } else {
        inside.retain(|resource| {
            format!("{}.{}", resource.plural, resource.group()) == container.name
        });
        if inside.is_empty() {
            return Ok(Contents::Occupied("the member cannot list its objects".into()));
        }
    }
    let query = &query;
    let list = |resource: Resource| async move {
        (client.api(resource.clone()).list::<Partial>(query).await, resource)
    };
    let mut lists = stream::iter(inside).map(list).buffered(PARALLEL_LISTS);
    while let Some((items, resource)) = lists.next().await {
        let items = match items {
            Err(error) if error.code() == Some(403) => {
                return Ok(Contents::Occupied(error.to_string()));
            }
            other => other?,
        };
        let counts = |item: &&Partial| {
            let is_incidental =
                container.is_namespace() && is_incidental(&resource, &item.metadata, &catalog);
            !item.metadata.is_deleting() && !is_incidental
        };
        if let Some(Partial { metadata }) = items.iter().find(counts) {
            let reason = format!("it holds the {} {}", resource.kind, metadata.name());
            return Ok(Contents::Occupied(reason));
        }
    }
    Ok(match catalog.unreadable.first().filter(|_| container.is_namespace()) {
        Some(version) => Contents::Unknown(format!("the member cannot list {version}")),
        None => Contents::Empty,
    })
}

fn is_event(resource: &Resource) -> bool {
    resource.kind == "Event" && ["", "events.k8s.io"].contains(&resource.group())
}

/// Whether an object is put into every Namespace, or lives only as long as another object
/// there, which is judged on its own.
fn is_incidental(resource: &Resource, object: &ObjectMeta, catalog: &Catalog) -> bool {
    let owners = object.owner_references.as_deref().unwrap_or_default();
    let is_child = !owners.is_empty()
        && owners.iter().all(|owner| {
            catalog
                .preferred(group_of(&owner.api_version), &owner.kind)
                .is_some_and(|served| served.resource.is_namespaced)
        });
    is_child
        || match (resource.group(), resource.kind.as_str(), object.name()) {
            ("" | "rbac.authorization.k8s.io", kind, name) if INJECTED.contains(&(kind, name)) => {
                true
            }
            ("", "ConfigMap" | "Secret", _) => object.label(TRUST_BUNDLE).is_some(),
            // A Service's Endpoints have no owner, but copy its labels.
            ("", "Endpoints", _) => {
                object.label(label::MANAGED).is_some()
                    && object.annotation(annotation::HUB).is_none()
            }
            _ => false,
        }
}
