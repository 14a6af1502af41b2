//! Delivering a new template as soon as its binding is stored.
//!
//! ```text
//! binding ──▶ Works assumed ──▶ members ┄┄a lull┄┄▶ Works and claim stored ──▶ statuses
//! ```

mod lull;
mod recovery;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{ObjectId, Work};
use flotilla_control::{Key, Queue, Requeue, Result, Store};
use flotilla_planner::{Children, Plan, Template, View, WorkChanges, early_delivery, render};
use flotilla_sync::{StatusDeferral, is_assumed};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tracing::warn;

use self::lull::{Arrivals, MIN_LULL};
use super::{claim, events, finalizers};
use crate::{
    Manager,
    state::{Caches, Recorder, WorkWriter, Workers, work_writer::all},
};

/// Writes that are this old wait for no lull, which limits what a crash leaves to the next leader.
const MAX_DELAY: Duration = Duration::from_secs(30);
/// An error that has come this often, over some seconds, may last.
const MAX_TRIES: u32 = 8;

/// What remains to be written of one template, apart from its assumed Works.
pub struct Delivery {
    /// As it was before its claim.
    template: Arc<Template>,
    claim: ObjectMeta,
    deadline: Instant,
}

pub struct EarlyDeliveries {
    caches: Arc<Caches>,
    writer: Arc<WorkWriter>,
    workers: Arc<Workers>,
    events: Arc<Recorder>,
    deferral: Arc<StatusDeferral>,
    queue: Queue<ObjectId>,
    pending: Mutex<HashMap<ObjectId, Arc<Delivery>>>,
    /// The pending templates that are in no queue, each with its deadline.
    waiting: Mutex<HashMap<ObjectId, Instant>>,
    arrivals: Mutex<Arrivals>,
    added: Notify,
}

/// A template that needs a finalizer must be claimed first, since the claim adds it.
pub fn is_candidate(template: &Template, children: &Children) -> bool {
    early_delivery::is_candidate(template, children)
        && finalizers::with_cascade(&children.id, &template.metadata).is_none()
}

async fn create_once(works: &Store<Work>, work: &Work) -> Result<()> {
    match works.create(work).await {
        // The reply to an earlier try was lost.
        Err(error) if error.is_conflict() => works.fetch(&Key::of(&work.metadata)).await.map(drop),
        created => created.map(drop),
    }
}

impl EarlyDeliveries {
    pub fn start(manager: &mut Manager, queue: Queue<ObjectId>) -> Arc<Self> {
        let deliveries = Arc::new(Self {
            caches: manager.shared(),
            writer: manager.shared(),
            workers: manager.shared(),
            events: manager.shared(),
            deferral: manager.shared(),
            queue,
            pending: Mutex::default(),
            waiting: Mutex::default(),
            arrivals: Mutex::default(),
            added: Notify::new(),
        });
        let running = deliveries.clone();
        manager.on_start(recovery::record_copies(deliveries.caches.clone()));
        manager.spawn_after_sync(async move { running.enqueue_when_due().await });
        deliveries
    }

    /// An agent learns of a Work only from the apiserver, and a silent member gains nothing.
    pub fn take_works(&self, plan: &mut Plan) -> Vec<Work> {
        early_delivery::take_works(plan, |work| {
            self.workers.is_reachable(render::cluster_of(work))
                && self.writer.has_namespace_for(work)
        })
    }

    /// Hands the Works to their workers. Their binding must be stored.
    pub fn begin(&self, template: Arc<Template>, claim: ObjectMeta, works: Vec<Work>) {
        let (id, deadline) = (template.id(), Instant::now() + MAX_DELAY);
        self.arrivals.lock().record(Instant::now());
        self.deferral.note_early_delivery();
        self.pending.lock().insert(id.clone(), Arc::new(Delivery { template, claim, deadline }));
        self.wait(id, deadline);
        works.into_iter().for_each(|work| self.caches.works.assume(work));
    }

    /// Stores the placeholders that must come before `plan`. Returns whether it needs any.
    pub async fn record_dropped(&self, children: &Children, plan: &Plan) -> Result<bool> {
        let works = early_delivery::to_record_first(&*self.caches, children, plan);
        let writes = Vec::from_iter(works.into_iter().map(|work| (None, work)));
        let changes = WorkChanges { writes, ..WorkChanges::default() };
        self.writer.dispatch(&changes).await.map(|()| !changes.writes.is_empty())
    }

    pub fn pending(&self, id: &ObjectId) -> Option<Arc<Delivery>> {
        self.pending.lock().get(id).cloned()
    }

    /// Stores the Works and the claim, unless they can yield to other deliveries.
    pub async fn finish(&self, id: &ObjectId, delivery: &Delivery) -> Result<Requeue> {
        let Delivery { template, claim, deadline } = delivery;
        let is_unchanged =
            self.caches.templates.get(id).is_some_and(|now| !now.differs_from(template));
        if is_unchanged && Instant::now() < *deadline && !self.is_lull() {
            self.wait(id.clone(), *deadline);
            return Ok(None);
        }
        let Children { bindings, mut works, .. } = self.caches.children(id);
        works.retain(|work| is_assumed(work));
        let write_claim = async {
            let templates = self.caches.templates.watched(&id.group, &id.kind)?;
            claim::write(&templates, template.clone(), claim, true).await.ok()
        };
        // A claim that fails is decided again by the next reconcile.
        let is_last_try = self.queue.failures(id) >= MAX_TRIES;
        let writes = works.iter().map(|work| self.store(work, is_last_try));
        tokio::join!(all(writes.collect()), write_claim).0?;
        let binding = bindings.first().map(Arc::as_ref);
        // An Event's name depends on the generation, which the claim may raise.
        let claimed = template.after_patch(claim.clone());
        events::record_works(&self.events, &claimed, binding, works.iter().map(Arc::as_ref));
        self.pending.lock().remove(id);
        self.waiting.lock().remove(id);
        self.queue.add(id.clone());
        Ok(None)
    }

    /// A Work that is refused must not freeze its template. The ordinary reconcile goes on trying,
    /// and until then the binding keeps that cluster.
    async fn store(&self, work: &Work, is_last_try: bool) -> Result<()> {
        let (works, key) = (&self.caches.works, Key::of(&work.metadata));
        match create_once(works, work).await {
            Err(error) if error.code().is_none() || (error.is_transient() && !is_last_try) => {
                return Err(error);
            }
            Err(error) => warn!(work = %key, %error, "cannot record a copy that was delivered"),
            Ok(()) => {}
        }
        works.forget_assumed(&key);
        Ok(())
    }

    fn is_lull(&self) -> bool {
        let lull = self.arrivals.lock().lull();
        self.deferral.last_early_delivery().is_none_or(|last| last.elapsed() >= lull)
    }

    fn wait(&self, id: ObjectId, deadline: Instant) {
        self.waiting.lock().insert(id, deadline);
        self.added.notify_one();
    }

    async fn enqueue_when_due(&self) -> Infallible {
        loop {
            self.added.notified().await;
            while !self.waiting.lock().is_empty() {
                sleep(MIN_LULL / 2).await;
                let (is_lull, now) = (self.is_lull(), Instant::now());
                let mut waiting = self.waiting.lock();
                for (id, deadline) in waiting.extract_if(|_, deadline| is_lull || *deadline <= now)
                {
                    if deadline <= now { self.queue.add(id) } else { self.queue.add_background(id) }
                }
            }
        }
    }
}
