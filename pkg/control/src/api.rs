use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId};
use futures::stream::BoxStream;
use http::{HeaderValue, Method};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use crate::{Client, Error, Resource, Result, nesting};

/// The name under which Flotilla owns fields.
pub const FIELD_MANAGER: &str = "flotilla";

/// No stored object has this resourceVersion, so an apply that carries it creates an absent
/// object and conflicts with an existing one.
pub const ONLY_IF_ABSENT: &str = "1";

const PAGE_SIZE: u32 = 500;
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Which objects a list or watch covers, and how much of each.
#[derive(Clone, Default)]
pub struct Query {
    /// Empty for all namespaces.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
    /// In place of the usual size.
    pub page_size: Option<u32>,
}

impl Query {
    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// Just one object, which a role may allow by name.
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { fields: format!("metadata.name={name}"), ..Self::namespace(namespace) }
    }
}

#[derive(Clone, Copy)]
pub enum WriteVerb {
    Create,
    Merge,
    StrategicMerge,
}

/// An object of any kind, read for its metadata alone.
#[derive(Clone, Deserialize)]
pub struct Partial {
    pub metadata: ObjectMeta,
}

/// One page of a list. The items stay unparsed, so one bad object cannot spoil the rest.
#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    pub metadata: ListMeta,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

/// Requests on one resource. The namespace is ignored for cluster-scoped ones.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
    pub(crate) resource: Arc<Resource>,
}

impl Api {
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// Differs for any two lists that one client and its cluster proxies can ask for.
    pub fn list_id(&self, query: &Query) -> Result<String> {
        let (base, path) = (self.client.base(), self.resource.query_path(query, &[])?);
        Ok(format!("{base}{path} {}", query.metadata_only))
    }

    /// `None` only when the apiserver says that this object does not exist.
    pub async fn get<T: DeserializeOwned>(&self, namespace: &str, name: &str) -> Result<Option<T>> {
        let path = self.resource.object_path(namespace, name)?;
        absent_as_none(self.client.get_json(&path, JSON).await, name)
    }

    pub async fn list<T: DeserializeOwned>(&self, query: &Query) -> Result<Vec<T>> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let text = match self.page(query, &next).await {
                Err(error) if error.is_expired() => {
                    objects.clear();
                    self.unpaged(query).await?
                }
                text => text?,
            };
            let page: Page = serde_json::from_str(&text)?;
            for item in page.items.iter().flatten() {
                objects.push(nesting::parse(item.get())?);
            }
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// As [`list`](Self::list), and fills in apiVersion and kind, which a built-in kind's list items lack.
    pub async fn list_whole(&self, query: &Query) -> Result<Vec<Value>> {
        let mut objects = self.list(query).await?;
        objects.iter_mut().for_each(|object| self.name_kind(object));
        Ok(objects)
    }

    pub async fn create(&self, object: &impl Serialize) -> Result<Value> {
        parsed(self.post(object, "").await)
    }

    /// A dry-run create: the apiserver validates the object and stores nothing.
    pub async fn try_create(&self, object: &impl Serialize) -> Result<Value> {
        parsed(self.post(object, "?dryRun=All").await)
    }

    /// As [`try_create`](Self::try_create), and an unknown field is an error, as it is to kubectl.
    pub async fn try_create_strictly(&self, object: &impl Serialize) -> Result<Value> {
        parsed(self.post(object, "?dryRun=All&fieldValidation=Strict").await)
    }

    /// Replaces an object, provided that it still has the resourceVersion given in it.
    pub async fn update(&self, object: &impl Serialize) -> Result<Value> {
        let object = self.body(object)?;
        self.write(Method::PUT, &self.address(&object)?, JSON, &object).await
    }

    /// A dry-run [`update`](Self::update).
    pub async fn try_update(&self, object: &impl Serialize) -> Result<Value> {
        let object = self.body(object)?;
        let path = format!("{}?dryRun=All", self.address(&object)?);
        self.write(Method::PUT, &path, JSON, &object).await
    }

    /// Server-side apply, taking every field in `object` from whoever owns it.
    pub async fn apply(&self, object: &impl Serialize) -> Result<Value> {
        self.apply_value(serde_json::to_value(object)?).await
    }

    /// As [`apply`](Self::apply), without a copy.
    pub async fn apply_value(&self, mut object: Value) -> Result<Value> {
        self.prepare(&mut object)?;
        let path = format!("{}?fieldManager={FIELD_MANAGER}&force=true", self.address(&object)?);
        let body = serde_json::to_vec(&std::mem::take(&mut object))?;
        parsed(self.client.write(Method::PATCH, &path, "application/apply-patch+yaml", body).await)
    }

    /// Sends a user's object or patch under another field manager. An unknown field is an error.
    pub async fn write_as(
        &self,
        manager: &str,
        verb: WriteVerb,
        id: &ObjectId,
        body: &Value,
        is_dry_run: bool,
    ) -> Result<Value> {
        let namespace = id.namespace.as_deref().unwrap_or_default();
        let object = self.resource.object_path(namespace, &id.name)?;
        let (method, path, content_type) = match verb {
            WriteVerb::Create => (Method::POST, self.resource.collection_path(namespace)?, JSON),
            WriteVerb::Merge => (Method::PATCH, object, MERGE_PATCH),
            WriteVerb::StrategicMerge => {
                (Method::PATCH, object, "application/strategic-merge-patch+json")
            }
        };
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let path = format!("{path}?fieldManager={manager}&fieldValidation=Strict{dry_run}");
        self.write(method, &path, content_type, body).await
    }

    /// Sends a merge patch. If `seen` has a resourceVersion, the object must still have it.
    pub async fn patch(&self, seen: &ObjectMeta, patch: Value) -> Result<Value> {
        self.patch_at(seen, "", patch).await
    }

    /// As [`patch`](Self::patch), with `suffix` after the object's path: a subresource or a query.
    pub async fn patch_at(
        &self,
        seen: &ObjectMeta,
        suffix: &str,
        mut patch: Value,
    ) -> Result<Value> {
        if let Some(version) = &seen.resource_version {
            patch["metadata"]["resourceVersion"] = json!(version);
        }
        let path = format!("{}{suffix}", self.path_of(seen)?);
        self.write(Method::PATCH, &path, MERGE_PATCH, &patch).await
    }

    /// Merges `status` into the object's status, provided that its UID is unchanged.
    pub async fn patch_status(&self, seen: &ObjectMeta, status: Value) -> Result<Value> {
        let patch = json!({"metadata": {"uid": seen.uid}, "status": status});
        self.write(Method::PATCH, &format!("{}/status", self.path_of(seen)?), MERGE_PATCH, &patch)
            .await
    }

    /// Replaces the whole status, provided that the object has not changed since `seen`. Returns
    /// the reply as text.
    pub async fn replace_status(
        &self,
        seen: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<String> {
        let patch = serde_json::to_vec(&json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]))?;
        let path = format!("{}/status", self.path_of(seen)?);
        self.client.write(Method::PATCH, &path, "application/json-patch+json", patch).await
    }

    /// As [`replace_status`](Self::replace_status), for a custom resource and a caller with the right
    /// to update its status. It costs the apiserver a fifth less, since no spec is sent or patched.
    pub async fn update_status(
        &self,
        seen: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<String> {
        let Resource { api_version, kind, .. } = &*self.resource;
        // Metadata that is left out would lose its owners in `managedFields`.
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": seen, "status": status});
        let path = format!("{}/status", self.path_of(seen)?);
        self.client.write(Method::PUT, &path, JSON, serde_json::to_vec(&object)?).await
    }

    /// Deletes the object, provided that its UID and, if `seen` has one, its resourceVersion are
    /// unchanged. An object that is already gone is no error.
    pub async fn delete(&self, seen: &ObjectMeta) -> Result<Option<Value>> {
        self.delete_within(seen, None).await
    }

    /// As [`delete`](Self::delete), with no grace period.
    pub async fn delete_now(&self, seen: &ObjectMeta) -> Result<Option<Value>> {
        self.delete_within(seen, Some(0)).await
    }

    /// POSTs to a subresource, such as a Pod's `binding`.
    pub async fn create_subresource(
        &self,
        of: &ObjectMeta,
        subresource: &str,
        body: &Value,
    ) -> Result<Value> {
        self.write(Method::POST, &format!("{}/{subresource}", self.path_of(of)?), JSON, body).await
    }

    /// The text of a [`Page`].
    pub(crate) async fn page(&self, query: &Query, next: &str) -> Result<String> {
        let size = query.page_size.unwrap_or(PAGE_SIZE).to_string();
        self.get_list(query, &[("limit", &size), ("continue", next)]).await
    }

    /// The whole list as one [`Page`], for a link so slow that continue tokens expire.
    pub(crate) async fn unpaged(&self, query: &Query) -> Result<String> {
        self.get_list(query, &[]).await
    }

    /// The resourceVersion that a list would have now.
    pub(crate) async fn current_version(&self, query: &Query) -> Result<Option<u64>> {
        let query = Query { metadata_only: true, ..query.clone() };
        let text = self.get_list(&query, &[("limit", "1")]).await?;
        let page: Page = serde_json::from_str(&text)?;
        Ok(page.metadata.resource_version.and_then(|version| version.parse().ok()))
    }

    async fn get_list(&self, query: &Query, parameters: &[(&str, &str)]) -> Result<String> {
        let path = self.resource.query_path(query, parameters)?;
        self.client.get(&path, if query.metadata_only { METADATA_LIST } else { JSON }).await
    }

    pub(crate) async fn watch(
        &self,
        query: &Query,
        after: &str,
        lasting: Duration,
    ) -> Result<(BoxStream<'static, Result<String>>, Option<HeaderValue>)> {
        let seconds = lasting.as_secs().to_string();
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", after),
            ("timeoutSeconds", &seconds),
        ];
        let accept = if query.metadata_only { METADATA } else { JSON };
        self.client.open_stream(&self.resource.query_path(query, &parameters)?, accept).await
    }

    /// Fills in apiVersion and kind, which list items and our internal types lack.
    pub(crate) fn name_kind(&self, object: &mut Value) {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.resource.api_version.as_str().into());
            fields.insert("kind".into(), self.resource.kind.as_str().into());
        }
    }

    async fn delete_within(
        &self,
        seen: &ObjectMeta,
        grace_seconds: Option<u32>,
    ) -> Result<Option<Value>> {
        let options = json!({
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": seen.uid(), "resourceVersion": seen.resource_version},
        });
        let reply = self.write(Method::DELETE, &self.path_of(seen)?, JSON, &options).await;
        absent_as_none(reply, seen.name())
    }

    /// Returns the reply as text.
    pub(crate) async fn post(&self, object: &impl Serialize, query: &str) -> Result<String> {
        let (path, body) = {
            let object = self.body(object)?;
            let path = self.resource.collection_path(text(&object, "namespace"))?;
            (path, serde_json::to_vec(&object)?)
        };
        self.client.write(Method::POST, &format!("{path}{query}"), JSON, body).await
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value> {
        parsed(self.client.write(method, path, content_type, serde_json::to_vec(body)?).await)
    }

    fn body(&self, object: &impl Serialize) -> Result<Value> {
        let mut object = serde_json::to_value(object)?;
        self.prepare(&mut object).map(|()| object)
    }

    /// For an object that is about to be written whole.
    fn prepare(&self, object: &mut Value) -> Result<()> {
        self.name_kind(object);
        if nesting::may_be_truncated(object) { Err(Error::TooDeep) } else { Ok(()) }
    }

    fn address(&self, object: &Value) -> Result<String> {
        self.resource.object_path(text(object, "namespace"), text(object, "name"))
    }

    fn path_of(&self, object: &ObjectMeta) -> Result<String> {
        self.resource.object_path(object.namespace(), object.name())
    }
}

/// A text field of an object's metadata, or the empty string.
pub(crate) fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

fn parsed(reply: Result<String>) -> Result<Value> {
    Ok(nesting::parse_value(&reply?)?)
}

fn absent_as_none<T>(result: Result<T>, name: &str) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_absent(name) => Ok(None),
        other => other.map(Some),
    }
}
