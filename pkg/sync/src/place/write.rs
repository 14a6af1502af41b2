//! The requests that store one object in the member.

use flotilla_control::{Api, Error, FIELD_MANAGER, ONLY_IF_ABSENT};
use flotilla_interpreter::{drop_refused, merge_patch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use tracing::warn;

use crate::{
    fields::update,
    observed::Observed,
    place::{Applier, fingerprint},
};

/// What a manifest is written over.
pub enum Base<'a> {
    /// There must be no such object.
    Absent,
    /// Exactly this version, by server-side apply.
    Applied(ObjectMeta),
    /// Exactly this version, by [`update`], and with these managers if any are given.
    Updated { seen: ObjectMeta, live: &'a Value, owners: Option<Vec<Value>> },
}

impl Applier<'_> {
    /// Writes `merged` over `live`, once the fields' managers are `owners`.
    pub async fn write_over(
        &self,
        merged: Value,
        live: Value,
        seen: ObjectMeta,
        owners: Option<Vec<Value>>,
    ) -> Result<(), Error> {
        if update::is_used_for(&merged) {
            return self.write(merged, Base::Updated { seen, live: &live, owners }).await;
        }
        let Some(owners) = owners else {
            return self.write(merged, Base::Applied(seen)).await;
        };
        let owned_by = |owners: &Value| json!({"metadata": {"managedFields": owners}});
        let taken = self.store.api().patch(&seen, owned_by(&owners.into())).await?;
        let taken = Observed::decode(taken)?.identity();
        let applied = self.write(merged, Base::Applied(taken.clone())).await;
        if applied.as_ref().is_err_and(|error| error.code().is_some() && !error.is_conflict()) {
            // The member refused, so the fields go back to those who set them.
            let former = owned_by(&live["metadata"]["managedFields"]);
            if let Err(error) = self.store.api().patch(&taken, former).await {
                warn!(object = %self.wanted.id, %error, "cannot give fields back to their owners");
            }
        }
        applied
    }

    /// Writes `merged`, without any value that only the hub chose and that the member refuses.
    pub async fn write(&self, mut merged: Value, base: Base<'_>) -> Result<(), Error> {
        let Self { work, wanted, store, .. } = self;
        let is_create = matches!(base, Base::Absent);
        if wanted.has_finished && is_create {
            return Ok(());
        }
        let _creating = is_create.then(|| self.copies.creating(work, &wanted.id));
        let stored = loop {
            match send(store.api(), &merged, &base).await {
                Err(Error::Api(refusal)) if drop_refused(&mut merged, &refusal.message) => {}
                reply => break store.accept(reply?)?,
            }
        };
        let is_rewritten = !stored.agrees_with(&wanted.manifest, &merged);
        self.repairs.set_rewritten(&wanted.id, is_rewritten.then(|| fingerprint(&stored, &merged)));
        Ok(())
    }
}

async fn send(api: &Api, merged: &Value, base: &Base<'_>) -> Result<Value, Error> {
    match base {
        // As with an apply, a field that the member does not know must be an error.
        Base::Absent if update::is_used_for(merged) => {
            api.try_create_strictly(merged).await?;
            api.create(merged).await
        }
        Base::Absent => {
            let mut request = merged.clone();
            request["metadata"]["resourceVersion"] = ONLY_IF_ABSENT.into();
            api.apply_value(request).await
        }
        Base::Applied(seen) => {
            let mut request = merged.clone();
            request["metadata"]["resourceVersion"] = json!(seen.resource_version);
            request["metadata"]["uid"] = json!(seen.uid);
            api.apply_value(request).await
        }
        Base::Updated { seen, live, owners } => {
            let mut taken = Value::clone(live);
            if let Some(owners) = owners {
                taken["metadata"]["managedFields"] = json!(owners);
            }
            let patch = merge_patch(live, &update::applied(merged, &taken)).unwrap_or(json!({}));
            let query = format!("?fieldManager={FIELD_MANAGER}&fieldValidation=Strict");
            api.patch_at(seen, &query, patch).await
        }
    }
}
