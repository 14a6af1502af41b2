//! The writes of one join, kept so that a failed join can take them back.

use std::time::Duration;

use flotilla_api::MetaExt;
use flotilla_control::{Api, Partial};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::{
    Error, Progress, Result,
    side::{Side, poll},
};

/// How long an object that an earlier unjoin deleted may take to go.
const DELETION_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Journal {
    created: Vec<(Side, Api, ObjectMeta)>,
}

impl Journal {
    /// Creates an object, or sets these fields of the one that exists.
    pub async fn ensure(&mut self, side: &Side, api: Api, object: &Value) -> Result<ObjectMeta> {
        let [namespace, name] = ["namespace", "name"]
            .map(|field| object["metadata"][field].as_str().unwrap_or_default());
        let what = format!("the {} {name}", api.resource().kind);
        let exists = poll(DELETION_WAIT, || async {
            let found: Option<Partial> = side.get(&api, namespace, name).await?;
            Ok(found
                .as_ref()
                .is_none_or(|found| !found.metadata.is_deleting())
                .then_some(found.is_some()))
        });
        let existed = exists
            .await?
            .ok_or_else(|| Error::Timeout(format!("{what} to finish being deleted")))?;
        let applied =
            async { Ok(serde_json::from_value::<Partial>(api.apply(object).await?)?.metadata) };
        let metadata = applied.await.map_err(side.failed(format!("write {what}")))?;
        if !existed {
            self.created.push((side.clone(), api, metadata.clone()));
        }
        Ok(metadata)
    }

    /// Deletes what this join created, newest first.
    pub async fn undo(self, progress: Progress<'_>) {
        for (side, api, object) in self.created.iter().rev() {
            if let Err(error) = side.delete(api, object).await {
                return progress(&format!(
                    "could not undo the join ({error}); running it again will reuse what is left"
                ));
            }
        }
    }
}
