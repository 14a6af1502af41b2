//! Paths and values of plaintext overriders that the selected kinds' schemas rule out.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{group_of, overrides::Operator, policy::ResourceSelector};
use flotilla_control::{Client, Resource, discovery::Catalog};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::{Facts, Rules, did_you_mean};

/// A CRD's schema may change.
const MAX_AGE: Duration = Duration::from_secs(60);

/// The hub's OpenAPI document for one API version, without its descriptions.
#[derive(Deserialize)]
pub struct Document {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    schemas: BTreeMap<String, Schema>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "$ref")]
    reference: Option<Box<str>>,
    all_of: Vec<Schema>,
    #[serde(rename = "type")]
    type_: Option<Box<str>>,
    properties: BTreeMap<String, Schema>,
    items: Option<Box<Schema>>,
    additional_properties: Option<Additional>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Kind>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Additional {
    Typed(Box<Schema>),
    Any(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

/// Fetches OpenAPI documents, and keeps them for a while.
pub struct Schemas {
    client: Client,
    known: Mutex<HashMap<String, (Instant, Arc<Document>)>>,
}

impl Schemas {
    pub fn new(client: Client) -> Self {
        Self { client, known: Mutex::default() }
    }

    /// By API version. A document that cannot be read is left out, and so is its check.
    pub async fn needed_by(
        &self,
        rules: &Rules<'_>,
        catalog: &Catalog,
    ) -> BTreeMap<String, Arc<Document>> {
        let mut documents = BTreeMap::new();
        if rules.overriders.iter().all(|rule| rule.plaintext.is_empty()) {
            return documents;
        }
        for selector in rules.selectors {
            if let Some(Resource { api_version, .. }) = served(selector, catalog) {
                documents
                    .extend(self.get(api_version).await.map(|found| (api_version.clone(), found)));
            }
        }
        documents
    }

    async fn get(&self, api_version: &str) -> Option<Arc<Document>> {
        self.known.lock().retain(|_, (fetched, _)| fetched.elapsed() < MAX_AGE);
        if let Some((_, document)) = self.known.lock().get(api_version) {
            return Some(document.clone());
        }
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let text = self.client.get_text(&format!("/openapi/v3/{root}/{api_version}")).await.ok()?;
        let document: Arc<Document> = Arc::new(serde_json::from_str(&text).ok()?);
        self.known.lock().insert(api_version.into(), (Instant::now(), document.clone()));
        Some(document)
    }
}

/// The hub reads every template in its kind's preferred version.
fn served<'a>(selector: &ResourceSelector, catalog: &'a Catalog) -> Option<&'a Resource> {
    Some(&catalog.preferred(group_of(&selector.api_version), &selector.kind)?.resource)
}

pub fn check(rules: &Rules, facts: &Facts) -> Vec<String> {
    let mut warnings = Vec::new();
    for resource in rules.selectors.iter().filter_map(|selector| served(selector, facts.catalog)) {
        let Some(document) = facts.schemas.get(&resource.api_version) else { continue };
        let mut schemas = document.components.schemas.values();
        let is_root = |schema: &&Schema| schema.kinds.iter().any(|own| own.kind == resource.kind);
        let Some(root) = schemas.find(is_root) else { continue };
        for edit in rules.overriders.iter().flat_map(|rule| &rule.plaintext) {
            let value = edit.value.as_ref().filter(|_| edit.operator != Operator::Remove);
            if let Err(why) = document.check_edit(root, &edit.path, value) {
                warnings.push(format!("in a {}, {why}", resource.kind));
            }
        }
    }
    warnings
}

impl Document {
    fn check_edit(&self, root: &Schema, path: &str, value: Option<&Value>) -> Result<(), String> {
        let (mut schema, mut at) = (root, String::new());
        for step in path.split('/').skip(1) {
            let name = step.replace("~1", "/").replace("~0", "~");
            let Some(inner) = self.inner(schema, &at, &name)? else { return Ok(()) };
            (schema, at) = (inner, format!("{at}/{step}"));
        }
        value.map_or(Ok(()), |value| self.check_value(schema, &at, value))
    }

    fn check_value(&self, schema: &Schema, at: &str, value: &Value) -> Result<(), String> {
        let expected = match (self.resolve(schema).type_.as_deref(), value) {
            (_, Value::Null) => None,
            (Some("integer"), _) if !value.is_i64() => Some("a whole number"),
            (Some("number"), _) if !value.is_number() => Some("a number"),
            (Some("boolean"), _) if !value.is_boolean() => Some("true or false"),
            (Some("string"), _) if !value.is_string() => Some("a string"),
            (Some("array"), _) if !value.is_array() => Some("a list"),
            (Some("object"), _) if !value.is_object() => Some("a map"),
            _ => None,
        };
        if let Some(expected) = expected {
            let hint = if value.is_string() { ", not a string" } else { "" };
            return Err(format!("{at} must be {expected}{hint}"));
        }
        let fields =
            value.as_object().into_iter().flatten().map(|(name, inner)| (name.clone(), inner));
        let items = value.as_array().into_iter().flatten().enumerate();
        for (name, inner) in fields.chain(items.map(|(index, item)| (index.to_string(), item))) {
            if let Some(schema) = self.inner(schema, at, &name)? {
                self.check_value(schema, &format!("{at}/{name}"), inner)?;
            }
        }
        Ok(())
    }

    /// The schema of a field or an item. `None` if it may be anything.
    fn inner<'a>(
        &'a self,
        schema: &'a Schema,
        at: &str,
        name: &str,
    ) -> Result<Option<&'a Schema>, String> {
        let schema = self.resolve(schema);
        match (
            schema.properties.get(name).or(schema.items.as_deref()),
            &schema.additional_properties,
        ) {
            (Some(inner), _) => Ok(Some(inner)),
            (_, Some(Additional::Typed(inner))) => Ok(Some(inner)),
            (_, Some(Additional::Any(_))) => Ok(None),
            _ if schema.keeps_unknown_fields
                || schema.properties.is_empty()
                || name.contains("${") =>
            {
                Ok(None)
            }
            _ => {
                let hint = did_you_mean(name, schema.properties.keys().map(String::as_str));
                Err(format!("{at}/{name} is not a field{hint}"))
            }
        }
    }

    fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        let own = schema.all_of.first().and_then(|only| only.reference.as_deref());
        let name = schema.reference.as_deref().or(own).and_then(|path| path.rsplit('/').next());
        name.and_then(|name| self.components.schemas.get(name)).unwrap_or(schema)
    }
}
