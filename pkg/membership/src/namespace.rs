//! The namespace that holds credentials, in the hub or in the member.

use flotilla_api::{MetaExt, ObjectId, keys::label};
use flotilla_sync::occupants::{self, Contents};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};

use crate::{Progress, Result, apiserver::Apiserver};

/// The metadata of one of the federation's system objects.
pub fn system_metadata(namespace: Option<&str>, name: &str) -> Value {
    json!({"namespace": namespace, "name": name, "labels": {label::SYSTEM: "true"}})
}

pub fn is_system(object: &ObjectMeta) -> bool {
    object.label(label::SYSTEM).is_some()
}

/// Returns whether it had to be created. One that exists is not labelled, and so never deleted.
pub async fn ensure(server: &Apiserver, name: &str) -> Result<bool> {
    let found = server.metadata::<Namespace>("", name).await?;
    let is_missing = found.is_none_or(|found| found.is_deleting());
    if is_missing {
        server.ensure::<Namespace>(&json!({"metadata": system_metadata(None, name)})).await?;
    }
    Ok(is_missing)
}

/// Deletes a namespace that a join made, unless anything is in it.
pub async fn remove_if_empty(server: &Apiserver, name: &str, progress: Progress<'_>) -> Result<()> {
    let found = server.metadata::<Namespace>("", name).await?;
    let Some(namespace) = found.filter(is_system) else { return Ok(()) };
    let id = ObjectId::of_namespace(name);
    let contents = occupants::find(&server.client, &id).await;
    match contents.map_err(server.failed(&format!("look into the {id}")))? {
        Contents::Occupied(reason) | Contents::Unknown(reason) => {
            progress(&format!("kept the {id}: {reason}"))
        }
        Contents::Empty => server.delete::<Namespace>(&namespace).await?,
    }
    Ok(())
}
