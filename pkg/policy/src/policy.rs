use std::{collections::BTreeSet, fmt};

use flotilla_api::{
    MetaExt, MultiClusterService,
    keys::{annotation, finalizer, label},
    placement::{ClusterAffinity, Placement},
    policy::{ConflictResolution, PropagationSpec, PropagationStatus, ResourceSelector},
    selector::Toleration,
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A PropagationPolicy or, if it has no namespace, a ClusterPropagationPolicy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub metadata: ObjectMeta,
    pub spec: PropagationSpec,
    #[serde(default, skip_serializing)]
    pub status: Option<PropagationStatus>,
    /// See [`last_edit`].
    #[serde(skip)]
    pub edited_at: Option<Timestamp>,
    /// Set if it is no stored policy, but the one that a MultiClusterService implies for its Service.
    #[serde(skip)]
    pub service: Option<Box<MultiClusterService>>,
}

/// When somebody other than the hub last changed an object outside its status, to the second.
pub fn last_edit(object: &Value) -> Option<Timestamp> {
    let metadata = &object["metadata"];
    let entries = metadata["managedFields"].as_array().into_iter().flatten();
    let edits =
        entries.filter(|entry| entry["manager"] != "flotilla" && entry["subresource"] != "status");
    let times = edits.map(|entry| &entry["time"]).chain([&metadata["creationTimestamp"]]);
    times.filter_map(|time| time.as_str()?.parse().ok()).max()
}

/// An object in another namespace. If it is a policy, its selectors move with it.
pub fn moved(mut object: Value, from: &str, to: &str) -> Value {
    object["metadata"]["namespace"] = to.into();
    let selectors = object.pointer_mut("/spec/resourceSelectors").and_then(Value::as_array_mut);
    for selector in selectors.into_iter().flatten().filter(|entry| entry["namespace"] == from) {
        selector["namespace"] = to.into();
    }
    object
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match &self.service {
            Some(_) => "MultiClusterService",
            None if self.is_namespaced() => "PropagationPolicy",
            None => "ClusterPropagationPolicy",
        };
        write!(f, "{kind} {}", self.metadata.name())
    }
}

impl Policy {
    pub fn decode(object: Value) -> serde_json::Result<Self> {
        let mut policy = Self { edited_at: last_edit(&object), ..serde_json::from_value(object)? };
        policy.metadata.managed_fields = None;
        Ok(policy)
    }

    /// The policy that sends a MultiClusterService's Service to its providers and its consumers.
    pub fn decode_service(object: Value) -> serde_json::Result<Self> {
        let mut service: MultiClusterService = serde_json::from_value(object)?;
        service.metadata.managed_fields = None;
        let (providers, consumers) = (service.spec.providers(), service.spec.consumers());
        let named =
            BTreeSet::from_iter(providers.iter().chain(&consumers).map(|name| name.to_string()));
        let affinity =
            ClusterAffinity { cluster_names: Vec::from_iter(named), ..ClusterAffinity::default() };
        // A cordoned or drained cluster's remaining Pods and clients still need the Service.
        let always = Toleration { operator: Some("Exists".into()), ..Toleration::default() };
        let selector = ResourceSelector {
            api_version: "v1".into(),
            kind: "Service".into(),
            namespace: service.metadata.namespace.clone(),
            name: service.metadata.name.clone(),
            ..ResourceSelector::default()
        };
        let spec = PropagationSpec {
            resource_selectors: Vec::from_iter(service.spec.is_cross_cluster().then_some(selector)),
            placement: Some(Placement {
                cluster_affinity: (!providers.is_empty() && !consumers.is_empty())
                    .then_some(affinity),
                cluster_tolerations: vec![always],
                ..Placement::default()
            }),
            conflict_resolution: ConflictResolution::Overwrite,
            ..PropagationSpec::default()
        };
        let metadata = service.metadata.clone();
        Ok(Self { metadata, spec, service: Some(Box::new(service)), ..Self::default() })
    }

    /// The groups and kinds that it selects.
    pub fn kinds(&self) -> BTreeSet<(&str, &str)> {
        crate::kinds_of(&self.spec.resource_selectors)
    }

    pub fn is_lazy(&self) -> bool {
        self.spec.activation_preference.is_some()
    }

    /// The values of [`annotation::POLICY_OPTIONS`].
    pub fn options(&self) -> [Option<&str>; annotation::POLICY_OPTIONS.len()] {
        annotation::POLICY_OPTIONS.map(|key| self.metadata.annotation(key))
    }

    pub fn is_namespaced(&self) -> bool {
        !self.metadata.namespace().is_empty()
    }

    /// The label that holds the permanent ID, on the policy and on what it claims.
    pub fn id_label(&self) -> &'static str {
        match &self.service {
            Some(_) => label::SERVICE_ID,
            None if self.is_namespaced() => label::POLICY_ID,
            None => label::CLUSTER_POLICY_ID,
        }
    }

    /// The annotation that holds its name on what it claims.
    pub fn name_annotation(&self) -> &'static str {
        match &self.service {
            Some(_) => annotation::SERVICE_NAME,
            None if self.is_namespaced() => annotation::POLICY_NAME,
            None => annotation::CLUSTER_POLICY_NAME,
        }
    }

    /// The permanent ID. A policy that admission missed goes by its UID.
    pub fn id(&self) -> &str {
        self.metadata.label(self.id_label()).unwrap_or(self.metadata.uid())
    }

    pub fn finalizer(&self) -> &'static str {
        if self.is_namespaced() { finalizer::POLICY } else { finalizer::CLUSTER_POLICY }
    }
}
