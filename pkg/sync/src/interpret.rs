//! Asking what a member's object means, by script or by the built-in rules.

use std::{panic::resume_unwind, sync::Arc};

use flotilla_api::{RawObject, ResourceInterpreterCustomization, work::Health};
use flotilla_control::Store;
use flotilla_interpreter::{Interpreter, lua};
use serde_json::Value;

use crate::{
    autoscalers::Autoscalers,
    fields,
    observed::Observed,
    place::{DesiredObject, Failure},
};

/// What the worker reports about one object.
pub struct Interpretation {
    pub status: Option<RawObject>,
    pub health: Health,
    pub identity: Option<RawObject>,
    pub error: Option<lua::Error>,
}

/// Runs the interpreter on one member's objects.
pub struct ObjectInterpreter {
    pub customizations: Arc<Store<ResourceInterpreterCustomization>>,
    pub autoscalers: Autoscalers,
}

impl ObjectInterpreter {
    /// The manifest with whatever the member's object must keep.
    pub async fn retained(
        &self,
        wanted: &DesiredObject,
        seen: Option<&Observed>,
    ) -> Result<Value, Failure> {
        let (desired, live) = (wanted.manifest.clone(), seen.map(Observed::whole));
        let has_replicas =
            live.is_some() && (desired["spec"]["replicas"].is_number() || wanted.scale.is_some());
        let is_autoscaled = has_replicas && self.autoscalers.is_autoscaled(&wanted.id).await?;
        let was_applied = seen.is_some_and(Observed::has_our_fields);
        let (ignored, identity) = (wanted.ignored.clone(), wanted.identity.clone());
        let merged = self.interpret(wanted, move |interpreter| {
            let mut merged = interpreter.retain(&desired, live.as_ref())?;
            interpreter.keep_replicas(
                &mut merged,
                live.as_ref().unwrap_or(&Value::Null),
                is_autoscaled,
            );
            match (&live, ignored, identity) {
                (Some(live), Some(ignored), _) => {
                    fields::leave_to_member(&mut merged, live, &ignored)
                }
                (None, _, Some(identity)) => {
                    Interpreter::restore_identity(&mut merged, &identity.to_value());
                }
                _ => {}
            }
            fields::update::prepare(
                &mut merged,
                live.as_ref().unwrap_or(&Value::Null),
                was_applied,
            );
            Ok::<_, lua::Error>(merged)
        });
        Ok(merged.await?)
    }

    pub async fn read(&self, wanted: &DesiredObject, seen: Arc<Observed>) -> Interpretation {
        self.interpret(wanted, move |interpreter| {
            let object = seen.whole();
            let (status, health) = (interpreter.reflect(&object), interpreter.health(&object));
            Interpretation {
                status: status
                    .as_ref()
                    .ok()
                    .and_then(|status| status.as_ref().map(RawObject::from)),
                health: *health.as_ref().unwrap_or(&Health::Unknown),
                identity: interpreter.identity(&object).as_ref().map(RawObject::from),
                error: status.err().or(health.err()),
            }
        })
        .await
    }

    /// A script runs on another thread, so that one that loops stalls no probe and no other Work.
    async fn interpret<T: Send + 'static>(
        &self,
        wanted: &DesiredObject,
        ask: impl FnOnce(&Interpreter) -> T + Send + 'static,
    ) -> T {
        let (resource, scripts) = (&wanted.resource, self.customizations.all());
        let interpreter = Interpreter::new(&resource.api_version, &resource.kind, scripts, None)
            .with_scale(wanted.scale.clone())
            .awaiting_status(wanted.awaits_status);
        if !interpreter.has_scripts() {
            return ask(&interpreter);
        }
        match tokio::task::spawn_blocking(move || ask(&interpreter)).await {
            Ok(answer) => answer,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is stopping.
            Err(_) => std::future::pending().await,
        }
    }
}
