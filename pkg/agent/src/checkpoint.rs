//! The agent's copy of what the hub last told it, from which it works after a restart while cut off.
//!
//! Each Work is one Secret in the agent's namespace, since any manifest may hold a password. One more
//! has the Cluster, the customizations and the webhooks, and without that one the others are not used.

mod entry;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use flotilla_api::{
    Cluster, MetaExt, RawObject, ResourceInterpreterCustomization as Customization,
    ResourceInterpreterWebhookConfiguration as Configuration, Work,
};
use flotilla_control::{Api, Client, Key, Partial, Query, Result};
use flotilla_sync::WorkCheckpoint;
use futures::future::BoxFuture;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use parking_lot::Mutex;
use serde_json::json;
use tracing::warn;

use self::entry::Entry;

/// The type of the checkpoint's Secrets.
pub const SECRET_TYPE: &str = "flotilla.io/checkpoint";
/// The annotations of each Secret, so that a start while in contact reads no data.
const DIGEST: &str = "flotilla.io/digest";
const WORK: &str = "flotilla.io/work";
const FINISHED: &str = "flotilla.io/finished";

pub struct Checkpoint {
    secrets: Api,
    /// The agent's own Secret, which owns the others.
    owner: ObjectMeta,
    /// The agent's name in the hub, which each registration changes.
    user: String,
    is_allowed: bool,
    /// By the Secret's name.
    stored: Mutex<HashMap<String, Stored>>,
    has_warned: AtomicBool,
}

struct Stored {
    digest: String,
    work: Option<Key>,
    finished: Option<RawObject>,
}

/// All that a worker needs of the hub.
pub struct Contents {
    pub cluster: Cluster,
    pub customizations: Vec<Customization>,
    pub webhooks: Vec<Configuration>,
    pub works: Vec<Work>,
}

/// Selects the checkpoint's Secrets in the agent's namespace.
pub fn query(namespace: &str) -> Query {
    let fields = format!("type={SECRET_TYPE}");
    Query { fields, metadata_only: true, ..Query::namespace(namespace) }
}

impl Checkpoint {
    pub async fn open(member: &Client, owner: &ObjectMeta, user: &str) -> Result<Self> {
        let secrets = member.of::<Secret>();
        let listed = match secrets.list::<Partial>(&query(owner.namespace())).await {
            Err(error) if error.code() == Some(403) => {
                warn!(%error, "the agent keeps no checkpoint, so a restart while cut off leaves drift unrepaired");
                None
            }
            listed => Some(listed?),
        };
        let this = Self {
            secrets,
            owner: owner.clone(),
            user: user.into(),
            is_allowed: listed.is_some(),
            stored: Mutex::default(),
            has_warned: AtomicBool::new(false),
        };
        for Partial { metadata } in listed.into_iter().flatten() {
            // Its owner was deleted, and the garbage collector is about to delete it too.
            if !metadata.owner_references.iter().flatten().any(|its| its.uid == owner.uid()) {
                continue;
            }
            let mut stored = Stored {
                digest: metadata.annotation(DIGEST).unwrap_or_default().into(),
                work: metadata
                    .annotation(WORK)
                    .and_then(|key| key.split_once('/'))
                    .map(|(namespace, name)| Key::new(namespace, name)),
                finished: None,
            };
            if metadata.annotation(FINISHED).is_some() {
                stored.finished = this.read(metadata.name()).await?.and_then(Entry::into_finished);
            }
            this.stored.lock().insert(metadata.name().into(), stored);
        }
        Ok(this)
    }

    /// `None` if the agent has not heard from its hub since it was registered, or has been dismissed.
    pub async fn load(&self) -> Result<Option<Contents>> {
        let names = Vec::from_iter(self.stored.lock().keys().cloned());
        let (mut root, mut works) = (None, Vec::new());
        for name in names {
            match self.read(&name).await? {
                Some(Entry::Cluster { user, cluster, customizations, webhooks }) => {
                    root = (user == self.user).then_some((*cluster, customizations, webhooks))
                }
                Some(Entry::Work { work, .. }) => works.push(*work),
                None => {
                    warn!(secret = name, "skipping a part of the checkpoint that is unreadable")
                }
            }
        }
        Ok(root.map(|(cluster, customizations, webhooks)| Contents {
            cluster,
            customizations,
            webhooks,
            works,
        }))
    }

    pub fn works(&self) -> Vec<Key> {
        self.stored.lock().values().filter_map(|stored| stored.work.clone()).collect()
    }

    pub async fn save_cluster(
        &self,
        cluster: &Cluster,
        scripts: &[Arc<Customization>],
        webhooks: &[Arc<Configuration>],
    ) -> Result<()> {
        self.write(None, Entry::of_cluster(&self.user, cluster, scripts, webhooks)).await
    }

    /// The record of a finished Job stays, since the hub may never have heard of it.
    pub async fn clear(&self) -> Result<()> {
        self.delete(&entry::name(None)).await?;
        for work in self.works().into_iter().filter(|work| self.finished_copy(work).is_none()) {
            self.delete(&entry::name(Some(&work))).await?;
        }
        Ok(())
    }

    async fn read(&self, name: &str) -> Result<Option<Entry>> {
        let secret = self.secrets.get::<Secret>(self.owner.namespace(), name).await?;
        Ok(secret.and_then(|secret| Entry::decode(&secret.data?)))
    }

    async fn write(&self, work: Option<Key>, entry: Entry) -> Result<()> {
        let (name, text) = (entry::name(work.as_ref()), serde_json::to_vec(&entry)?);
        let stored = Stored { digest: entry::digest(&text), work, finished: entry.into_finished() };
        if !self.is_allowed
            || self.stored.lock().get(&name).is_some_and(|old| old.digest == stored.digest)
        {
            return Ok(());
        }
        let mut metadata = ObjectMeta::default();
        metadata.set_annotation(DIGEST, Some(&stored.digest));
        metadata.set_annotation(WORK, stored.work.as_ref().map(Key::to_string).as_deref());
        metadata.set_annotation(FINISHED, stored.finished.as_ref().map(|_| "true"));
        let owner = json!({"apiVersion": "v1", "kind": "Secret", "name": self.owner.name(), "uid": self.owner.uid()});
        let secret = json!({
            "metadata": {
                "namespace": self.owner.namespace(),
                "name": name,
                "annotations": metadata.annotations,
                "ownerReferences": [owner],
            },
            "type": SECRET_TYPE,
            "data": entry::encode(&text),
        });
        // If no reply comes, either version may be stored.
        let unknown = Stored { digest: String::new(), work: stored.work.clone(), finished: None };
        self.stored.lock().entry(name.clone()).or_insert(unknown).digest.clear();
        match self.secrets.apply_value(secret).await {
            Ok(_) => drop(self.stored.lock().insert(name, stored)),
            // A quota, a policy or a Work that is too large must not stop the delivery.
            Err(error) if error.is_too_large() || matches!(error.code(), Some(400 | 403 | 422)) => {
                if !self.has_warned.swap(true, Ordering::Relaxed) {
                    warn!(%error, "the checkpoint is incomplete, so a restart while cut off leaves some drift unrepaired");
                }
                self.delete(&name).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result<()> {
        if !self.stored.lock().contains_key(name) {
            return Ok(());
        }
        if let Some(Partial { metadata }) = self.secrets.get(self.owner.namespace(), name).await? {
            self.secrets.delete(&metadata).await?;
        }
        self.stored.lock().remove(name);
        Ok(())
    }
}

impl WorkCheckpoint for Checkpoint {
    fn has(&self, work: &Key) -> bool {
        self.stored.lock().contains_key(&entry::name(Some(work)))
    }

    fn finished_copy(&self, work: &Key) -> Option<RawObject> {
        self.stored.lock().get(&entry::name(Some(work)))?.finished.clone()
    }

    fn save<'a>(
        &'a self,
        work: &'a Work,
        finished: Option<RawObject>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.write(Some(Key::of(&work.metadata)), Entry::of_work(work, finished)))
    }

    fn remove<'a>(&'a self, work: &'a Key) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { self.delete(&entry::name(Some(work))).await })
    }
}
