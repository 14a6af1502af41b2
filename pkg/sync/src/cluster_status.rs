//! Writing what is learnt of the member to its Cluster.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{
    cluster::{ApiEnablement, ApiResource, ClusterStatus},
    condition::{self, COMPLETE_API_ENABLEMENTS, Condition, ConditionStatus, READY},
};
use flotilla_control::{
    Backoff, Client, Resource, Result,
    discovery::{Catalog, Discovery},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::{
    sync::watch,
    time::{sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use crate::{
    ExecutionSpace,
    capacity::Capacity,
    probe::{Prober, aligned_deadline},
    readiness::{Probing, ReadinessDebouncer},
    throttle::Throttle,
};

/// How long the first status waits for APIs and capacity, so that Ready is not set without them.
const FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The least time between two reports of changed nodes or quotas. The first does not wait, since a
/// workload often follows its quota closely.
const CAPACITY_INTERVAL: Duration = Duration::from_millis(500);

/// A hop-by-hop check of the link, cached while probes fail the same way. Its timings would
/// otherwise rewrite the status at every probe.
struct Diagnosis {
    symptom: String,
    message: String,
}

/// The inputs of a Cluster's status. While they are unchanged, a probe writes nothing.
#[derive(PartialEq)]
struct StatusInputs {
    cluster_version: Option<String>,
    generation: Option<i64>,
    member_version: Option<String>,
    readiness: Option<(ConditionStatus, String)>,
    /// Equal catalogs are one object, so comparing them is quick.
    catalog: Option<Arc<Catalog>>,
    capacity: u64,
}

/// Probes a member, and writes its readiness, its APIs and its capacity to its Cluster.
pub struct ClusterStatusReporter {
    space: Arc<ExecutionSpace>,
    client: Client,
    /// The newest generation of the Cluster that `client` is known to be right for.
    pub generation: watch::Sender<Option<i64>>,
    pub discovery: Discovery,
    pub capacity: Capacity,
    /// Set if the last probe passed, without the thresholds that the Ready condition has.
    round_trip: watch::Sender<Option<Duration>>,
}

impl ClusterStatusReporter {
    pub fn new(space: Arc<ExecutionSpace>, client: Client, generation: Option<i64>) -> Self {
        Self {
            space,
            generation: watch::Sender::new(generation),
            discovery: Discovery::new(client.clone()),
            capacity: Capacity::new(&client),
            round_trip: watch::Sender::new(None),
            client,
        }
    }

    /// `None` unless the last probe passed.
    pub fn round_trip(&self) -> Option<Duration> {
        *self.round_trip.borrow()
    }

    /// Waits until a probe has passed.
    pub async fn reachable(&self) {
        let _ = self.round_trip.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn run(&self, probing: Probing, is_replacement: bool) -> Infallible {
        let retry = Backoff { first: FIRST_RETRY, limit: probing.period };
        let was_ready = self.space.cluster().is_some_and(|cluster| {
            let ready = cluster.ready_condition().filter(|ready| ready.holds());
            // A new address or proxy that does not work is reported at once.
            ready.is_some_and(|ready| ready.observed_generation == cluster.metadata.generation)
        });
        let (mut debouncer, mut failures, mut diagnosis) =
            (ReadinessDebouncer::new(was_ready && !is_replacement), 0u32, None);
        let (mut catalogs, mut generations) =
            (self.discovery.subscribe(), self.generation.subscribe());
        let (mut prober, mut heard, mut reported) = (Prober::new(self.client.clone()), None, None);
        let mut throttle = Throttle::new(CAPACITY_INTERVAL, Instant::now());
        loop {
            // Boxed, like the other steps, or every member's idle loop would be as large as these futures.
            let probed = Box::pin(prober.probe()).await;
            let round_trip = probed.as_ref().ok().map(|(_, took)| *took);
            let probed = probed.map(|(version, _)| version);
            if self.round_trip.send_replace(round_trip).is_none() && probed.is_ok() {
                self.space.queue.retry_failed();
            }
            if probed.is_ok() {
                heard = Timestamp::from_second(Timestamp::now().as_second()).ok();
                let listed = async {
                    let _ = catalogs.wait_for(Option::is_some).await;
                    self.capacity.listed().await;
                };
                let _ = timeout(FIRST_STATUS_TIMEOUT, listed).await;
            }
            catalogs.mark_unchanged();
            generations.mark_unchanged();
            let is_lasting = debouncer.accepts(probed.is_ok(), Instant::now(), probing);
            let ready = if is_lasting {
                Some(Box::pin(self.ready_condition(&probed, &mut diagnosis)).await)
            } else {
                None
            };
            let inputs = self.inputs(probed.as_deref().ok(), ready.as_ref());
            let mut written = Ok(());
            if inputs != reported {
                written = Box::pin(self.write_status(probed.as_deref().ok(), ready, heard)).await;
                reported = inputs.filter(|_| written.is_ok());
            }
            if let Some(error) = written.as_ref().err().filter(|error| !error.is_conflict()) {
                warn!(%error, "cannot write the cluster's status");
            }
            failures =
                if probed.is_ok() && written.is_ok() { 0 } else { failures.saturating_add(1) };
            let pause =
                failures.checked_sub(1).map_or(probing.period, |earlier| retry.delay(earlier));
            tokio::select! {
                () = sleep_until(aligned_deadline(pause)) => {}
                _ = catalogs.changed() => {}
                _ = generations.changed() => {}
                () = self.capacity.limits_changed() => {
                    sleep(throttle.delay(Instant::now()).min(pause)).await;
                }
            }
        }
    }

    /// `None` if no status can be written.
    fn inputs(&self, version: Option<&str>, ready: Option<&Condition>) -> Option<StatusInputs> {
        let cluster = self.space.cluster().filter(|_| !self.space.is_cut_off())?;
        Some(StatusInputs {
            cluster_version: cluster.metadata.resource_version.clone(),
            generation: *self.generation.borrow(),
            member_version: version.map(Into::into),
            readiness: ready.map(|ready| (ready.status, ready.message.clone())),
            catalog: self.discovery.current(),
            capacity: self.capacity.revision(),
        })
    }

    /// The Ready condition for a probe's result.
    async fn ready_condition(
        &self,
        probed: &Result<String>,
        last: &mut Option<Diagnosis>,
    ) -> Condition {
        let Err(error) = probed else {
            *last = None;
            return Condition::new(READY, true, "ClusterReady", "the member's apiserver is ready");
        };
        let symptom = error.to_string();
        let diagnosis = match last.take() {
            Some(same) if same.symptom == symptom => same,
            earlier => {
                let walked = self.client.link().walk_to_member().await.summary();
                let found = walked.unwrap_or_else(|| symptom.clone());
                // One cause can have several symptoms, as when a 401 also closes the connection.
                let earlier = earlier.map(|earlier| earlier.message);
                let same =
                    earlier.filter(|earlier| without_times(earlier) == without_times(&found));
                Diagnosis { message: same.unwrap_or(found), symptom }
            }
        };
        Condition::new(READY, false, "ClusterNotReachable", &last.insert(diagnosis).message)
    }

    async fn write_status(
        &self,
        version: Option<&str>,
        ready: Option<Condition>,
        heard: Option<Timestamp>,
    ) -> Result<()> {
        let cluster = self.space.cluster().filter(|_| !self.space.is_cut_off());
        let Some(cluster) = cluster else { return Ok(()) };
        let mut status = cluster.status.clone().unwrap_or_default();
        if let Some(ready) = ready {
            if cluster.ready_condition().is_none_or(|old| old.status != ready.status) {
                info!(ready = ready.holds(), detail = ready.message, "readiness changed");
            }
            let heard = status.last_heard_time.take().or(heard.map(Time));
            status.last_heard_time = heard.filter(|_| !ready.holds());
            condition::set(&mut status.conditions, ready);
        }
        for ready in status.conditions.iter_mut().filter(|condition| condition.type_ == READY) {
            ready.observed_generation = *self.generation.borrow();
        }
        if let Some(version) = version {
            status.kubernetes_version = Some(version.into());
            if let Some(catalog) = self.discovery.current() {
                set_apis(&mut status, &catalog);
            }
            if let Some((nodes, resources)) = self.capacity.summary(&cluster.spec.resource_models) {
                (status.node_summary, status.resource_summary) = (Some(nodes), Some(resources));
                status.free_capacity = Some(self.capacity.free());
            }
        }
        if cluster.status.as_ref() == Some(&status) {
            return Ok(());
        }
        self.space.write_status(&self.space.hub.clusters, &cluster.metadata, &status).await
    }
}

/// A walk's summary ends with the time of each step, in brackets.
fn without_times(summary: &str) -> &str {
    summary.rsplit_once(" [").map_or(summary, |(cause, _)| cause)
}

/// An unreadable API version keeps its last known resources.
fn set_apis(status: &mut ClusterStatus, catalog: &Catalog) {
    let mut versions = BTreeMap::<String, Vec<ApiResource>>::new();
    for served in &catalog.served {
        let Resource { api_version, kind, plural, .. } = served.resource.clone();
        versions.entry(api_version).or_default().push(ApiResource { name: plural, kind });
    }
    let is_unreadable = |old: &ApiEnablement| catalog.unreadable.contains(&old.group_version);
    for old in status.api_enablements.drain(..).filter(is_unreadable) {
        versions.entry(old.group_version).or_insert(old.resources);
    }
    for (group_version, mut resources) in versions {
        resources.sort_by(|a, b| a.name.cmp(&b.name));
        status.api_enablements.push(ApiEnablement { group_version, resources });
    }
    let unreadable = catalog.unreadable.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let (reason, message) = match (status.api_enablements.is_empty(), unreadable.is_empty()) {
        (true, _) => ("Empty", "the member lists no API".into()),
        (false, false) => ("Partial", format!("the member cannot list {unreadable}")),
        (false, true) => ("Complete", "the member lists all its APIs".into()),
    };
    let complete = Condition::new(COMPLETE_API_ENABLEMENTS, reason == "Complete", reason, message);
    condition::set(&mut status.conditions, complete);
}
