//! Removing a deleted Cluster, and saying what that waits for.

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{APPLIED, Condition, REMOVED},
    keys::finalizer,
    names,
};
use flotilla_control::{Client, Result, Store};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;
use tracing::warn;

use crate::{
    Manager,
    clusters::set_condition,
    messages::first_few,
    state::{
        Recorder, TemplateCaches, WorkWriter,
        work_writer::{self, Withdrawal},
    },
};

pub struct Removal {
    client: Client,
    clusters: Arc<Store<Cluster>>,
    works: Arc<Store<Work>>,
    templates: Arc<TemplateCaches>,
    writer: Arc<WorkWriter>,
    events: Arc<Recorder>,
}

impl Removal {
    pub fn new(manager: &mut Manager) -> Self {
        Self {
            client: manager.client.clone(),
            clusters: manager.store(),
            works: manager.store(),
            templates: manager.shared(),
            writer: manager.shared(),
            events: manager.shared(),
        }
    }

    /// Does one step of the removal. The deletion of each Work, and of the namespace, enqueues the next.
    pub async fn advance(&self, cluster: &Cluster) -> Result<()> {
        let namespace = names::execution_namespace(cluster.metadata.name());
        let works = self.works.in_namespace(&namespace);
        let live = works.iter().filter(|work| !work.metadata.is_deleting());
        self.writer.withdraw_all(live.cloned().collect(), Withdrawal::ClusterLeaving).await?;
        self.leave_data_of(cluster, &works).await?;
        let (reason, message) = match self.templates.namespace(&namespace) {
            _ if !works.is_empty() && !cluster.is_ready() => {
                return self.abandon(cluster, &namespace).await;
            }
            _ if !works.is_empty() => ("AwaitingWithdrawal", withdrawal_message(cluster, &works)),
            Some(existing) if existing.metadata.is_deleting() => (
                "AwaitingNamespace",
                format!("it waits for the hub's Namespace {namespace} to be emptied"),
            ),
            Some(existing) => {
                self.client.of::<Namespace>().delete(&existing.metadata).await?;
                self.events.note(cluster, "RemoveExecutionSpaceSucceed", || {
                    format!("removed {namespace}")
                });
                return Ok(());
            }
            None => {
                return self.clusters.remove_finalizer(&cluster.metadata, finalizer::CLUSTER).await;
            }
        };
        set_condition(
            &self.clusters,
            cluster,
            Condition::new(REMOVED, false, reason, message),
            None,
        )
        .await
    }

    /// Leaves retained data and its dependencies in the member, unmanaged.
    pub async fn leave_data(&self, cluster: &Cluster) -> Result<()> {
        let works = self.works.in_namespace(&names::execution_namespace(cluster.metadata.name()));
        self.leave_data_of(cluster, &works).await
    }

    async fn leave_data_of(&self, cluster: &Cluster, works: &[Arc<Work>]) -> Result<()> {
        let is_pending = |work: &&Arc<Work>| {
            work.is_retained() && work.spec.preserve_resources_on_deletion != Some(true)
        };
        for work in works.iter().filter(is_pending) {
            self.writer.preserve_needs(work, |_| true).await?;
            let preserve = json!({"spec": {"preserveResourcesOnDeletion": true}});
            self.works.patch(&work.metadata, preserve).await?;
            self.report_left_behind(cluster, "they hold data", &work.subjects());
        }
        Ok(())
    }

    fn report_left_behind(&self, cluster: &Cluster, why: &str, objects: &[ObjectId]) {
        let objects = Vec::from_iter(objects.iter().map(ObjectId::to_string));
        for object in &objects {
            warn!(cluster = cluster.metadata.name(), object, why, "left behind");
        }
        if !objects.is_empty() {
            let message = format!("{why}, so these are left behind: {}", first_few(&objects));
            self.events.warn(cluster, "ObjectsLeftBehind", &message);
        }
    }

    /// Removes the Works' finalizers, for a member that cannot be asked to delete their objects.
    async fn abandon(&self, cluster: &Cluster, namespace: &str) -> Result<()> {
        let mut works = self.works.in_namespace(namespace);
        works.retain(|work| work.metadata.has_finalizer(finalizer::WORK));
        let subjects =
            works.iter().filter(|work| !work.is_plumbing()).flat_map(|work| work.subjects());
        self.report_left_behind(cluster, "the member is not Ready", &Vec::from_iter(subjects));
        let releases =
            works.iter().map(|work| self.works.remove_finalizer(&work.metadata, finalizer::WORK));
        work_writer::all(releases.collect()).await.map(drop)
    }
}

/// The message has no count, or each deleted Work would cost a status write.
fn withdrawal_message(cluster: &Cluster, works: &[Arc<Work>]) -> String {
    let refused =
        works.iter().find_map(|work| work.condition(APPLIED).filter(|applied| !applied.holds()));
    let detail = refused.map(|applied| format!(" ({})", applied.message)).unwrap_or_default();
    let exit = format!("`flotilla unjoin {} --force` leaves them behind", cluster.metadata.name());
    format!("it waits for the member to remove what was placed there{detail}; {exit}")
}
