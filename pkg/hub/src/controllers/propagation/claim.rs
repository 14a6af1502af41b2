//! Writing a policy's claim on a template.

use std::sync::Arc;

use flotilla_api::size;
use flotilla_control::{Result, Store, meta};
use flotilla_planner::Template;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::finalizers;

/// Gives the template the labels and annotations of `marked`, unless it has changed since it was read.
pub async fn write(
    templates: &Store<Template>,
    template: Arc<Template>,
    marked: &ObjectMeta,
    is_claimed: bool,
) -> Result<Arc<Template>> {
    let finalizers = finalizers::with_cascade(&template.id(), marked).filter(|_| is_claimed);
    if *marked == template.metadata && finalizers.is_none() {
        return Ok(template);
    }
    if size::annotation_bytes(marked) > size::MAX_ANNOTATION_BYTES {
        // The claim is then recorded only on the binding, where the user can see the error.
        return Ok(Arc::new(template.with_metadata(marked.clone())));
    }
    let labels = meta::map_patch(&template.metadata.labels, &marked.labels);
    let annotations = meta::map_patch(&template.metadata.annotations, &marked.annotations);
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    if let Some(finalizers) = finalizers {
        patch["metadata"]["finalizers"] = json!(finalizers);
    }
    templates.patch(&template.metadata, patch).await
}
