//! The users' scripts and webhooks for one kind. For each operation, a script comes before a webhook.

use std::sync::{Arc, OnceLock};

use flotilla_api::{
    ResourceInterpreterCustomization as Customization, ResourceInterpreterWebhookConfiguration,
    binding::Dependency,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    lua::{self, Error, Operation, Result},
    webhook::{Caller, Hook},
};

#[derive(Default)]
pub struct Extensions {
    api_version: String,
    kind: String,
    /// Sorted by name.
    scripts: Vec<Arc<Customization>>,
    hooks: Vec<(Hook, Arc<dyn Caller>)>,
    /// A script's timeout, kept so that the script is not run again for each cluster.
    timeout: OnceLock<Error>,
}

#[derive(Clone, Copy)]
pub enum Extension<'a> {
    Script(&'a Customization),
    Webhook(&'a Hook, &'a dyn Caller),
}

impl Extension<'_> {
    pub fn fail(self, operation: Operation, cause: &str) -> Error {
        match self {
            Self::Script(script) => Error::new(script, operation, cause),
            Self::Webhook(hook, caller) => {
                let error = Error::of_webhook(hook, operation, cause);
                caller.failed(&error);
                error
            }
        }
    }
}

impl Extensions {
    pub fn new(api_version: &str, kind: &str, mut scripts: Vec<Arc<Customization>>) -> Self {
        scripts.retain(|script| {
            script.spec.target.api_version == api_version && script.spec.target.kind == kind
        });
        scripts.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Self { api_version: api_version.into(), kind: kind.into(), scripts, ..Self::default() }
    }

    pub fn add_webhooks(
        &mut self,
        all: &[Arc<ResourceInterpreterWebhookConfiguration>],
        caller: Arc<dyn Caller>,
    ) {
        let hooks = Hook::all(all, &self.api_version, &self.kind);
        self.hooks.extend(hooks.into_iter().map(|hook| (hook, caller.clone())));
    }

    pub fn is_empty(&self) -> bool {
        self.scripts.is_empty() && self.hooks.is_empty()
    }

    fn scripts_for(&self, operation: Operation) -> impl Iterator<Item = Extension<'_>> {
        let scripts = self.scripts.iter().filter(move |script| operation.source(script).is_some());
        scripts.map(|script| Extension::Script(script))
    }

    /// Of several for one operation, the first by name counts.
    pub fn first(&self, operation: Operation) -> Option<Extension<'_>> {
        let hook = || {
            self.hooks
                .iter()
                .find(|(hook, _)| hook.covers(operation, &self.api_version, &self.kind))
        };
        let hook = || hook().map(|(hook, caller)| Extension::Webhook(hook, &**caller));
        self.scripts_for(operation).next().or_else(hook)
    }

    /// The results of the operation, as a tuple, if anything here does it.
    pub fn ask<T: DeserializeOwned>(
        &self,
        operation: Operation,
        arguments: &[&Value],
    ) -> Result<Option<T>> {
        self.first(operation).map(|first| self.call(first, operation, arguments)).transpose()
    }

    /// What all the scripts name, or else the first webhook.
    pub fn dependencies(&self, object: &Value) -> Result<Option<Vec<Dependency>>> {
        let operation = Operation::Dependencies;
        let Some(first) = self.first(operation) else { return Ok(None) };
        let is_vague = |dependency: &Dependency| {
            dependency.id().name.is_empty() && dependency.label_selector.is_none()
        };
        let mut all = Vec::new();
        for extension in [first].into_iter().chain(self.scripts_for(operation).skip(1)) {
            let (some,): (Option<Vec<Dependency>>,) = self.call(extension, operation, &[object])?;
            all.extend(some.unwrap_or_default());
            if all.iter().any(is_vague) {
                return Err(
                    extension.fail(operation, "each dependency needs a name or a labelSelector")
                );
            }
        }
        Ok(Some(all))
    }

    /// As [`ask`](Self::ask), for an operation that returns its first argument, changed.
    pub fn rewrite(&self, operation: Operation, arguments: &[&Value]) -> Result<Option<Value>> {
        let Some(extension) = self.first(operation) else { return Ok(None) };
        let (object,): (Value,) = self.call(extension, operation, arguments)?;
        let identity = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"];
        let is_same = |given: &&Value| {
            identity.iter().all(|pointer| given.pointer(pointer) == object.pointer(pointer))
        };
        let has_only_strings = |field: &str| match &object["metadata"][field] {
            Value::Object(entries) => entries.values().all(Value::is_string),
            other => other.is_null(),
        };
        let cause = if !arguments.first().is_some_and(is_same) {
            "it must return the object that it was given"
        } else if !["labels", "annotations"].into_iter().all(has_only_strings) {
            "it leaves malformed metadata: labels and annotations must be strings"
        } else {
            return Ok(Some(object));
        };
        Err(extension.fail(operation, cause))
    }

    fn call<T: DeserializeOwned>(
        &self,
        extension: Extension,
        operation: Operation,
        arguments: &[&Value],
    ) -> Result<T> {
        let script = match extension {
            Extension::Script(script) => script,
            Extension::Webhook(hook, caller) => {
                let results = hook.call(caller, operation, arguments);
                let malformed = |error| format!("its response is malformed: {error}");
                let results =
                    results.and_then(|results| serde_json::from_value(results).map_err(malformed));
                return results.map_err(|cause| extension.fail(operation, &cause));
            }
        };
        if let Some(error) = self.timeout.get().filter(|error| error.operation == operation) {
            return Err(error.clone());
        }
        lua::call(script, operation, arguments).inspect_err(|error| {
            if error.is_timeout() {
                self.timeout.get_or_init(|| error.clone());
            }
        })
    }
}
