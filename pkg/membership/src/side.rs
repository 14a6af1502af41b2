//! Requests whose errors say which apiserver they were for.

use std::time::Duration;

use flotilla_api::{Cluster, MetaExt};
use flotilla_control::{Api, Client, ONLY_IF_ABSENT, Partial, Query};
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

/// The hub or the member.
pub struct Side {
    name: &'static str,
    pub client: Client,
}

impl Side {
    pub fn hub(route: &Route) -> Result<Self> {
        Self::new("the hub", route)
    }

    pub fn member(route: &Route) -> Result<Self> {
        Self::new("the member", route)
    }

    fn new(name: &'static str, route: &Route) -> Result<Self> {
        Ok(Self {
            name,
            client: Client::new(route).map_err(|cause| Error::Route { side: name, cause })?,
        })
    }

    pub fn failed(&self, action: String) -> impl FnOnce(flotilla_control::Error) -> Error + use<> {
        let side = self.name;
        move |cause| match cause {
            flotilla_control::Error::Unreachable(_) => Error::Unreachable { side, cause },
            _ => Error::Request { action, side, cause },
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        api: &Api,
        namespace: &str,
        name: &str,
    ) -> Result<Option<T>> {
        api.get(namespace, name)
            .await
            .map_err(self.failed(format!("read the {} {name}", api.resource().kind)))
    }

    pub async fn list<T: DeserializeOwned>(&self, api: &Api, namespace: &str) -> Result<Vec<T>> {
        let query = Query::namespace(namespace);
        api.list(&query).await.map_err(self.failed(format!("list {}", api.resource().plural)))
    }

    /// Deletes this very object, whatever has changed in it.
    pub async fn delete(&self, api: &Api, object: &ObjectMeta) -> Result<()> {
        let any_version = ObjectMeta { resource_version: None, ..object.clone() };
        api.delete(&any_version).await.map(drop).map_err(self.failed(format!(
            "delete the {} {}",
            api.resource().kind,
            object.name()
        )))
    }

    pub async fn delete_named(&self, api: &Api, namespace: &str, name: &str) -> Result<()> {
        match self.get::<Partial>(api, namespace, name).await? {
            Some(object) => self.delete(api, &object.metadata).await,
            None => Ok(()),
        }
    }

    /// Returns whether this very object went within `limit`.
    pub async fn await_gone(
        &self,
        api: &Api,
        object: &ObjectMeta,
        limit: Duration,
    ) -> Result<bool> {
        let gone =
            poll(limit, || async { Ok(self.current(api, object).await?.is_none().then_some(())) });
        Ok(gone.await?.is_some())
    }

    /// Creates an object, or sets these fields of the one that exists.
    pub async fn ensure(&self, api: &Api, object: &Value) -> Result<()> {
        let [namespace, name] = ["namespace", "name"]
            .map(|field| object["metadata"][field].as_str().unwrap_or_default());
        let what = format!("the {} {name}", api.resource().kind);
        if let Some(old) = self
            .get::<Partial>(api, namespace, name)
            .await?
            .filter(|old| old.metadata.is_deleting())
            && !self.await_gone(api, &old.metadata, DELETION_WAIT).await?
        {
            return Err(Error::Timeout(format!("{what} to finish being deleted")));
        }
        api.apply(object).await.map(drop).map_err(self.failed(format!("write {what}")))
    }

    /// As [`ensure`](Self::ensure), for fields that depend on what others write at the same time.
    pub async fn revise<T: DeserializeOwned + kube::Resource>(
        &self,
        api: &Api,
        namespace: &str,
        name: &str,
        revised: impl Fn(Option<&T>) -> Value,
    ) -> Result<()> {
        let attempt = || async {
            let old: Option<T> = self.get(api, namespace, name).await?;
            let version = old.as_ref().and_then(|old| old.meta().resource_version.as_deref());
            let mut object = revised(old.as_ref().filter(|old| !old.meta().is_deleting()));
            object["metadata"]["resourceVersion"] = version.unwrap_or(ONLY_IF_ABSENT).into();
            match self.ensure(api, &object).await {
                Err(Error::Request { cause, .. }) if cause.is_conflict() => Ok(None),
                written => written.map(Some),
            }
        };
        despite_conflicts(&format!("the {} {name}", api.resource().kind), attempt).await
    }

    /// Patches the newest version of this very object, unless it is gone.
    pub async fn edit(
        &self,
        api: &Api,
        object: &ObjectMeta,
        patch: impl Fn(&ObjectMeta) -> Value,
    ) -> Result<()> {
        let what = format!("the {} {}", api.resource().kind, object.name());
        let attempt = || async {
            let Some(current) = self.current(api, object).await? else { return Ok(Some(())) };
            match api.patch(&current, patch(&current)).await {
                Err(error) if error.is_conflict() || error.is_absent(object.name()) => Ok(None),
                patched => patched.map(|_| Some(())).map_err(self.failed(format!("update {what}"))),
            }
        };
        despite_conflicts(&what, attempt).await
    }

    async fn current(&self, api: &Api, object: &ObjectMeta) -> Result<Option<ObjectMeta>> {
        let found: Option<Partial> = self.get(api, object.namespace(), object.name()).await?;
        Ok(found.map(|found| found.metadata).filter(|found| found.uid == object.uid))
    }

    pub async fn cluster_id(&self) -> Result<String> {
        flotilla_sync::cluster_id(&self.client)
            .await
            .map_err(self.failed("read the Namespace kube-system".into()))
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>> {
        match self.list(&self.client.of::<Cluster>(), "").await {
            Err(Error::Request { cause, .. }) if cause.code() == Some(404) => Err(Error::NotAHub),
            listed => listed,
        }
    }

    pub async fn hub_id(&self) -> Result<String> {
        flotilla_sync::hub_id(&self.client)
            .await
            .map_err(self.failed("read the hub's ID".into()))?
            .ok_or(Error::NotAHub)
    }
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
