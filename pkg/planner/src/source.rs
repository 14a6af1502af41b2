//! The inputs from which a template's Works are rendered.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId};
use flotilla_interpreter::Interpreter;
use flotilla_policy::{Override, overrides::Secrets};

use crate::{
    NotLoaded, Template, View,
    render::{self, Renderer},
    restart, usage,
};

/// One version of a template, with its overrides. A rollout gives different clusters different ones.
pub(crate) struct Source {
    pub template: Template,
    pub overrides: Vec<Arc<Override>>,
    pub secrets: Secrets,
    /// The objects that the template names.
    pub references: Vec<ObjectId>,
    /// The ConfigMaps and Secrets whose changes restart its Pods.
    pub configs: Vec<restart::Config>,
}

impl Source {
    /// The template and its overrides as the hub has them now.
    pub fn live(
        view: &dyn View,
        template: &Template,
        interpreter: &Interpreter,
    ) -> Result<Self, NotLoaded> {
        let overrides = view.overrides_over(template.metadata.namespace());
        let secrets = render::secrets(view, &overrides)?;
        Self::new(view, template.clone(), interpreter, overrides, secrets)
    }

    pub fn new(
        view: &dyn View,
        template: Template,
        interpreter: &Interpreter,
        overrides: Vec<Arc<Override>>,
        secrets: Secrets,
    ) -> Result<Self, NotLoaded> {
        let references = usage::references(interpreter, &template.manifest.to_value());
        let configs = restart::configs(view, &template, &references)?;
        Ok(Self { template, overrides, secrets, references, configs })
    }

    pub fn renderer<'a>(&'a self, interpreter: &'a Interpreter) -> Renderer<'a> {
        let Self { template, overrides, secrets, .. } = self;
        let generation = template.metadata.generation;
        Renderer { template, interpreter, overrides, secrets, cron_job: None, generation }
    }
}
