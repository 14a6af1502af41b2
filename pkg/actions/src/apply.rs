//! `kubectl apply` without kubectl, so that later runs of it find what they expect.
//!
//! A dry run of server-side apply merges a manifest into the stored object. What the last manifest had
//! and this one lacks is then removed, and the result is written under kubectl's field manager.

mod prune;

use std::collections::BTreeMap;

use flotilla_api::ObjectId;
use flotilla_control::{Api, WriteVerb};
use flotilla_interpreter::json::{annotation, remove, set_annotation};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{
    Error, Result,
    admit::{DryRun, Manifest, PARALLEL_REQUESTS},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const CLIENT_SIDE_MANAGER: &str = "kubectl-client-side-apply";
const SERVER_SIDE_MANAGER: &str = "kubectl";
/// The hub's writes of a status are conflicts too.
const TRIES: u32 = 10;

/// kubectl's words for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Applied {
    Created,
    Configured,
    Unchanged,
}

/// What each existing object would become.
pub async fn merge_all(dry_run: &DryRun<'_>) -> Result<BTreeMap<ObjectId, Value>> {
    let merged = stream::iter(dry_run.existing()).map(async |(manifest, live)| {
        let object = match write(manifest, true).await? {
            (Applied::Unchanged, _) => live.clone(),
            (_, object) => object,
        };
        Ok((manifest.id.clone(), object))
    });
    merged.buffered(PARALLEL_REQUESTS).try_collect().await
}

pub async fn apply(manifest: &Manifest) -> Result<Applied> {
    Ok(write(manifest, false).await?.0)
}

async fn write(manifest: &Manifest, is_dry_run: bool) -> Result<(Applied, Value)> {
    let Some(api) = &manifest.api else {
        let Manifest { document, id, .. } = manifest;
        let why = "its kind is new, so apply it again now that the hub has its CRD";
        return Err(Error::Invalid(format!("{}: {id}: {why}", document.origin)));
    };
    let mut tries = 1;
    loop {
        match try_write(api, manifest, is_dry_run).await {
            Err(error) if error.is_conflict() && tries < TRIES => tries += 1,
            written => return written.map_err(|error| manifest.refused(error)),
        }
    }
}

async fn try_write(
    api: &Api,
    Manifest { document, id, .. }: &Manifest,
    is_dry_run: bool,
) -> flotilla_control::Result<(Applied, Value)> {
    let mut wanted = document.value.clone();
    remove(&mut wanted, "/metadata/annotations", &[LAST_APPLIED]);
    remove(&mut wanted, "/metadata", &["managedFields"]);
    if id.namespace.is_none() {
        remove(&mut wanted, "/metadata", &["namespace"]);
    }
    let record = format!("{wanted}\n");
    let Some::<Value>(live) =
        api.get(id.namespace.as_deref().unwrap_or_default(), &id.name).await?
    else {
        set_annotation(&mut wanted, LAST_APPLIED, &record);
        let created = api.write_as(CLIENT_SIDE_MANAGER, WriteVerb::Create, &wanted, is_dry_run);
        return Ok((Applied::Created, created.await?));
    };
    let last = annotation(&live, LAST_APPLIED).and_then(|text| text.parse().ok());
    let last = last.map(without_empty_annotations).unwrap_or_default();
    let is_same_manifest = last == without_empty_annotations(wanted.clone());
    let mut merged = api.write_as(SERVER_SIDE_MANAGER, WriteVerb::Apply, &wanted, true).await?;
    prune::dropped_fields(&mut merged, &last, &wanted);
    if is_same_manifest && content(&merged) == content(&live) {
        return Ok((Applied::Unchanged, live));
    }
    remove(&mut merged, "/metadata", &["managedFields"]);
    set_annotation(&mut merged, LAST_APPLIED, &record);
    let updated = api.write_as(CLIENT_SIDE_MANAGER, WriteVerb::Update, &merged, is_dry_run);
    Ok((Applied::Configured, updated.await?))
}

/// kubectl records a manifest that has no annotations with an empty map of them.
fn without_empty_annotations(mut manifest: Value) -> Value {
    if manifest["metadata"]["annotations"].as_object().is_some_and(|map| map.is_empty()) {
        remove(&mut manifest, "/metadata", &["annotations"]);
    }
    manifest
}

/// An object without what changes when nobody edits it.
pub fn content(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "", &["status"]);
    remove(&mut object, "/metadata", &["generation", "managedFields", "resourceVersion"]);
    remove(&mut object, "/metadata/annotations", &[LAST_APPLIED]);
    object
}
