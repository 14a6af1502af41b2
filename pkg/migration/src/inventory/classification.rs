//! Whether one object is copied.

use std::collections::BTreeSet;

use flotilla_api::{Cluster, MetaExt, ObjectId, keys::label, names};
use flotilla_control::{discovery::Catalog, typed};
use flotilla_planner::Binding;
use flotilla_policy::is_template_kind;

use crate::{
    Result,
    error::undecodable,
    object::{Object, Stage, portable},
};

/// The groups whose objects set up one apiserver, or record its own affairs.
const APISERVERS_GROUPS: [&str; 4] = [
    "admissionregistration.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "flowcontrol.apiserver.k8s.io",
];

/// Every hub has these, so they need no copy for the clusters' Secrets.
const HUBS_NAMESPACES: [&str; 4] =
    [names::CLUSTER_NAMESPACE, names::SYSTEM_NAMESPACE, "kube-system", "default"];

const OUT_OF_REACH: &str = "Flotilla propagates nothing from this namespace";

pub enum Classification {
    Copy,
    /// The hub has its own, or needs none.
    Ignore,
    Skip(&'static str),
    Unsupported(&'static str),
}

/// What classifying one object needs to know about the others.
pub struct Classifier<'a> {
    hub: &'a Catalog,
    /// The templates that have a binding.
    bound: BTreeSet<ObjectId>,
    /// The clusters' Secrets, and the Namespaces that the hub lacks for them.
    credentials: BTreeSet<ObjectId>,
    /// The groups and kinds of the CRDs.
    defined: BTreeSet<(String, String)>,
    /// The Namespaces that are being deleted.
    ending: BTreeSet<String>,
}

impl<'a> Classifier<'a> {
    pub fn new(objects: &[Object], bindings: &[Binding], hub: &'a Catalog) -> Result<Self> {
        let mut credentials = BTreeSet::new();
        let mut defined = BTreeSet::new();
        let mut ending = BTreeSet::new();
        for object in objects {
            if object.metadata.is_deleting() {
                ending.extend(object.id.is_namespace().then(|| object.id.name.clone()));
            } else if object.id.is_crd() {
                let spec = &object.original["spec"];
                let group = spec["group"].as_str().unwrap_or_default();
                let kind = spec["names"]["kind"].as_str().unwrap_or_default();
                defined.insert((group.into(), kind.into()));
            } else if object.stage() == Stage::Cluster {
                let cluster: Cluster =
                    typed(portable(&object.original)).map_err(undecodable(&object.id))?;
                for secret in cluster.secrets() {
                    let home = secret.namespace.as_str();
                    credentials.insert(ObjectId::new("v1", "Secret", Some(home), &secret.name));
                    if !HUBS_NAMESPACES.contains(&home) {
                        credentials.insert(ObjectId::of_namespace(home));
                    }
                }
            }
        }
        let bound = bindings.iter().map(Binding::subject).collect();
        Ok(Self { hub, bound, credentials, defined, ending })
    }

    pub fn classify(&self, Object { id, resource, metadata, .. }: &Object) -> Classification {
        let is_served = self.hub.exact(&resource.api_version, &id.kind).is_some();
        let is_defined = self.defined.contains(&(id.group.clone(), id.kind.clone()));
        let is_federations = !is_template_kind(&id.group, &id.kind);
        let is_bound = self.bound.contains(id);
        if metadata.is_deleting() || self.ending.contains(metadata.namespace()) {
            Classification::Skip("it is being deleted")
        } else if id.group_kind() == ("apps.karmada.io", "WorkloadRebalancer") {
            Classification::Skip("a copy would rebalance its workloads again")
        } else if is_federations && !is_served {
            Classification::Unsupported("Flotilla does not have this kind")
        } else if is_federations && names::is_reserved(metadata.namespace()) {
            Classification::Unsupported(OUT_OF_REACH)
        } else if is_federations || self.credentials.contains(id) {
            Classification::Copy
        } else if is_bound && !is_within_reach(id) {
            Classification::Unsupported(OUT_OF_REACH)
        } else if !is_bound && (!is_within_reach(id) || is_stock(id, metadata)) {
            Classification::Ignore
        } else if !is_bound && is_apiservers(id) {
            Classification::Skip("it sets up Karmada's apiserver, and no policy places it")
        } else if !is_served && !is_defined {
            Classification::Unsupported("the hub does not serve this kind in this version")
        } else {
            Classification::Copy
        }
    }
}

/// What `kube-*` holds is for Karmada's own apiserver, and Karmada sends none of it.
fn is_within_reach(id: &ObjectId) -> bool {
    let namespace = if id.is_namespace() { Some(&id.name) } else { id.namespace.as_ref() };
    flotilla_policy::is_within_reach(id)
        && !namespace.is_some_and(|name| names::is_kubernetes(name))
}

fn is_cluster_rbac(id: &ObjectId) -> bool {
    id.group == "rbac.authorization.k8s.io" && id.namespace.is_none()
}

fn is_apiservers(id: &ObjectId) -> bool {
    APISERVERS_GROUPS.contains(&id.group.as_str())
        || (is_cluster_rbac(id) && id.name.starts_with("system:"))
}

/// Whether Kubernetes or Karmada made the object for itself.
fn is_stock(id: &ObjectId, metadata: &impl MetaExt) -> bool {
    let name = id.name.as_str();
    let marks = ["kubernetes.io/bootstrapping", "karmada.io/bootstrapping", label::SYSTEM];
    match id.group_kind() {
        _ if id.is_crd() => {
            name.split_once('.').is_some_and(|(_, group)| !is_template_kind(group, ""))
        }
        // The hub has the role too, and the binding may name further users.
        (_, kind) if is_cluster_rbac(id) && name == "cluster-proxy-admin" => kind == "ClusterRole",
        _ if is_cluster_rbac(id) => {
            name.starts_with("system:karmada")
                || marks.iter().any(|key| metadata.label(key).is_some())
        }
        ("", "ConfigMap") => name == "kube-root-ca.crt",
        ("", "Node") | ("networking.k8s.io", "ServiceCIDR" | "IPAddress") => true,
        ("scheduling.k8s.io", _) => name.starts_with("system-"),
        ("apiregistration.k8s.io" | "certificates.k8s.io", _) => true,
        ("flowcontrol.apiserver.k8s.io", _) => {
            metadata.annotation("apf.kubernetes.io/autoupdate-spec").is_some()
        }
        _ => false,
    }
}
