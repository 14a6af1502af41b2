//! `kubectl apply` without kubectl, so that later runs of it find what they expect.

mod patch;

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use flotilla_api::ObjectId;
use flotilla_control::{Api, Client, WriteVerb};
use flotilla_interpreter::json::{annotation, remove, set_annotation};
use serde_json::Value;

use self::patch::{Schema, Versions};
use crate::{
    Result,
    admit::{DryRun, Manifest},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const FIELD_MANAGER: &str = "kubectl-client-side-apply";

/// kubectl's words for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Applied {
    Created,
    Configured,
    Unchanged,
}

pub struct Applier<'a> {
    hub: &'a Client,
    /// The OpenAPI documents, by API version.
    documents: HashMap<String, Value>,
}

impl<'a> Applier<'a> {
    pub fn new(hub: &'a Client) -> Self {
        Self { hub, documents: HashMap::new() }
    }

    /// What each existing object would become.
    pub async fn merge_all(&mut self, dry_run: &DryRun<'_>) -> Result<BTreeMap<ObjectId, Value>> {
        let mut merged = BTreeMap::new();
        for (manifest, live) in dry_run.existing() {
            let written = self.write(manifest.api()?, manifest, Some(live.clone()), true).await;
            let object = match written.map_err(|error| manifest.refused(error))? {
                (Applied::Unchanged, _) => live.clone(),
                (_, object) => object,
            };
            merged.insert(manifest.id.clone(), object);
        }
        Ok(merged)
    }

    pub async fn apply(&mut self, manifest: &Manifest) -> Result<Applied> {
        let (api, id) = (manifest.api()?, &manifest.id);
        let written = async {
            let live = api.get(id.namespace.as_deref().unwrap_or_default(), &id.name).await?;
            self.write(api, manifest, live, false).await
        };
        Ok(written.await.map_err(|error| manifest.refused(error))?.0)
    }

    /// `live` is the hub's present version.
    async fn write(
        &mut self,
        api: &Api,
        Manifest { document, id, .. }: &Manifest,
        live: Option<Value>,
        is_dry_run: bool,
    ) -> flotilla_control::Result<(Applied, Value)> {
        let record = live.as_ref().and_then(|live| annotation(live, LAST_APPLIED));
        let (last, wanted) = with_record(document.value.clone(), record);
        let send = async |verb, body: &Value| {
            api.write_as(FIELD_MANAGER, verb, id, body, is_dry_run).await
        };
        let Some(live) = live else {
            return Ok((Applied::Created, send(WriteVerb::Create, &wanted).await?));
        };
        let schema = Schema::of_kind(self.document(&api.resource().api_version).await?, &id.kind);
        let patch = patch::between(Versions { last: &last, wanted: &wanted, live: &live }, schema);
        if patch.is_empty() {
            return Ok((Applied::Unchanged, live));
        }
        let patch = Value::from(patch);
        let patched = match send(WriteVerb::StrategicMerge, &patch).await {
            // A custom resource takes no other kind.
            Err(error) if error.code() == Some(415) => send(WriteVerb::Merge, &patch).await?,
            patched => patched?,
        };
        // A webhook may have put back a default that the patch took out.
        Ok((
            if content(&patched) == content(&live) {
                Applied::Unchanged
            } else {
                Applied::Configured
            },
            patched,
        ))
    }

    async fn document(&mut self, api_version: &str) -> flotilla_control::Result<&Value> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path = format!("/openapi/v3/{root}/{api_version}");
        Ok(match self.documents.entry(api_version.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.hub.get_json(&path, "application/json").await?),
        })
    }
}

/// The last manifest, and the new one with the annotation that records it.
fn with_record(mut manifest: Value, record: Option<&str>) -> (Value, Value) {
    let plain = |manifest: &mut Value| {
        remove(manifest, "/metadata/annotations", &[LAST_APPLIED]);
        for field in ["annotations", "namespace"] {
            let value = &manifest["metadata"][field];
            if value.is_null() || value.as_object().is_some_and(|map| map.is_empty()) {
                remove(manifest, "/metadata", &[field]);
            }
        }
    };
    let mut last: Value = record.and_then(|text| text.parse().ok()).unwrap_or_default();
    [&mut last, &mut manifest].into_iter().for_each(plain);
    // kubectl writes the same manifest in other bytes, which would count as an edit.
    let record =
        record.filter(|_| last == manifest).map_or_else(|| format!("{manifest}\n"), String::from);
    set_annotation(&mut manifest, LAST_APPLIED, &record);
    (last, manifest)
}

/// An object without what changes when nobody edits it.
pub fn content(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "", &["status"]);
    remove(&mut object, "/metadata", &["generation", "managedFields", "resourceVersion"]);
    object
}
