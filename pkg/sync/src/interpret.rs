//! Asking what a member's object means, by script or by the built-in rules.

use std::{panic::resume_unwind, sync::Arc, time::Duration};

use flotilla_api::{
    RawObject,
    keys::label,
    work::{Health, ManifestStatus},
};
use flotilla_control::Client;
use flotilla_interpreter::{Interpreter, lua};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    ExecutionSpace, Probing, Webhooks, autoscalers::Autoscalers, desired::DesiredObject, fields,
    observed::Observed, problem::Failure, unschedulable::UnschedulablePods,
};

/// Runs the interpreter on one member's objects.
pub struct ObjectInterpreter {
    space: Arc<ExecutionSpace>,
    pub autoscalers: Autoscalers,
    pub unschedulable: UnschedulablePods,
}

/// What there is to say of one object.
pub struct Report {
    /// Its entry in its Work's status.
    pub entry: ManifestStatus,
    /// The first script that failed on it.
    pub script_error: Option<lua::Error>,
    /// When time alone will change the entry.
    pub recheck: Option<Duration>,
}

impl ObjectInterpreter {
    pub fn new(member: &Client, space: &Arc<ExecutionSpace>, probing: Probing) -> Self {
        let autoscalers = Autoscalers::new(member, space.clone());
        Self { space: space.clone(), autoscalers, unschedulable: UnschedulablePods::new(probing) }
    }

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
            let observed = live.as_ref().unwrap_or(&Value::Null);
            interpreter.keep_replicas(&mut merged, observed, is_autoscaled);
            match (&live, ignored, identity) {
                (Some(live), Some(ignored), _) => {
                    fields::leave_to_member(&mut merged, live, &ignored)
                }
                (None, _, Some(identity)) => {
                    Interpreter::restore_identity(&mut merged, &identity.to_value());
                }
                _ => {}
            }
            fields::update::prepare(&mut merged, observed, was_applied);
            Ok::<_, lua::Error>(merged)
        });
        Ok(merged.await.ok_or(Failure::AwaitsWebhook)??)
    }

    /// `None` while a webhook has yet to respond.
    pub async fn report(&self, wanted: &DesiredObject, seen: Arc<Observed>) -> Option<Report> {
        let (identifier, earlier) = (wanted.identifier(), wanted.identity.clone());
        let (id, overdue) = (wanted.id.clone(), self.unschedulable.overdue());
        let is_autoscaled = !self.autoscalers.store.about(&id).is_empty();
        let may_keep_count = is_autoscaled
            || wanted.manifest["metadata"]["labels"][label::RETAIN_REPLICAS] == "true";
        let desired = may_keep_count.then(|| wanted.manifest.clone());
        self.interpret(wanted, move |interpreter| {
            let object = seen.whole();
            let (status, health) = (interpreter.reflect(&object), interpreter.health(&object));
            let unschedulable = overdue.of(&id, &object, Timestamp::now());
            let entry = ManifestStatus {
                identifier,
                status: status.as_ref().ok().and_then(Option::as_ref).map(RawObject::from),
                health: Some(*health.as_ref().unwrap_or(&Health::Unknown)),
                identity: interpreter.identity(&object).as_ref().map(RawObject::from).or(earlier),
                retained_replicas: desired
                    .and_then(|own| interpreter.kept_replicas(&own, &object, is_autoscaled)),
                unschedulable_replicas: unschedulable.replicas,
            };
            Report {
                entry,
                script_error: status.err().or(health.err()),
                recheck: unschedulable.recheck,
            }
        })
        .await
    }

    /// A script runs on another thread, so that one that loops stalls no probe and no other Work.
    async fn interpret<T: Send + 'static>(
        &self,
        wanted: &DesiredObject,
        ask: impl FnOnce(&Interpreter) -> T + Send + 'static,
    ) -> Option<T> {
        let (resource, scripts) = (&wanted.resource, self.space.hub.customizations.all());
        let interpreter = Interpreter::new(&resource.api_version, &resource.kind, scripts, None)
            .with_scale(wanted.scale.clone())
            .awaiting_status(wanted.awaits_status);
        let interpreter = self.space.hub.webhooks.extend(interpreter);
        if !interpreter.has_extensions() {
            return Some(ask(&interpreter));
        }
        let (queue, work) = (self.space.queue.clone(), wanted.work.clone());
        let requeue = move |delay| queue.add_after(work, delay);
        let decide = move || Webhooks::decide(requeue, || ask(&interpreter)).map(|own| own.outcome);
        match tokio::task::spawn_blocking(decide).await {
            Ok(answer) => answer,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is stopping.
            Err(_) => std::future::pending().await,
        }
    }
}
