//! The running sync workers.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, Work,
    cluster::SecretReference,
    condition::{Condition, READY},
};
use flotilla_control::{Key, Result};
use flotilla_planner::render;
use flotilla_sync::Worker;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::tokens::Renewal;
use crate::{Hub, ways::Line};

#[derive(Default)]
pub struct Members(Mutex<HashMap<String, (Connection, Worker)>>);

struct Connection {
    line: Arc<Line>,
    /// Those that the renewal writes to.
    secrets: Vec<SecretReference>,
    _renewal: AbortOnDropHandle<Infallible>,
}

impl Members {
    /// Returns whether the cluster has a worker.
    pub fn notify(&self, cluster: &str, work: &Key) -> bool {
        self.0.lock().get(cluster).inspect(|(_, worker)| worker.notify(work.clone())).is_some()
    }

    pub fn owes_report(&self, work: &Work) -> bool {
        let workers = self.0.lock();
        let worker = workers.get(render::cluster_of(work));
        worker.is_some_and(|(_, worker)| worker.owes_report(&Key::of(&work.metadata)))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str, &Worker)) {
        self.0.lock().iter().for_each(|(cluster, (_, worker))| visit(cluster, worker));
    }

    pub fn stop(&self, cluster: &str) {
        self.0.lock().remove(cluster);
    }
}

impl Hub {
    /// Starts the cluster's worker, or replaces it if the way to the member has changed.
    pub(super) async fn tend_worker(&self, cluster: &Cluster) -> Result<()> {
        let name = cluster.metadata.name();
        let way = self.ways.get(name).filter(|way| way.cluster_uid == cluster.metadata.uid());
        // Each change of the way brings another turn.
        let Some(way) = way else {
            self.members.stop(name);
            return Ok(());
        };
        match way.line {
            _ if way.generation < cluster.metadata.generation => {}
            Ok(line) => {
                // Started under the lock, so that no Work can change unannounced in between.
                let mut workers = self.members.0.lock();
                let secrets = Vec::from_iter(cluster.secrets().cloned());
                let is_current =
                    |own: &Connection| Arc::ptr_eq(&own.line, &line) && own.secrets == secrets;
                if !workers.get(name).is_some_and(|(own, _)| is_current(own)) {
                    let (view, client) = (self.view.clone(), line.client.behind(&self.fence));
                    let renewal = Renewal {
                        hub: self.client.clone(),
                        hub_id: self.view.id.to_string(),
                        member: client.clone(),
                        line: line.clone(),
                    };
                    let renewal = AbortOnDropHandle::new(tokio::spawn(renewal.run(cluster)));
                    let worker =
                        Worker::start(view, &cluster.metadata, client, self.settings.probing);
                    workers.insert(
                        name.into(),
                        (Connection { line, secrets, _renewal: renewal }, worker),
                    );
                }
                workers[name].1.confirm(way.generation);
            }
            Err(problem) => {
                self.members.stop(name);
                let unusable = Condition::new(READY, false, "StatusCollectionFailed", problem);
                self.set_condition(cluster, unusable, None).await?;
            }
        }
        Ok(())
    }
}
