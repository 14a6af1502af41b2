//! One turn of one template: claim it, bind it, and bring its Works up to date.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{MetaExt, ObjectId, size};
use flotilla_control::{Requeue, Result, Store, meta};
use flotilla_metrics::METRICS;
use flotilla_planner::{Binding, Claim, Fault, NotLoaded, Template, Trail, Turn};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde_json::json;

use crate::{Hub, aggregate::Verdict, caches::Caches, fate::Fate, finalizers};

/// A template's own failures are told to its owner once they have lasted this many tries.
const TRIES_BEFORE_EVENT: u32 = 3;

/// Lets another turn, or a store, catch up first.
const SHORTLY: Duration = Duration::from_millis(20);
/// How often to ask after a kind that discovery cannot vouch for.
const UNKNOWN_KIND_POLL: Duration = Duration::from_secs(2);
/// Lets a watch that is known to trail catch up.
const WHEN_CAUGHT_UP: Duration = Duration::from_millis(200);
/// For what can pass with no change that the hub would hear of: a script ran out of time on a busy
/// machine, an undecodable object was deleted, or etcd's limit was raised.
const LATER: Duration = Duration::from_secs(30);

impl Hub {
    pub(crate) async fn propagate(self: Arc<Self>, id: ObjectId) -> Result<Requeue> {
        if self.room.must_give_way(&id) {
            return Ok(Some(SHORTLY));
        }
        METRICS.decisions.inc();
        let _place_in_line = self.room.take_turn(&id);
        let (heard, trail) = (self.stopwatch.begin_turn(&id), self.trail(&id));
        let fate = self.fate(&trail).await;
        if self.orphan_bindings(&trail).await? {
            return Ok(Some(Duration::ZERO));
        }
        let (templates, template) = match fate {
            Ok(Fate::Alive(templates, template)) => (templates, template),
            Ok(Fate::Finalizing(templates, template)) => {
                return self.finalize(&templates, &template, &trail).await.map(|()| None);
            }
            Ok(Fate::Deleted) => return self.retire(&trail, None).await.map(|_| None),
            unknown => {
                let again = self.release_unanswered(&trail).await?;
                return unknown.map(|_| again);
            }
        };
        if self.rests_on_the_undecodable(&template, &trail) {
            return Ok(Some(LATER));
        }
        if self.retire(&trail, Some(&template)).await? {
            return Ok(Some(SHORTLY));
        }
        let delivered = self.deliver(&templates, template.clone(), &trail, heard).await;
        if let Err(error) = &delivered
            && error.code().is_some_and(|code| code != 409)
            && self.queues.propagate.failures(&id) == TRIES_BEFORE_EVENT
        {
            self.events.warn(&*template, "SyncWorkFailed", &error.to_string());
        }
        self.request_report(&id);
        delivered
    }

    async fn deliver(
        self: &Arc<Self>,
        templates: &Store<Template>,
        seen: Arc<Template>,
        trail: &Trail,
        heard: Instant,
    ) -> Result<Requeue> {
        let _under_way = self.view.rush.count_in();
        let (caches, now) = (Caches(self), Timestamp::now());
        let Claim { policy, metadata } = Claim::decide(&caches, &seen, trail);
        // Annotating a Deployment raises its generation, so all else is made from the reply.
        let template = set_marks(templates, seen.clone(), &metadata, policy.is_some()).await?;
        self.announce_claim(&seen, policy.as_deref());
        let (calls, pace) = (self.room.calls(), self.evictions.pace(&trail.id));
        let turn = self.with_scripts(|| {
            flotilla_planner::turn(
                &caches,
                &template,
                policy.as_deref(),
                trail,
                &self.room.ledger,
                &pace,
                now,
            )
        });
        turn.iter()
            .flat_map(|it| &it.peers)
            .for_each(|peer| self.queues.propagate.add(peer.clone()));
        let mut turn = match turn {
            Ok(turn) if self.has_overlooked_a_dependency(&turn).await => return Ok(Some(SHORTLY)),
            Ok(turn) => turn,
            Err(kind) => return self.await_kind(&kind).await,
        };
        if !self.has_firm_grounds(templates, &template, policy.as_deref(), &turn).await? {
            return Ok(Some(WHEN_CAUGHT_UP));
        }

        let stored = match &turn.binding {
            Some(binding) => match self.store_binding(trail.binding(), binding).await {
                // The binding went first, and the template is about to follow.
                Err(error) if error.is_namespace_terminating() => return Ok(Some(LATER)),
                stored => Some(stored?),
            },
            None => None,
        };
        self.evictions.note(&trail.id, &pace, turn.moving.as_ref());
        // It stands until a write succeeds, so that the condition does not flap with each try.
        let refused = too_large(&template);
        let was_too_large =
            !turn.works.writes.is_empty() && self.has_fault(&trail.id, |fault| *fault == refused);
        turn.faults.extend(was_too_large.then(|| refused.clone()));
        let earlier = self.set_verdict(&trail.id, Verdict::new(stored.as_deref(), &turn));
        self.note_room(trail, &turn, calls);
        self.announce_turn(&template, trail.binding(), stored.as_deref(), &turn, earlier.as_ref());
        self.stopwatch.send(&turn.works, heard);
        let retry = match self.dispatch(&turn.works).await {
            Ok(()) => {
                stored.iter().for_each(|it| self.announce_works(&template, it, &turn.works));
                let later =
                    self.has_fault(&trail.id, |it| it.reason == "ScriptFailed").then_some(LATER);
                was_too_large.then_some(Duration::ZERO).or(later)
            }
            Err(error) if error.is_too_large() => {
                if !was_too_large {
                    turn.faults.push(refused);
                    self.set_verdict(&trail.id, Verdict::new(stored.as_deref(), &turn));
                    self.events.warn(&*template, "SyncWorkFailed", &error.to_string());
                }
                Some(LATER)
            }
            Err(error) => return Err(error),
        };
        let timer = turn.again_at.map(|at| now.duration_until(at).try_into().unwrap_or_default());
        Ok(timer.into_iter().chain(retry).min())
    }

    fn has_fault(&self, id: &ObjectId, test: impl Fn(&Fault) -> bool) -> bool {
        self.faults.lock().get(id).into_iter().flatten().any(test)
    }

    async fn await_kind(&self, NotLoaded { group, kind }: &NotLoaded) -> Result<Requeue> {
        match self.templates.watched(group, kind) {
            Some(store) => store.try_synced().await.map(|()| Some(Duration::ZERO)),
            None => Ok(Some(UNKNOWN_KIND_POLL)),
        }
    }

    /// A Secret that was applied just before its workload may not be in its own store yet.
    async fn has_overlooked_a_dependency(&self, turn: &Turn) -> bool {
        let closure = turn.dependencies.iter().filter(|_| !turn.works.writes.is_empty());
        for id in closure.flat_map(|closure| closure.missing()).collect::<Vec<_>>() {
            if let Some(store) = self.templates.watched(&id.group, &id.kind)
                && let Ok(Some(found)) = store.fetch(&(&id).into()).await
                && !found.metadata.is_deleting()
                && Some(&id) != turn.binding.as_ref().map(Binding::subject).as_ref()
            {
                return true;
            }
        }
        false
    }

    async fn store_binding(&self, old: Option<&Binding>, new: &Binding) -> Result<Arc<Binding>> {
        let store = self.bindings.of(new.metadata.namespace());
        match old {
            None => store.create(new).await,
            Some(old) if old != new => store.update(new).await,
            Some(_) => Ok(Arc::new(new.clone())),
        }
    }

    /// Returns the one that it replaces.
    pub(crate) fn set_verdict(&self, id: &ObjectId, verdict: Option<Verdict>) -> Option<Verdict> {
        let faults = verdict.as_ref().map(|it| it.faults.clone()).unwrap_or_default();
        let old_faults = match faults.is_empty() {
            true => self.faults.lock().remove(id),
            false => self.faults.lock().insert(id.clone(), faults.clone()),
        };
        if old_faults.unwrap_or_default() != faults {
            self.recount_overrides(id);
        }
        match verdict {
            Some(verdict) => self.verdicts.lock().insert(id.clone(), verdict),
            None => self.verdicts.lock().remove(id),
        }
    }

    /// The templates that have a fault which passes `test`.
    pub(crate) fn faulty(&self, test: impl Fn(&Fault) -> bool) -> Vec<ObjectId> {
        let faults = self.faults.lock();
        faults.iter().filter(|(_, own)| own.iter().any(&test)).map(|(id, _)| id.clone()).collect()
    }
}

/// For an etcd whose limit is below the usual one, which the planner keeps to.
fn too_large(template: &Template) -> Fault {
    let cause = "the hub's etcd refuses a Work of this size";
    Fault::new("TooLarge", &template.id(), cause.into())
}

async fn set_marks(
    templates: &Store<Template>,
    template: Arc<Template>,
    marked: &ObjectMeta,
    is_claimed: bool,
) -> Result<Arc<Template>> {
    let finalizers = finalizers::with_cascade(&template.id(), marked).filter(|_| is_claimed);
    if *marked == template.metadata && finalizers.is_none() {
        return Ok(template);
    }
    if size::annotation_bytes(marked) > size::MAX_ANNOTATION_BYTES {
        // The claim then stands on the binding alone, where the user can see what is wrong.
        return Ok(Arc::new(template.marked(marked.clone())));
    }
    let labels = meta::map_patch(&template.metadata.labels, &marked.labels);
    let annotations = meta::map_patch(&template.metadata.annotations, &marked.annotations);
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    if let Some(finalizers) = finalizers {
        patch["metadata"]["finalizers"] = json!(finalizers);
    }
    templates.patch(&template.metadata, patch).await
}
