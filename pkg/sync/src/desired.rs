//! One manifest of a Work, checked against the member's APIs and given our managed metadata.

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work, keys::annotation, work::ManifestIdentifier,
};
use flotilla_control::{Key, Resource, discovery::Catalog};
use flotilla_interpreter::Scale;
use serde_json::Value;

use crate::{copies::Copies, finished, ownership, problem::Failure, work_status::last_report};

/// A manifest that is ready to apply.
pub struct DesiredObject {
    pub id: ObjectId,
    pub work: Key,
    pub resource: Resource,
    pub manifest: Value,
    pub scale: Option<Scale>,
    pub awaits_status: bool,
    /// Whether its copy has run to an end, and so may be updated but not created.
    pub has_finished: bool,
    /// What the last copy had of [`flotilla_api::work::ManifestStatus::identity`].
    pub identity: Option<RawObject>,
    /// Its position in the Work.
    pub ordinal: usize,
    /// The pointers of the fields that are left to the member.
    pub ignored: Option<String>,
}

impl DesiredObject {
    pub fn new(
        work: &Work,
        mut manifest: Value,
        ordinal: usize,
        catalog: &Catalog,
        hub: &str,
        copies: &Copies,
    ) -> Result<Self, Failure> {
        let id = ObjectId::of(&manifest)
            .ok_or(Failure::Manifest("needs an apiVersion, a kind and a name"))?;
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default().to_owned();
        let Some(served) = catalog.exact(&api_version, &id.kind) else {
            return Err(Failure::NotServed { api_version, kind: id.kind });
        };
        match (served.resource.is_namespaced, &id.namespace) {
            (true, None) => return Err(Failure::Manifest("needs a namespace")),
            (false, Some(_)) => {
                return Err(Failure::Manifest("has a namespace, but its kind is cluster-scoped"));
            }
            _ => {}
        }
        if work.template_uid().is_none() {
            flotilla_interpreter::prune(&mut manifest);
        }
        ownership::add_managed_metadata(&mut manifest, hub, work)
            .ok_or(Failure::Manifest("has malformed labels or annotations"))?;
        let scale = work.metadata.annotation(annotation::SCALE);
        let wanted = Self {
            work: Key::of(&work.metadata),
            resource: served.resource.clone(),
            scale: scale.and_then(|json| serde_json::from_str(json).ok()),
            awaits_status: work.metadata.annotation(annotation::AWAITS_STATUS).is_some(),
            has_finished: false,
            identity: last_report(work, &id).and_then(|old| old.identity.clone()),
            ignored: work.metadata.annotation(annotation::DRIFT_IGNORE).map(Into::into),
            id,
            manifest,
            ordinal,
        };
        Ok(Self { has_finished: finished::has_finished(copies, work, &wanted), ..wanted })
    }

    pub fn identifier(&self) -> ManifestIdentifier {
        let ObjectId { group, kind, namespace, name } = self.id.clone();
        ManifestIdentifier {
            ordinal: self.ordinal.try_into().unwrap_or(u32::MAX),
            group: (!group.is_empty()).then_some(group),
            version: self.resource.version().into(),
            resource: self.resource.plural.clone(),
            kind,
            namespace,
            name,
        }
    }
}
