//! Removing a deleted Cluster, and saying what that waits for.

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{APPLIED, Condition, REMOVED},
    keys::finalizer,
    names,
};
use flotilla_control::{Client, Result};
use k8s_openapi::api::core::v1::Namespace;
use tracing::warn;

use crate::{
    Manager,
    clusters::set_condition,
    messages::first_few,
    state::{
        Caches, Recorder, WorkWriter,
        work_writer::{self, Withdrawal, is_preserved},
    },
};

pub struct Removal {
    client: Client,
    caches: Arc<Caches>,
    writer: Arc<WorkWriter>,
    events: Arc<Recorder>,
}

impl Removal {
    pub fn new(manager: &mut Manager) -> Self {
        Self {
            client: manager.client.clone(),
            caches: manager.shared(),
            writer: manager.shared(),
            events: manager.shared(),
        }
    }

    /// Does one step of the removal. The deletion of each Work, and of the namespace, enqueues the next.
    pub async fn advance(&self, cluster: &Cluster) -> Result<()> {
        let Caches { clusters, templates, .. } = &*self.caches;
        let namespace = names::execution_namespace(cluster.metadata.name());
        let works = self.caches.works.in_namespace(&namespace);
        let live = works.iter().filter(|work| !work.metadata.is_deleting());
        self.writer.withdraw_all(live.cloned().collect(), Withdrawal::ClusterLeaving).await?;
        self.leave_data(cluster, &works).await?;
        let (reason, message) = match templates.namespace(&namespace) {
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
                let message = || format!("removed {namespace}");
                self.events.note(cluster, "RemoveExecutionSpaceSucceed", message);
                return Ok(());
            }
            None => return clusters.remove_finalizer(&cluster.metadata, finalizer::CLUSTER).await,
        };
        let waiting = Condition::new(REMOVED, false, reason, message);
        set_condition(clusters, cluster, waiting, None).await
    }

    /// Leaves retained data and its dependencies in the member, unmanaged.
    pub async fn leave_data(&self, cluster: &Cluster, works: &[Arc<Work>]) -> Result<()> {
        for work in works.iter().filter(|work| work.is_retained() && !is_preserved(work)) {
            self.writer.preserve_needs(work, |_| true).await?;
            self.writer.preserve(work).await?;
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
        let store = &self.caches.works;
        let mut works = store.in_namespace(namespace);
        works.retain(|work| work.metadata.has_finalizer(finalizer::WORK));
        let subjects =
            works.iter().filter(|work| !work.is_plumbing()).flat_map(|work| work.subjects());
        self.report_left_behind(cluster, "the member is not Ready", &Vec::from_iter(subjects));
        let releases =
            works.iter().map(|work| store.remove_finalizer(&work.metadata, finalizer::WORK));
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
