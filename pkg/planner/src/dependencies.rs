//! Finding a template's transitive dependencies.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{MetaExt, ObjectId, binding::Dependency, keys::annotation};
use flotilla_policy::{Policy, labels};

use crate::{NotLoaded, RenderError, Scope, Template, View};

/// The list must fit in a binding's and a Work's annotations.
const MAX_OBJECTS: usize = 500;
const MAX_DEPTH: usize = 16;
const NOT_SHARED: &str = "an object in another namespace must exist, and be selected by the same \
    policy or have this namespace in its annotation flotilla.io/shared-with";

/// A template's direct and transitive dependencies.
#[derive(Debug, Default)]
pub struct DependencyClosure {
    /// Every reference that may be followed, whether or not its object exists.
    pub listed: Vec<Dependency>,
    /// The existing objects that the template itself refers to.
    pub direct: BTreeSet<ObjectId>,
    /// The existing objects at any depth.
    pub found: BTreeSet<ObjectId>,
    /// The references that may not be followed, and why.
    pub refused: Vec<(ObjectId, &'static str)>,
}

impl DependencyClosure {
    /// The objects that are named and do not exist. Each is sent once it does.
    pub fn missing(&self) -> impl Iterator<Item = ObjectId> {
        let ids = self.listed.iter().map(Dependency::id);
        ids.filter(|id| !id.name.is_empty() && !self.found.contains(id))
    }

    /// Whether a refused object would be sent once it is marked as shared.
    pub(crate) fn awaits_sharing(&self) -> bool {
        self.refused.iter().any(|(_, why)| *why == NOT_SHARED)
    }
}

pub(crate) enum WalkError {
    NotLoaded(NotLoaded),
    Failed(RenderError),
}

/// Whether a resolved reference matches `template`.
pub(crate) fn refers_to(dependency: &Dependency, template: &Template) -> bool {
    let (wanted, id) = (dependency.id(), template.id());
    match dependency.label_selector.as_ref().filter(|_| wanted.name.is_empty()) {
        Some(selector) => {
            wanted == ObjectId { name: String::new(), ..id }
                && labels::matches(selector, &template.metadata)
                && !template.candidate().is_helm_release()
        }
        None => wanted == id,
    }
}

/// A resolved reference, with the object that makes it and the existing objects that it matches.
pub(crate) struct Reference<'a> {
    pub dependency: &'a Dependency,
    from: &'a Template,
    targets: &'a [Arc<Template>],
}

impl Reference<'_> {
    /// Why `policy` may not follow this reference, if it may not. The author of an object in one
    /// namespace must not get another namespace's Secret sent just by naming it.
    pub fn refusal(&self, policy: &Policy) -> Option<&'static str> {
        let (from, to) = (&self.from.metadata.namespace, &self.dependency.namespace);
        if policy.is_namespaced() {
            let is_outside = *to != policy.metadata.namespace;
            return is_outside
                .then_some("only a ClusterPropagationPolicy reaches outside the namespace");
        }
        let (from, _) = from.as_ref().zip(to.as_ref()).filter(|(from, to)| from != to)?;
        let is_shared = |target: &Arc<Template>| {
            let granted = target.metadata.annotation(annotation::SHARED_WITH).unwrap_or_default();
            policy.selects(target.candidate()).is_some()
                || granted.split(',').any(|namespace| [from, "*"].contains(&namespace.trim()))
        };
        // A listed selector would go on to match objects that are not shared.
        if self.dependency.id().name.is_empty() {
            return Some("a label selector does not reach into another namespace");
        }
        (!self.targets.iter().any(is_shared)).then_some(NOT_SHARED)
    }
}

/// Finds a template's dependencies, and theirs in turn.
pub(crate) struct DependencyWalk<'a> {
    pub view: &'a dyn View,
    /// The policy or binding that asked for the dependencies.
    pub requester: String,
    /// Why a reference may not be followed, if it may not.
    pub refusal: &'a dyn Fn(&Reference) -> Option<&'static str>,
}

impl DependencyWalk<'_> {
    pub fn run(&self, root: &Template) -> Result<DependencyClosure, WalkError> {
        let mut closure = DependencyClosure::default();
        let mut visited = self.visit(root, &mut vec![root.id()], &mut closure);
        if let Err(WalkError::Failed(error)) = &mut visited {
            error.involved = closure.found.iter().cloned().collect();
        }
        visited.map(|()| closure)
    }

    /// `path` leads from the root to `template`.
    fn visit(
        &self,
        template: &Template,
        path: &mut Vec<ObjectId>,
        closure: &mut DependencyClosure,
    ) -> Result<(), WalkError> {
        let interpreter = self.view.interpreter(&template.api_version, &template.kind);
        let references = interpreter.dependencies(&template.manifest.to_value());
        for reference in references.map_err(|error| WalkError::Failed(error.into()))? {
            for next in self.follow(reference, template, closure).map_err(WalkError::NotLoaded)? {
                let id = next.id();
                if path.len() == 1 {
                    closure.direct.insert(id.clone());
                }
                let is_cycle = path.contains(&id);
                path.push(id.clone());
                if is_cycle {
                    let steps: Vec<_> = path.iter().map(ObjectId::to_string).collect();
                    let cause = format!("the dependencies form a cycle: {}", steps.join(" -> "));
                    return Err(self.error("DependencyCycle", cause));
                }
                if closure.found.insert(id) && path.len() <= MAX_DEPTH {
                    self.visit(&next, path, closure)?;
                }
                if path.len() > MAX_DEPTH || closure.found.len() > MAX_OBJECTS {
                    return Err(self.too_many());
                }
                path.pop();
            }
            if closure.listed.len() + closure.refused.len() > MAX_OBJECTS {
                return Err(self.too_many());
            }
        }
        Ok(())
    }

    /// Records one reference of `from`, and returns the other objects that it resolves to.
    fn follow(
        &self,
        mut reference: Dependency,
        from: &Template,
        closure: &mut DependencyClosure,
    ) -> Result<Vec<Arc<Template>>, NotLoaded> {
        let written = reference.id();
        let scope = self.view.load(&written.group, &written.kind)?;
        reference.namespace = match scope {
            Scope::Cluster => None,
            _ => written.namespace.or_else(|| from.metadata.namespace.clone()),
        };
        let id = reference.id();
        let mut objects = match id.name.is_empty() {
            true => self.view.templates_like(&id),
            false => self.view.template(&id).into_iter().collect(),
        };
        objects.retain(|object| {
            refers_to(&reference, object)
                && !object.metadata.is_deleting()
                && object.id() != from.id()
        });
        let is_own = |object: &Arc<Template>| !object.may_leave(self.view);
        let is_reserved = !flotilla_policy::is_within_reach(&id)
            || (!id.name.is_empty() && objects.iter().any(is_own));
        let refusal = match is_reserved {
            true => Some("it never leaves the hub"),
            false => (self.refusal)(&Reference { dependency: &reference, from, targets: &objects }),
        };
        let Some(refusal) = refusal else {
            if !closure.listed.contains(&reference) {
                closure.listed.push(reference);
            }
            objects.retain(|object| !is_own(object));
            return Ok(objects);
        };
        if !closure.refused.iter().any(|(other, _)| *other == id) {
            closure.refused.push((id, refusal));
        }
        Ok(Vec::new())
    }

    fn too_many(&self) -> WalkError {
        let cause = format!("the dependencies exceed {MAX_OBJECTS} objects or {MAX_DEPTH} levels");
        self.error("TooManyDependencies", cause)
    }

    fn error(&self, reason: &'static str, cause: String) -> WalkError {
        WalkError::Failed(RenderError::new(reason, &self.requester, cause))
    }
}
