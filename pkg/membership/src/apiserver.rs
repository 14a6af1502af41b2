//! Requests whose errors say which apiserver they were for.

use std::time::Duration;

use flotilla_api::{Cluster, MetaExt};
use flotilla_control::{Client, ONLY_IF_ABSENT, Partial, Query};
use flotilla_link::Route;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, serde::de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(100);
/// How long an object that is being deleted may take to go.
pub const DELETION_WAIT: Duration = Duration::from_secs(60);
/// How often a write is tried while controllers keep changing its object. It is a count, since on
/// a slow link one try can outlast any time that would do elsewhere.
const CONFLICT_TRIES: usize = 50;

/// A Kubernetes type, such as `Secret`.
pub trait Kind: kube::Resource<DynamicType = (), Scope: 'static> + DeserializeOwned {}
impl<K: kube::Resource<DynamicType = (), Scope: 'static> + DeserializeOwned> Kind for K {}

/// A client for the hub or for the member.
pub struct Apiserver {
    name: &'static str,
    pub client: Client,
}

impl Apiserver {
    pub fn hub(route: &Route) -> Result<Self> {
        Self::new("the hub", route)
    }

    pub fn member(route: &Route) -> Result<Self> {
        Self::new("the member", route)
    }

    fn new(name: &'static str, route: &Route) -> Result<Self> {
        let client = Client::new(route).map_err(|cause| Error::Route { side: name, cause })?;
        Ok(Self { name, client })
    }

    pub fn failed(&self, action: &str) -> impl FnOnce(flotilla_control::Error) -> Error + use<> {
        let (side, action) = (self.name, action.into());
        move |cause| match cause {
            flotilla_control::Error::Unreachable(_) => Error::Unreachable { side, cause },
            _ => Error::Request { action, side, cause },
        }
    }

    pub async fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        let found = self.client.of::<K>().get(namespace, name).await;
        found.map_err(self.failed(&format!("read {}", describe::<K>(name))))
    }

    /// As [`get`](Self::get), but decodes only the metadata.
    pub async fn metadata<K: Kind>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<ObjectMeta>> {
        let found = self.client.of::<K>().get::<Partial>(namespace, name).await;
        let found = found.map_err(self.failed(&format!("read {}", describe::<K>(name))))?;
        Ok(found.map(|found| found.metadata))
    }

    pub async fn list<K: Kind>(&self, namespace: &str) -> Result<Vec<K>> {
        let listed = self.client.of::<K>().list(&Query::namespace(namespace)).await;
        listed.map_err(self.failed(&format!("list {}", K::plural(&()))))
    }

    /// Deletes this very object, whatever has changed in it.
    pub async fn delete<K: Kind>(&self, object: &ObjectMeta) -> Result<()> {
        let any_version = ObjectMeta { resource_version: None, ..object.clone() };
        let deleted = self.client.of::<K>().delete(&any_version).await;
        deleted.map(drop).map_err(self.failed(&format!("delete {}", describe::<K>(object.name()))))
    }

    pub async fn delete_named<K: Kind>(&self, namespace: &str, name: &str) -> Result<()> {
        match self.metadata::<K>(namespace, name).await? {
            Some(object) => self.delete::<K>(&object).await,
            None => Ok(()),
        }
    }

    /// Returns whether this very object went within [`DELETION_WAIT`].
    pub async fn await_gone<K: Kind>(&self, object: &ObjectMeta) -> Result<bool> {
        let is_gone = || async { Ok(self.current::<K>(object).await?.is_none().then_some(())) };
        Ok(poll(DELETION_WAIT, is_gone).await?.is_some())
    }

    /// Creates an object, or sets these fields of the one that exists.
    pub async fn ensure<K: Kind>(&self, object: &Value) -> Result<()> {
        let [namespace, name] = ["namespace", "name"]
            .map(|field| object["metadata"][field].as_str().unwrap_or_default());
        let what = describe::<K>(name);
        if let Some(old) = self.metadata::<K>(namespace, name).await?.filter(MetaExt::is_deleting)
            && !self.await_gone::<K>(&old).await?
        {
            return Err(Error::Timeout(format!("{what} to finish being deleted")));
        }
        let applied = self.client.of::<K>().apply(object).await;
        applied.map(drop).map_err(self.failed(&format!("write {what}")))
    }

    /// As [`ensure`](Self::ensure), for fields that depend on what others write at the same time.
    pub async fn revise<K: Kind>(
        &self,
        namespace: &str,
        name: &str,
        revised: impl Fn(Option<&K>) -> Value,
    ) -> Result<()> {
        let attempt = || async {
            let old = self.get::<K>(namespace, name).await?;
            let version = old.as_ref().and_then(|old| old.meta().resource_version.as_deref());
            let mut object = revised(old.as_ref().filter(|old| !old.meta().is_deleting()));
            object["metadata"]["resourceVersion"] = version.unwrap_or(ONLY_IF_ABSENT).into();
            match self.ensure::<K>(&object).await {
                Err(Error::Request { cause, .. }) if cause.is_conflict() => Ok(None),
                written => written.map(Some),
            }
        };
        despite_conflicts(&describe::<K>(name), attempt).await
    }

    /// Patches the newest version of this very object, unless it is gone.
    pub async fn edit<K: Kind>(
        &self,
        object: &ObjectMeta,
        patch: impl Fn(&ObjectMeta) -> Value,
    ) -> Result<()> {
        let what = describe::<K>(object.name());
        let attempt = || async {
            let Some(current) = self.current::<K>(object).await? else { return Ok(Some(())) };
            match self.client.of::<K>().patch(&current, patch(&current)).await {
                Ok(_) => Ok(Some(())),
                Err(error) if error.is_conflict() || error.is_absent(object.name()) => Ok(None),
                Err(error) => Err(self.failed(&format!("update {what}"))(error)),
            }
        };
        despite_conflicts(&what, attempt).await
    }

    async fn current<K: Kind>(&self, object: &ObjectMeta) -> Result<Option<ObjectMeta>> {
        let found = self.metadata::<K>(object.namespace(), object.name()).await?;
        Ok(found.filter(|found| found.uid == object.uid))
    }

    pub async fn cluster_id(&self) -> Result<String> {
        let id = flotilla_sync::cluster_id(&self.client).await;
        id.map_err(self.failed("read the Namespace kube-system"))
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>> {
        match self.list("").await {
            Err(Error::Request { cause, .. }) if cause.code() == Some(404) => Err(Error::NotAHub),
            listed => listed,
        }
    }

    pub async fn cluster(&self, name: &str) -> Result<Option<Cluster>> {
        Ok(self.clusters().await?.into_iter().find(|cluster| cluster.metadata.name() == name))
    }

    pub async fn hub_id(&self) -> Result<String> {
        let id = flotilla_sync::hub_id(&self.client).await;
        id.map_err(self.failed("read the hub's ID"))?.ok_or(Error::NotAHub)
    }
}

fn describe<K: Kind>(name: &str) -> String {
    format!("the {} {name}", K::kind(&()))
}

/// `attempt` gives `None` after a conflict.
async fn despite_conflicts<F: Future<Output = Result<Option<()>>>>(
    what: &str,
    attempt: impl Fn() -> F,
) -> Result<()> {
    for _ in 0..CONFLICT_TRIES {
        if attempt().await?.is_some() {
            return Ok(());
        }
        sleep(POLL).await;
    }
    Err(Error::Timeout(format!("{what} to stop changing")))
}

/// Asks until there is an answer, or `limit` has passed.
pub async fn poll<T, F: Future<Output = Result<Option<T>>>>(
    limit: Duration,
    ask: impl Fn() -> F,
) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let answer = ask().await?;
        if answer.is_some() || started.elapsed() >= limit {
            return Ok(answer);
        }
        sleep(POLL).await;
    }
}
