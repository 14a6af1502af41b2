//! Placing new templates while a new leader is still listing the Works.
//!
//! A template with no claim and no binding has no Works yet. Those of its chosen clusters are all
//! that its plan and their workers need, and they are few.

use std::{collections::HashSet, sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, names};
use flotilla_control::{Change, Key, Queue, Reconciler, Requeue, Result, Source, weak_listener};
use flotilla_planner::{Claim, EvictionPermit, Template, View, plan};
use flotilla_policy::Policy;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{PropagationController, triggers::awaits_claim};
use crate::{
    Manager,
    state::{Caches, Workers},
};

const CONCURRENCY: usize = 8;
/// More lists than this are no quicker than the one of all Works.
const MAX_CLUSTERS: usize = 100;
/// Until a member's connection has been prepared, or another kind has been listed.
const POLL: Duration = Duration::from_millis(100);

pub struct HeadStart {
    caches: Arc<Caches>,
    workers: Arc<Workers>,
    queue: Queue<ObjectId>,
    /// The clusters whose Works are known.
    fetched: Mutex<HashSet<String>>,
}

impl HeadStart {
    pub fn new(manager: &mut Manager) -> Arc<Self> {
        let this = Arc::new(Self {
            caches: manager.shared(),
            workers: manager.shared(),
            queue: Queue::default(),
            fetched: Mutex::default(),
        });
        this.caches.templates.changes.add(weak_listener(&this, Self::template_changed));
        this.caches.policies.subscribe(weak_listener(&this, Self::policy_changed));
        this
    }

    fn is_over(&self) -> bool {
        // No worker may act on the Works that were listed under the last leader.
        self.caches.works.is_synced() || self.caches.works.is_on_standby()
    }

    fn template_changed(&self, change: &Change<Template>) {
        if let Some(new) = change.new.as_ref().filter(|_| !self.is_over())
            && awaits_claim(&self.caches, new)
        {
            self.queue.add(new.id());
        }
    }

    /// A policy often comes just after its templates.
    fn policy_changed(&self, change: &Change<Policy>) {
        let Some(policy) = change.new.as_ref().filter(|_| !change.is_replay && !self.is_over())
        else {
            return;
        };
        self.caches.templates.watch_kinds_of(policy);
        let templates = self.caches.templates.in_scope_of(policy).into_iter();
        let waiting = templates.filter(|template| awaits_claim(&self.caches, template));
        waiting.for_each(|template| self.queue.add(template.id()));
    }

    /// Every template is in the controller's own queue too, for whatever is left undone here.
    pub async fn run(self: Arc<Self>, controller: Arc<PropagationController>) {
        let place = |id| self.clone().place(controller.clone(), id);
        let ended = async {
            self.caches.works.synced().await;
            self.queue.drained().await;
        };
        tokio::select! {
            never = self.queue.run(CONCURRENCY, place) => match never {},
            () = ended => {}
        }
    }

    async fn place(
        self: Arc<Self>,
        controller: Arc<PropagationController>,
        id: ObjectId,
    ) -> Result<Requeue> {
        let (caches, now) = (&*self.caches, Timestamp::now());
        let (Some(template), children) = (caches.template(&id), caches.children(&id)) else {
            return Ok(None);
        };
        // A quota's status counts Works, and a Namespace has Works without a binding.
        if self.is_over()
            || !children.bindings.is_empty()
            || !children.works.is_empty()
            || !awaits_claim(caches, &template)
            || !caches.quotas_in(template.metadata.namespace()).is_empty()
            || id.is_namespace()
        {
            return Ok(None);
        }
        let Claim { policy, metadata } = Claim::decide(caches, &template, &children, now);
        let (template, permit) = (template.with_metadata(metadata), EvictionPermit::Wait);
        let rehearse = || {
            plan(caches, &template, policy.as_deref(), &children, &Mutex::default(), &permit, now)
        };
        let Some(rehearsal) = caches.interpret(&self.queue, &id, rehearse) else { return Ok(None) };
        let Ok(plan) = rehearsal.outcome else { return Ok(Some(POLL)) };
        let Some(clusters) = plan.independent_clusters().filter(|all| all.len() <= MAX_CLUSTERS)
        else {
            return Ok(None);
        };
        for cluster in clusters {
            if !self.prepare(cluster).await? {
                return Ok(Some(POLL));
            }
        }
        if !caches.children(&id).works.is_empty() {
            // An earlier template of this name has left copies, perhaps in other clusters too.
            return Ok(None);
        }
        controller.reconcile(id).await
    }

    /// Reads a cluster's Works, and then starts its worker. False if that cannot start yet.
    async fn prepare(&self, name: &str) -> Result<bool> {
        if !self.fetched.lock().contains(name) {
            self.caches.works.fetch_namespace(&names::execution_namespace(name)).await?;
            self.fetched.lock().insert(name.into());
        }
        match self.caches.clusters.get(&Key::new("", name)) {
            Some(cluster) if !cluster.is_pull() => {
                self.workers.ensure(&cluster).await.map(|()| self.workers.has(name))
            }
            _ => Ok(true),
        }
    }
}
