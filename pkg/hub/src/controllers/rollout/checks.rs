//! Running a stage's Job in each of its clusters.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use flotilla_api::{
    MetaExt, Work,
    keys::label,
    names,
    rollout::{ClusterState, RevisionResult},
};
use flotilla_control::{Client, Key, Query, Result, Store};
use flotilla_planner::{View, rollouts::checks};
use flotilla_policy::tenants::has_cluster;
use flotilla_rollout::{CheckResult, Report, Rollout};
use k8s_openapi::api::batch::v1::Job;
use parking_lot::Mutex;

use crate::{
    Manager,
    state::{
        Caches,
        rollouts::{index_key, owner},
        work_writer::all,
    },
};

pub struct Checks {
    client: Client,
    caches: Arc<Caches>,
    /// Only the Works of checks, indexed by their policies.
    pub works: Arc<Store<Work>>,
    /// By the policy's UID, the last generation whose checks were valid.
    validated: Mutex<HashMap<String, Option<i64>>>,
}

impl Checks {
    pub fn new(manager: &mut Manager) -> Self {
        let query = Query { labels: label::ROLLOUT_POLICY.into(), ..Query::default() };
        let works = Store::whole(manager.client.of::<Work>(), query)
            .indexed_by(|work: &Work| owner(&work.metadata));
        Self {
            client: manager.client.clone(),
            caches: manager.shared(),
            works: manager.watch_last(works),
            validated: Mutex::default(),
        }
    }

    /// Why a check is no Job's spec, so that a typo in it does not roll a good revision back.
    pub async fn error_in(&self, rollout: &Rollout) -> Result<Option<String>> {
        let (uid, generation) = (rollout.metadata.uid(), rollout.metadata.generation);
        if self.validated.lock().get(uid) == Some(&generation) {
            return Ok(None);
        }
        for (index, stage) in rollout.stages().enumerate() {
            let Some(job) = checks::job(&*self.caches, rollout, stage) else { continue };
            match self.client.of::<Job>().try_create_strictly(&job).await {
                Err(error) if matches!(error.code(), Some(400 | 422)) => {
                    return Ok(Some(format!("spec.stages[{index}].check: {error}")));
                }
                Err(error) if error.code().is_none_or(|code| code >= 500) => return Err(error),
                _ => {}
            }
        }
        self.validated.lock().insert(uid.into(), generation);
        Ok(None)
    }

    /// Starts the Jobs that the status waits for, and adds the results of those that have ended.
    pub async fn run(
        &self,
        rollout: &Rollout,
        reports: &mut BTreeMap<String, Report>,
    ) -> Result<()> {
        let (caches, name, mut missing) = (&*self.caches, checks::name(rollout), Vec::new());
        for stage in rollout.stages() {
            let Some(job) = checks::job(caches, rollout, stage) else { continue };
            let updated = rollout
                .status
                .clusters
                .iter()
                .filter(|own| own.revision == rollout.status.revision);
            for own in updated.filter(|own| own.stage == stage.name) {
                let Some(report) = reports.get_mut(&own.name) else { continue };
                if let Some(work) =
                    self.works.get(&Key::new(&names::execution_namespace(&own.name), &name))
                {
                    report.check = checks::result(&work);
                } else if own.state == ClusterState::Checking
                    && let Some(cluster) = caches.clusters.get(&Key::new("", &own.name))
                {
                    // A team's Job runs only in the team's clusters, wherever else its workload is.
                    let tenant = caches.tenant_of(rollout.metadata.namespace());
                    if tenant.is_some_and(|tenant| !has_cluster(&tenant, &cluster)) {
                        report.check = Some(CheckResult::Passed);
                        continue;
                    }
                    match checks::work(caches, rollout, job.clone(), &cluster) {
                        Ok(Ok(work)) => missing.push(work),
                        Ok(Err(why)) => report.check = Some(CheckResult::Failed(why)),
                        // The listing of an override's Secrets requeues the policy.
                        Err(_) => {}
                    }
                }
            }
        }
        all(missing.iter().map(|work| self.works.create(work)).collect()).await.map(drop)
    }

    /// Deletes the Jobs that are of no more use. One that failed or never ended stays until the next try, for its logs.
    pub async fn prune(&self, uid: &str, rollout: Option<&Rollout>) -> Result<()> {
        let is_kept = |work: &Work, rollout: &Rollout| {
            let is_under_way =
                rollout.latest().is_some_and(|latest| latest.result == RevisionResult::Progressing);
            let is_evidence = match checks::result(work) {
                Some(result) => matches!(result, CheckResult::Failed(_)),
                None => rollout.has_failed(),
            };
            work.metadata.name() == checks::name(rollout) && (is_under_way || is_evidence)
        };
        let mut works = self.works.about(&index_key(uid));
        works.retain(|work| {
            !work.metadata.is_deleting() && !rollout.is_some_and(|own| is_kept(work, own))
        });
        if rollout.is_none() {
            self.validated.lock().remove(uid);
        }
        all(works.iter().map(|work| self.works.delete(&work.metadata)).collect()).await.map(drop)
    }
}
