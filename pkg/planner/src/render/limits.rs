//! Size limits: a copy must fit a member and etcd, with room left to report its status and delete it.

use flotilla_api::{
    Work,
    size::{self, MAX_ANNOTATION_BYTES, MAX_DEPTH, MAX_WORK_BYTES},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::{RenderError, Template};

const TOO_LARGE: &str = "TooLarge";
/// Room for the hub's ID, which the worker adds.
const WORKERS_ANNOTATION_BYTES: usize = 64;

pub fn check_depth(template: &Template, manifest: &Value) -> Result<(), RenderError> {
    let cause = || format!("it is nested more than {MAX_DEPTH} levels deep");
    match size::depth(manifest) > MAX_DEPTH {
        true => Err(RenderError::new(TOO_LARGE, &template.id(), cause())),
        false => Ok(()),
    }
}

/// `copy` has our labels and annotations, and `unmarked` is the same object without them.
pub fn check_annotations(
    template: &Template,
    copy: &ObjectMeta,
    unmarked: impl FnOnce() -> ObjectMeta,
) -> Result<(), RenderError> {
    let total = size::annotation_bytes(copy) + WORKERS_ANNOTATION_BYTES;
    if total <= MAX_ANNOTATION_BYTES {
        return Ok(());
    }
    let own = size::annotation_bytes(&unmarked());
    let cause = format!(
        "its own annotations take {own} bytes and Flotilla's {}, which passes Kubernetes' limit of {MAX_ANNOTATION_BYTES}",
        total.saturating_sub(own)
    );
    Err(RenderError::new(TOO_LARGE, &template.id(), cause))
}

pub fn check_size(template: &Template, work: &Work) -> Result<(), RenderError> {
    let bytes = work.stored_bytes();
    let cause = || {
        format!(
            "its Work would take {} KiB, and the limit is {}",
            bytes.div_ceil(1024),
            MAX_WORK_BYTES >> 10
        )
    };
    match bytes > MAX_WORK_BYTES {
        true => Err(RenderError::new(TOO_LARGE, &template.id(), cause())),
        false => Ok(()),
    }
}
