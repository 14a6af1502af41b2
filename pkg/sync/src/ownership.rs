//! The labels and annotations that say who owns a member's object.

use flotilla_api::{
    MetaExt, Work,
    keys::{annotation, label},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use crate::{fields, observed::Observed};

const LABELS: [&str; 8] = [
    label::SERVICE_ID,
    label::CLAIMED_BY,
    label::MANAGED,
    label::WORK_ID,
    label::BINDING_ID,
    label::CLUSTER_BINDING_ID,
    label::POLICY_ID,
    label::CLUSTER_POLICY_ID,
];
/// The annotations in which the worker records what it sent.
pub const SENT_RECORDS: [&str; 4] = [
    annotation::SENT_ENTRIES,
    annotation::SENT_FIELDS,
    annotation::SCALED_TO_ZERO,
    annotation::ALLOCATED_NODE_PORTS,
];
const ANNOTATIONS: [&str; 17] = [
    annotation::SERVICE_NAMESPACE,
    annotation::SERVICE_NAME,
    annotation::HUB,
    annotation::WORK_NAMESPACE,
    annotation::WORK_NAME,
    annotation::BINDING_NAMESPACE,
    annotation::BINDING_NAME,
    annotation::CLUSTER_BINDING_NAME,
    annotation::POLICY_NAMESPACE,
    annotation::POLICY_NAME,
    annotation::CLUSTER_POLICY_NAME,
    annotation::TEMPLATE_UID,
    annotation::TEMPLATE_GENERATION,
    annotation::MANAGED_LABELS,
    annotation::MANAGED_ANNOTATIONS,
    annotation::CONFLICT_RESOLUTION,
    annotation::IDLE,
];

/// The labels and annotations of ours that the worker reads.
pub struct ManagedMetadata {
    is_managed: bool,
    hub: Option<Box<str>>,
    work_namespace: Option<Box<str>>,
    work_name: Option<Box<str>>,
    pub template_uid: Option<Box<str>>,
}

impl ManagedMetadata {
    pub fn of(object: &ObjectMeta) -> Self {
        let annotation = |key| object.annotation(key).map(Into::into);
        Self {
            is_managed: object.label(label::MANAGED) == Some("true"),
            hub: annotation(annotation::HUB),
            work_namespace: annotation(annotation::WORK_NAMESPACE),
            work_name: annotation(annotation::WORK_NAME),
            template_uid: annotation(annotation::TEMPLATE_UID),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Owner<'a> {
    /// This Work placed it. Only such an object, or an [inherited](is_inherited) one, is ever deleted.
    ThisWork,
    /// Another Work of this hub placed it, which may be gone.
    OtherWork(&'a str),
    /// Managed, but with no hub annotation: Karmada's object, or ours with its annotations wiped.
    AnyHub,
    OtherHub,
    Nobody,
}

pub fn owner<'a>(object: &'a Observed, hub: &str, work: &Work) -> Owner<'a> {
    let managed = &object.managed;
    let is_from_work = managed.work_namespace.as_deref() == Some(work.metadata.namespace())
        && managed.work_name.as_deref() == Some(work.metadata.name());
    match managed.hub.as_deref() {
        Some(other) if other != hub => Owner::OtherHub,
        Some(_) if is_from_work => Owner::ThisWork,
        Some(_) => Owner::OtherWork(managed.work_name.as_deref().unwrap_or_default()),
        None if managed.is_managed || object.has_our_fields() => Owner::AnyHub,
        None => Owner::Nobody,
    }
}

/// Whether Karmada placed the object for this very Work, which has not been applied since it was
/// migrated. The random permanent ID that they share is the evidence.
pub fn is_inherited(live: &Value, work: &Work) -> bool {
    let metadata = &live["metadata"];
    work.metadata.label(label::WORK_ID).is_some_and(|id| metadata["labels"][label::WORK_ID] == id)
        && fields::is_karmadas(live)
}

/// Adds this Work's ownership label and annotations to a manifest. `None` if its metadata is malformed.
pub fn add_managed_metadata(manifest: &mut Value, hub: &str, work: &Work) -> Option<()> {
    let metadata = manifest.get_mut("metadata")?.as_object_mut()?;
    let mut set = |map: &str, key: &str, value: &str| {
        let map = metadata.entry(map).or_insert_with(|| json!({})).as_object_mut()?;
        map.insert(key.into(), value.into());
        Some(())
    };
    set("labels", label::MANAGED, "true")?;
    set("annotations", annotation::HUB, hub)?;
    set("annotations", annotation::WORK_NAMESPACE, work.metadata.namespace())?;
    set("annotations", annotation::WORK_NAME, work.metadata.name())
}

/// The merge patch that removes all our labels and annotations.
pub fn release_patch() -> Value {
    let nulls = |keys: &[&str]| {
        keys.iter().map(|key| (key.to_string(), Value::Null)).collect::<Map<_, _>>()
    };
    json!({"metadata": {"labels": nulls(&LABELS), "annotations": nulls(&[&ANNOTATIONS[..], &SENT_RECORDS].concat())}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(name: &str) -> Work {
        let metadata = json!({"namespace": "karmada-es-a", "name": name});
        serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap()
    }

    #[test]
    fn a_migrated_work_inherits_only_what_karmada_wrote_under_its_id() {
        let mut migrated = work("web");
        migrated.metadata.set_label(label::WORK_ID, Some("1"));
        let set = json!({"f:metadata": {"f:annotations": {format!("f:{}", annotation::TEMPLATE_UID): {}}}});
        for (id, operation, hub, expected) in [
            ("1", "Update", None, true),
            ("2", "Update", None, false),
            ("1", "Apply", None, false),
            ("1", "Update", Some("of an earlier migration"), true),
        ] {
            let managers = [json!({"operation": operation, "fieldsV1": set})];
            let metadata = json!({"labels": {label::WORK_ID: id}, "annotations": {annotation::HUB: hub}, "managedFields": managers});
            let live = json!({"metadata": metadata});
            assert_eq!(is_inherited(&live, &migrated), expected, "{live}");
        }
    }

    #[test]
    fn only_a_works_own_annotations_make_an_object_its_own() {
        let mut placed = json!({"metadata": {"name": "web"}});
        add_managed_metadata(&mut placed, "hub", &work("web")).unwrap();
        let placed = Observed::decode(placed).unwrap();
        assert_eq!(owner(&placed, "hub", &work("web")), Owner::ThisWork);
        assert_eq!(owner(&placed, "hub", &work("other")), Owner::OtherWork("web"));
        assert_eq!(owner(&placed, "another hub", &work("web")), Owner::OtherHub);

        for (metadata, expected) in [
            (json!({"labels": {label::MANAGED: "true"}}), Owner::AnyHub),
            (json!({}), Owner::Nobody),
        ] {
            let seen = Observed::decode(json!({"metadata": metadata})).unwrap();
            assert_eq!(owner(&seen, "hub", &work("web")), expected);
        }
    }
}
