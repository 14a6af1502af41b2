//! Finding the template that an autoscaler names, and setting its replicas.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId};
use flotilla_autoscaler::Failure;
use flotilla_control::{Error, Key, Result};
use flotilla_planner::Template;
use serde_json::json;

use super::TemplateCaches;

impl TemplateCaches {
    /// The outer error says that the hub does not know yet.
    pub async fn scale_target(&self, id: &ObjectId) -> Result<Result<Arc<Template>, Failure>> {
        // A cluster-scoped object is beyond the reach of whoever wrote the autoscaler.
        let store =
            self.watch(&id.group, &id.kind).filter(|store| store.api().resource().is_namespaced);
        let Some(store) = store else {
            let message =
                format!("the hub has no namespaced kind {} in the group {:?}", id.kind, id.group);
            return Ok(Err(Failure::unable("FailedGetScaleTargetRef", message)));
        };
        store.try_synced().await?;
        let template = store.get(&id.into()).filter(|own| !own.metadata.is_deleting());
        Ok(template
            .ok_or_else(|| Failure::unable("FailedGetScale", format!("{id} does not exist"))))
    }

    /// It conflicts if the template has changed. Either way the cache then has the latest version.
    pub async fn scale(&self, template: &Template, replicas: i32) -> Result<()> {
        let id = template.id();
        let store = self
            .watched(&id.group, &id.kind)
            .ok_or_else(|| Error::Unreachable("its kind is no longer served".into()))?;
        let scaled = store
            .api()
            .patch_at(&template.metadata, "/scale", json!({"spec": {"replicas": replicas}}))
            .await;
        // The watch will bring it if this fails.
        let _ = store.fetch(&Key::of(&template.metadata)).await;
        scaled.map(drop)
    }
}
