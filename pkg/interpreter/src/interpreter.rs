use std::sync::Arc;

use flotilla_api::{
    ResourceInterpreterCustomization as Customization, ResourceInterpreterWebhookConfiguration,
    binding::{ClusterReport, Component, Dependency, ReplicaRequirements, TargetCluster},
    selector::LabelSelector,
    work::Health,
};
use serde_json::{Value, json};

use crate::{
    Definition, Report, Scale, aggregate, components, data, defaults, dependencies,
    extensions::{Extension, Extensions},
    health, json,
    lua::{Operation, Result},
    operators::{self, Rules},
    replicas, retain, selection, service, status,
    webhook::Caller,
};

/// Interprets the objects of one kind and API version: replicas, dependencies, health and status.
#[derive(Default)]
pub struct Interpreter {
    extensions: Extensions,
    definition: Option<Arc<Definition>>,
    /// Replaces the definition in a worker, which receives only this and `awaits_status`.
    scale: Option<Scale>,
    /// See `scale`.
    awaits_status: bool,
}

/// The replicas and resources that an object needs from clusters.
#[derive(Debug, Default, PartialEq)]
pub struct Demand {
    /// `None` for a kind that has no replicas, or that has components.
    pub replicas: Option<i32>,
    pub requirements: Option<ReplicaRequirements>,
    pub components: Vec<Component>,
}

impl Interpreter {
    pub fn new(
        api_version: &str,
        kind: &str,
        customizations: Vec<Arc<Customization>>,
        definition: Option<Arc<Definition>>,
    ) -> Self {
        let extensions = Extensions::new(api_version, kind, customizations);
        Self { extensions, definition, ..Self::default() }
    }

    pub fn with_webhooks(
        mut self,
        all: &[Arc<ResourceInterpreterWebhookConfiguration>],
        caller: Arc<dyn Caller>,
    ) -> Self {
        self.extensions.add_webhooks(all, caller);
        self
    }

    pub fn with_scale(self, scale: Option<Scale>) -> Self {
        Self { scale, ..self }
    }

    pub fn awaiting_status(self, awaits_status: bool) -> Self {
        Self { awaits_status, ..self }
    }

    /// Whether a custom resource is healthy only once its status says so.
    pub fn awaits_status(&self, object: &Value) -> bool {
        self.awaits_status || self.definition.iter().any(|crd| crd.declares_state(object))
    }

    /// Where a custom resource has its replicas.
    pub fn scale(&self, object: &Value) -> Option<&Scale> {
        self.definition.as_ref().and_then(|crd| crd.scale(object)).or(self.scale.as_ref())
    }

    /// The replicas that the scale subresource gives, if the kind has one.
    pub fn scale_replicas(&self, object: &Value) -> Option<i32> {
        let pointer = match json::group_kind(object) {
            ("apps", "Deployment" | "ReplicaSet" | "StatefulSet")
            | ("", "ReplicationController") => "/spec/replicas",
            _ => &self.scale(object)?.wanted,
        };
        Some(replicas::clamp(object.pointer(pointer).map_or(0, json::number)))
    }

    /// The selector of the Pods of a member's object, which should have its status.
    pub fn pod_selector(&self, object: &Value) -> Option<LabelSelector> {
        let declared = self.definition.as_ref().and_then(|crd| crd.selector(object));
        declared.and_then(selection::parse_selector).or_else(|| selection::pod_selector(object))
    }

    /// Whether a script or a webhook has a say, so that a call may be slow and its result anything.
    pub fn has_extensions(&self) -> bool {
        !self.extensions.is_empty()
    }

    pub fn has_replica_extension(&self) -> bool {
        self.extensions.first(Operation::Replicas).is_some()
    }

    pub fn demand(&self, object: &Value) -> Result<Demand> {
        let declared =
            self.extensions.ask::<(Option<Vec<_>>,)>(Operation::Components, &[object])?;
        let declared = declared.map(|(components,)| components.unwrap_or_default());
        if let Some(components) = declared.clone().filter(|own| !own.is_empty()) {
            return Ok(Demand { components, ..Demand::default() });
        }
        let (replicas, requirements) = match self.extensions.ask(Operation::Replicas, &[object])? {
            Some((count, requirements)) => (Some(replicas::clamp(count)), requirements),
            None => {
                let count = self.replicas(object);
                (count, count.and_then(|_| replicas::requirements(object)))
            }
        };
        let is_unknown = declared.is_none() && replicas.is_none();
        let components = if is_unknown { components::of(object) } else { Vec::new() };
        Ok(Demand { replicas, requirements, components })
    }

    /// False if no override could give an object of this kind a [`demand`](Self::demand).
    pub fn may_have_replicas(&self, object: &Value) -> bool {
        let is_custom = data::is_custom(json::group_kind(object).0);
        is_custom || self.has_extensions() || replicas::count(object).is_some()
    }

    fn replicas(&self, object: &Value) -> Option<i32> {
        let scaled = || object.pointer(&self.scale(object)?.wanted)?.as_i64();
        replicas::count(object)
            .or_else(|| scaled().map(replicas::clamp))
            .or_else(|| self.rules(object).replicas(object))
    }

    /// Cuts an object down to `cluster`'s part of a division. `uid` is the template's.
    pub fn assign(
        &self,
        object: &mut Value,
        cluster: &str,
        division: &[TargetCluster],
        uid: &str,
    ) -> Result<()> {
        let target = division.iter().find(|target| target.name == cluster);
        let Some(share) = target.and_then(|target| target.replicas) else { return Ok(()) };
        let scale = self.scale(object);
        if let Some(revised) =
            self.extensions.rewrite(Operation::Revise, &[object, &json!(share)])?
        {
            *object = revised;
        } else if let Some(field) = scale.and_then(|scale| object.pointer_mut(&scale.wanted)) {
            *field = share.into();
        } else if replicas::count(object).is_some() {
            replicas::assign(object, cluster, division, uid);
        } else if self.rules(object).replicas(object).is_some() {
            self.rules(object).set_replicas(object, share);
        } else if let Some(counter) = self.extensions.first(Operation::Replicas) {
            // Each cluster would otherwise run all the replicas.
            let cause = "it counts replicas, but dividing them needs a ReviseReplica too";
            return Err(counter.fail(Operation::Replicas, cause));
        }
        Ok(())
    }

    /// The number of replicas, for an object that has one and whose scripts work.
    pub fn count(&self, object: &Value) -> Option<i32> {
        self.demand(object).ok()?.replicas
    }

    /// Sets what [`count`](Self::count) reads, if that can be done.
    pub fn set_count(&self, object: &mut Value, replicas: Option<i32>) {
        let whole = [TargetCluster { name: String::new(), replicas }];
        let _ = self.assign(object, "", &whole, "");
    }

    /// The object's references. A namespaced one that gives no namespace is in the object's.
    pub fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>> {
        Ok(self
            .extensions
            .dependencies(object)?
            .unwrap_or_else(|| self.built_in_dependencies(object)))
    }

    /// What can be said of an object's dependencies where no policy asks for them. A webhook is not
    /// called for that: Karmada would not, so it may not be able to answer.
    pub fn known_dependencies(&self, object: &Value) -> Vec<Dependency> {
        match self.extensions.first(Operation::Dependencies) {
            Some(Extension::Script(_)) => self.dependencies(object).unwrap_or_default(),
            _ => self.built_in_dependencies(object),
        }
    }

    fn built_in_dependencies(&self, object: &Value) -> Vec<Dependency> {
        [dependencies::of(object), self.rules(object).inputs(object)].concat()
    }

    /// Whether the object stands for data or a cloud resource, which a move would lose.
    pub fn is_stateful(&self, object: &Value) -> bool {
        self.rules(object).is_stateful()
    }

    /// The manifest, with those values of the member's object that an apply must not undo.
    pub fn retain(&self, desired: &Value, observed: Option<&Value>) -> Result<Value> {
        if let Some(observed) = observed
            && let Some(mut scripted) =
                self.extensions.rewrite(Operation::Retain, &[desired, observed])?
        {
            retain::ordinals(&mut scripted, observed);
            return Ok(scripted);
        }
        let mut merged = desired.clone();
        let rules = self.rules(observed.unwrap_or(desired));
        let observed = observed.unwrap_or(&Value::Null);
        retain::ordinals(&mut merged, observed);
        retain::pull_secrets(&mut merged, observed);
        rules.retain(&mut merged, observed);
        retain::ca_bundles::keep(&mut merged, observed);
        service::keep(&mut merged, observed);
        defaults::drop_absent(&mut merged, observed);
        Ok(merged)
    }

    /// The fields by which a member's object names something outside the cluster, if it has any.
    pub fn identity(&self, observed: &Value) -> Option<Value> {
        self.rules(observed).identity(observed)
    }

    /// Gives a manifest the [`identity`](Self::identity) of a copy that was deleted.
    pub fn restore_identity(desired: &mut Value, identity: &Value) {
        retain::set_all(desired, &[], identity);
    }

    /// Keeps the member's replica count, if the template asks for that or an autoscaler there owns
    /// it. `observed` is null before the copy exists.
    pub fn keep_replicas(&self, desired: &mut Value, observed: &Value, is_autoscaled: bool) {
        retain::replicas(desired, observed, self.replicas_pointer(desired), is_autoscaled);
    }

    /// The count that [`keep_replicas`](Self::keep_replicas) keeps, if it does.
    pub fn kept_replicas(
        &self,
        desired: &Value,
        observed: &Value,
        is_autoscaled: bool,
    ) -> Option<i32> {
        let pointer = self.replicas_pointer(desired);
        retain::members_replicas(desired, observed, pointer, is_autoscaled).map(replicas::clamp)
    }

    fn replicas_pointer(&self, object: &Value) -> &str {
        self.scale(object).map_or("/spec/replicas", |scale| &scale.wanted)
    }

    /// The part of a member object's status that travels to the hub.
    pub fn reflect(&self, object: &Value) -> Result<Option<Value>> {
        Ok(
            match self.extensions.ask::<(serde_json::Map<_, _>,)>(Operation::Reflect, &[object])? {
                Some((status,)) => (!status.is_empty()).then(|| status.into()),
                None => status::reflect(object).map(|status| self.rules(object).trim(status)),
            },
        )
    }

    pub fn health(&self, object: &Value) -> Result<Health> {
        let is_healthy = match self.extensions.ask(Operation::Health, &[object])? {
            Some((is_healthy,)) => Some(is_healthy),
            None => self.rules(object).is_ready(object),
        };
        let judge = || {
            operators::state::health(object).unwrap_or_else(|| {
                health::of(
                    object,
                    self.scale(object),
                    self.awaits_status(object) || self.rules(object).awaits_status(),
                )
            })
        };
        Ok(is_healthy.map_or_else(judge, health::from_bool))
    }

    /// The status that a template should have. A script is given `items`, as its binding lists them.
    pub fn aggregate(
        &self,
        template: &Value,
        reports: &[Report],
        items: &[ClusterReport],
    ) -> Result<Value> {
        if self.extensions.first(Operation::Aggregate).is_none() {
            return Ok(aggregate::status(template, reports, self.definition.as_deref()));
        }
        let items = if items.is_empty() { Value::Null } else { json!(items) };
        let aggregated = self.extensions.rewrite(Operation::Aggregate, &[template, &items])?;
        Ok(aggregated.map_or(Value::Null, |object| object["status"].clone()))
    }

    /// The merge patch that sets the template's status to [`aggregate`](Self::aggregate)'s result, if they differ.
    pub fn status_patch(template: &Value, aggregated: &Value) -> Option<Value> {
        json::merge_patch(&template["status"], aggregated).filter(Value::is_object)
    }

    fn rules(&self, object: &Value) -> Rules {
        Rules::of(object, self.definition.as_deref())
    }
}

#[cfg(test)]
mod tests;
