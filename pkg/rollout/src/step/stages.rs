//! Taking the latest revision through the stages.

use flotilla_api::{
    MetaExt,
    rollout::{ClusterProgress, ClusterState, OnUnreachable, RevisionResult, Stage},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{Content, Reason, Stepper, clusters::assign};
use crate::{
    policy::{amount, duration},
    window,
};

/// Why a rollout is not complete.
pub(super) type Waiting = (Reason, String);

impl Stepper<'_> {
    pub(super) fn members<'a>(
        &'a self,
        stage: &'a str,
    ) -> impl Iterator<Item = &'a ClusterProgress> + Clone {
        self.status.clusters.iter().filter(move |cluster| cluster.stage == stage)
    }

    pub(super) fn runs_workload(&self, cluster: &ClusterProgress) -> bool {
        self.inputs.reports.get(&cluster.name).is_some_and(|report| report.runs_workload)
    }

    fn is_reachable(&self, cluster: &ClusterProgress) -> bool {
        self.inputs.reports.get(&cluster.name).is_some_and(|report| report.unreachable.is_none())
    }

    /// Whether a stage names clusters, and the fleet has none of them that an earlier stage left.
    pub(super) fn matches_nothing(&self, stage: &Stage) -> bool {
        let mut fleet = self.inputs.clusters.iter();
        stage.clusters.is_some()
            && self.members(&stage.name).next().is_none()
            && fleet.all(|cluster| self.inputs.rollout.stage_of(cluster) != stage.name)
    }

    /// Why no cluster may get a later revision now, whichever stage it is in.
    pub(super) fn hold(&self) -> Option<Waiting> {
        let (inputs, latest) = (self.inputs, self.status.history.last());
        let obstacle = |reason| inputs.obstacle.clone().filter(|(own, _)| *own == reason);
        let bad_window = || Some((Reason::Invalid, inputs.rollout.window_error(inputs.now)?));
        if let Some(invalid) = obstacle(Reason::Invalid).or_else(bad_window) {
            Some(invalid)
        } else if inputs.content == Content::Changing {
            Some((
                Reason::Progressing,
                "the objects have changed, and a new revision follows".into(),
            ))
        } else if let Some(latest) = latest.filter(|latest| latest.result == RevisionResult::Failed)
        {
            let why = latest.message.as_deref().unwrap_or_default();
            Some((Reason::Failed, format!("revision {} is paused: {why}", latest.revision)))
        } else {
            let message = || format!("revision {} is paused by spec.paused", self.status.revision);
            let paused = inputs.rollout.spec.paused.then(|| (Reason::Paused, message()));
            paused.or(obstacle(Reason::Unschedulable).filter(|_| self.is_under_way()))
        }
    }

    /// Passes as many stages as it can. Returns what the next one waits for.
    pub(super) fn advance(&mut self) -> Option<Waiting> {
        if self.result() != Some(RevisionResult::Progressing) || self.hold().is_some() {
            return None;
        }
        let (rollout, latest) = (self.inputs.rollout, self.status.revision);
        for (index, stage) in rollout.stages().enumerate() {
            if self.status.stages[index].passed_revision == latest {
                continue;
            }
            if let Err((reason, why)) = self.run(index, stage) {
                let name = &stage.name;
                return Some((reason, format!("revision {latest}, stage {name}: {why}")));
            }
            let status = &mut self.status.stages[index];
            (status.passed_revision, status.start_time, status.soak_start_time) =
                (latest, None, None);
            if self.members(&stage.name).next().is_some() {
                self.note(
                    "StagePassed",
                    format!("revision {latest} passed the stage {}", stage.name),
                );
            }
        }
        self.complete();
        None
    }

    /// Succeeds once the stage has passed the latest revision.
    fn run(&mut self, index: usize, stage: &Stage) -> Result<(), Waiting> {
        let (latest, now) = (self.status.revision, MicroTime(self.inputs.now));
        if self.status.stages[index].revision != latest {
            self.may_begin(stage)?;
            let status = &mut self.status.stages[index];
            (status.revision, status.start_time, status.soak_start_time) = (latest, None, None);
        }
        if self.members(&stage.name).any(|cluster| self.runs_workload(cluster)) {
            self.status.stages[index].start_time.get_or_insert(now.clone());
        }
        let is_behind = |cluster: &ClusterProgress| cluster.revision < latest;
        if self.members(&stage.name).any(|own| is_behind(own) && self.is_reachable(own)) {
            self.status.stages[index].soak_start_time = None;
        }
        self.update_clusters(stage, latest)?;
        self.are_healthy(stage)?;
        // A stage that has had none of the replicas has nothing to soak.
        if self.status.stages[index].start_time.is_none() {
            return self.is_up(stage);
        }
        if let Err(waiting) = self.has_proof(stage) {
            self.status.stages[index].soak_start_time = None;
            return Err(waiting);
        }
        let start = self.status.stages[index].soak_start_time.get_or_insert(now).0;
        match &stage.soak {
            Some(soak) if !self.has_passed(start, duration(soak)) => Err((
                Reason::Soaking,
                format!("it is healthy, and soaks for {soak} from {start:.0}"),
            )),
            _ => Ok(()),
        }
    }

    /// Fails if a stage may lack the workloads only because all of its clusters are down.
    fn is_up(&self, stage: &Stage) -> Result<(), Waiting> {
        let fleet = self.inputs.clusters.iter();
        let mut own = fleet.filter(|cluster| self.inputs.rollout.stage_of(cluster) == stage.name);
        match stage.clusters.is_none() || own.any(|cluster| cluster.is_ready()) {
            true => Ok(()),
            false => Err((Reason::Unreachable, "none of its clusters is Ready".into())),
        }
    }

    fn may_begin(&self, stage: &Stage) -> Result<(), Waiting> {
        let mut approvals = self.status.history.last().into_iter().flat_map(|own| &own.approvals);
        if self.matches_nothing(stage) {
            Err((Reason::StageEmpty, "it matches no cluster; correct or remove it".into()))
        } else if stage.approval && approvals.all(|approval| approval.stage != stage.name) {
            let metadata = &self.inputs.rollout.metadata;
            let policy = match &metadata.namespace {
                Some(namespace) => format!("-n {namespace} {}", metadata.name()),
                None => format!("crp/{}", metadata.name()),
            };
            Err((
                Reason::WaitingForApproval,
                format!("it waits for `flotilla rollout approve {policy}`"),
            ))
        } else {
            Ok(())
        }
    }

    /// Gives `revision` to as many of the stage's clusters as may begin to change now.
    fn update_clusters(&mut self, stage: &Stage, revision: u32) -> Result<(), Waiting> {
        let is_due = |cluster: &ClusterProgress| {
            cluster.stage == stage.name && cluster.revision < revision && self.is_reachable(cluster)
        };
        let clusters = self.status.clusters.iter().enumerate();
        let due = Vec::from_iter(clusters.filter(|(_, own)| is_due(own)).map(|(index, _)| index));
        if due.is_empty() {
            return Ok(());
        }
        if let Some(window) = &stage.window
            && let Ok(Some(opening)) = window::next_opening(window, self.inputs.now)
        {
            self.wake_at(opening);
            return Err((Reason::WaitingForWindow, format!("its window opens at {opening}")));
        }
        let members = self.members(&stage.name);
        let changing = members.clone().filter(|own| own.revision == revision && is_changing(own));
        let limit = stage.max_concurrent.as_ref();
        let limit = limit.map_or(usize::MAX, |limit| amount(limit, members.count()).max(1));
        for index in due.into_iter().take(limit.saturating_sub(changing.count())) {
            assign(&mut self.status.clusters[index], revision, self.inputs.now);
        }
        Ok(())
    }

    fn are_healthy(&self, stage: &Stage) -> Result<(), Waiting> {
        let (latest, members) = (self.status.revision, self.members(&stage.name));
        let mut current = members.clone().filter(|own| own.revision == latest);
        let updated = current.clone().filter(|own| own.state == ClusterState::Updated).count();
        if let Some(first) = current.find(|own| is_changing(own)) {
            let report = self.inputs.reports.get(&first.name).filter(|own| own.revision == latest);
            let why = match first.state {
                ClusterState::Checking => "its check is running",
                _ => report.and_then(|own| own.health.message()).unwrap_or("it is being updated"),
            };
            let (total, name) = (members.count(), &first.name);
            let message = format!("{updated} of {total} clusters are updated; in {name}, {why}");
            return Err((Reason::Progressing, message));
        }
        let must_wait = self.inputs.rollout.spec.unreachable == OnUnreachable::Wait;
        self.unreachable(stage).filter(|_| must_wait).map_or(Ok(()), Err)
    }

    /// Succeeds if the revision works in one cluster at least that runs a workload.
    fn has_proof(&self, stage: &Stage) -> Result<(), Waiting> {
        let is_proof = |own: &ClusterProgress| {
            own.revision == self.status.revision
                && own.state == ClusterState::Updated
                && self.runs_workload(own)
        };
        if self.members(&stage.name).any(is_proof) {
            return Ok(());
        }
        let lost = "no cluster of it runs the workloads any more, so it has proved nothing; bring them back with `flotilla rebalance`, or change the stage";
        Err(self.unreachable(stage).unwrap_or((Reason::StageEmpty, lost.into())))
    }

    fn unreachable(&self, stage: &Stage) -> Option<Waiting> {
        self.members(&stage.name).filter(|own| own.state != ClusterState::Failed).find_map(|own| {
            let why = self.inputs.reports.get(&own.name)?.unreachable.as_ref()?;
            Some((Reason::Unreachable, format!("it waits for {}, because {why}", own.name)))
        })
    }

    /// Brings clusters that were away, or were relabelled, to what their stage has passed.
    pub(super) fn align_others(&mut self) {
        let (rollout, may_update) = (self.inputs.rollout, self.hold().is_none());
        for (index, stage) in rollout.stages().enumerate() {
            let status = self.status.stages[index].clone();
            for cluster in self.status.clusters.iter_mut().filter(|own| own.stage == stage.name) {
                if cluster.revision > status.revision {
                    assign(cluster, status.passed_revision, self.inputs.now);
                }
            }
            let is_running = status.revision == self.status.revision
                && status.revision != status.passed_revision;
            if may_update && !is_running {
                // The rollout does not wait for these clusters.
                let _ = self.update_clusters(stage, status.passed_revision);
            }
        }
    }
}

fn is_changing(cluster: &ClusterProgress) -> bool {
    matches!(cluster.state, ClusterState::Updating | ClusterState::Checking)
}
