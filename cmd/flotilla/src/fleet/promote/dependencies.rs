//! What `promote --dependencies` brings along.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use flotilla_api::{ObjectId, ResourceInterpreterCustomization};
use flotilla_control::{Api, Query};
use flotilla_interpreter::Interpreter;
use flotilla_policy::labels;
use serde::Deserialize;
use serde_json::Value;

use super::{Hub, Source, get_object, is_managed, template_from, type_of};

/// The member's unmanaged objects that `root` refers to within its namespace, at any depth.
pub(super) async fn of(root: &Value, hub: &Hub, member: &Source) -> Result<Vec<Value>> {
    let scripts = hub.client.of::<ResourceInterpreterCustomization>().list(&Query::default()).await;
    let scripts = scripts.context("cannot list the hub's customizations")?;
    let scripts = Vec::from_iter(scripts.into_iter().map(Arc::new));
    let Some(namespace) = root["metadata"]["namespace"].as_str() else { return Ok(Vec::new()) };
    let (mut seen, mut found) = (BTreeSet::from_iter(ObjectId::of(root)), Vec::new());
    let mut unread = vec![root.clone()];
    while let Some(object) = unread.pop() {
        let (api_version, kind) = type_of(&object);
        let interpreter = Interpreter::new(api_version, kind, scripts.clone(), None);
        for wanted in interpreter.dependencies(&object)? {
            let id = wanted.id();
            let served =
                member.catalog.preferred(&id.group, &id.kind).map(|served| &served.resource);
            let is_local = id.namespace.as_deref().is_none_or(|other| other == namespace);
            let Some(resource) = served.filter(|served| served.is_namespaced && is_local) else {
                continue;
            };
            let query = match id.name.is_empty() {
                true => Query::namespace(namespace),
                false => Query::named(namespace, &id.name),
            };
            let listed = member.client.api(resource.clone()).list_whole(&query).await;
            for object in listed.with_context(|| format!("cannot read {id}"))? {
                let metadata = Deserialize::deserialize(&object["metadata"])?;
                let mut selector = wanted.label_selector.iter().filter(|_| id.name.is_empty());
                if selector.all(|selector| labels::matches(selector, &metadata))
                    && !is_managed(&object)
                    && ObjectId::of(&object).is_some_and(|id| seen.insert(id))
                {
                    unread.push(object.clone());
                    found.push(object);
                }
            }
        }
    }
    Ok(found)
}

/// Whether the hub lacks an object and would accept it. A different one of that name would
/// overwrite the member's, so it is an error.
pub(super) async fn is_absent(api: &Api, object: &Value) -> Result<bool> {
    let id = ObjectId::of(object).context("the member's answer is not an object")?;
    let Some(old) = get_object(api, &id).await? else {
        api.try_create(object).await.with_context(|| format!("the hub refuses {id}"))?;
        return Ok(true);
    };
    let content = |mut object: Value| {
        object["metadata"].take();
        object
    };
    ensure!(
        content(template_from(old)) == content(object.clone()),
        "the hub has a different {id}, which would overwrite the member's, so nothing was written"
    );
    Ok(false)
}
