//! Size limits: a copy must fit a member and etcd, with room left to report its status and delete it.

use flotilla_api::{
    Work,
    size::{self, MAX_ANNOTATION_BYTES, MAX_DEPTH, MAX_WORK_BYTES},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{RenderError, Template};

/// Room for the hub's ID, which the worker adds.
const WORKERS_ANNOTATION_BYTES: usize = 64;

pub fn check_depth(template: &Template, manifest: &Value) -> Result<(), RenderError> {
    if size::depth(manifest) <= MAX_DEPTH {
        return Ok(());
    }
    too_large(template, format!("it is nested more than {MAX_DEPTH} levels deep"))
}

/// `copy` has our labels and annotations.
pub fn check_annotations(template: &Template, copy: &ObjectMeta) -> Result<(), RenderError> {
    let total = size::annotation_bytes(copy) + WORKERS_ANNOTATION_BYTES;
    if total <= MAX_ANNOTATION_BYTES {
        return Ok(());
    }
    let bare = super::without_managed_metadata(json!({"metadata": copy}));
    let own =
        size::annotation_bytes(&ObjectMeta::deserialize(&bare["metadata"]).unwrap_or_default());
    let cause = format!(
        "its own annotations take {own} bytes and Flotilla's {}, which passes Kubernetes' limit of {MAX_ANNOTATION_BYTES}",
        total.saturating_sub(own)
    );
    too_large(template, cause)
}

pub fn check_size(template: &Template, work: &Work) -> Result<(), RenderError> {
    let bytes = work.stored_bytes();
    if bytes <= MAX_WORK_BYTES {
        return Ok(());
    }
    let [size, limit] = [bytes.div_ceil(1024), MAX_WORK_BYTES >> 10];
    too_large(template, format!("its Work would take {size} KiB, and the limit is {limit}"))
}

fn too_large(template: &Template, cause: String) -> Result<(), RenderError> {
    Err(RenderError::new("TooLarge", &template.id(), cause))
}
