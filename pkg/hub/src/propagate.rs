//! One turn of one template: claim it, bind it, and bring its Works up to date.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::{Requeue, Result, Store, meta};
use flotilla_planner::{Binding, Claim, Fault, NotLoaded, Template, Trail, Turn};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde_json::json;

use crate::{Hub, aggregate::Verdict, caches::Caches, retire::Fate};

/// A template's own failures are told to its owner once they have lasted this many tries.
const TRIES_BEFORE_EVENT: u32 = 3;

/// Lets another turn, or a store, catch up first.
const SHORTLY: Duration = Duration::from_millis(20);
/// How often to ask after a kind that discovery cannot vouch for.
const UNKNOWN_KIND_POLL: Duration = Duration::from_secs(2);
/// A script may have run out of time only because the machine was busy.
const SCRIPT_RETRY: Duration = Duration::from_secs(30);

impl Hub {
    pub(crate) async fn propagate(self: Arc<Self>, id: ObjectId) -> Result<Requeue> {
        if self.room.must_give_way(&id) {
            return Ok(Some(SHORTLY));
        }
        let _place_in_line = self.room.take_turn(&id);
        let trail = self.trail(&id);
        let (templates, template) = match self.fate(&trail).await? {
            Fate::Alive(templates, template) => (templates, template),
            Fate::Deleted => return self.retire(&trail, None).await.map(|_| None),
            Fate::Unknown => return Ok(None),
        };
        if self.retire(&trail, Some(&template)).await? {
            return Ok(Some(SHORTLY));
        }
        let delivered = self.deliver(&templates, template.clone(), &trail).await;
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
    ) -> Result<Requeue> {
        let (caches, now) = (Caches(self), Timestamp::now());
        let Claim { policy, metadata } = Claim::decide(&caches, &seen, trail);
        // Annotating a Deployment raises its generation, so all else is made from the reply.
        let template = set_marks(templates, seen.clone(), &metadata).await?;
        self.announce_claim(&seen, policy.as_deref());
        let calls = self.room.calls();
        let turn = self.with_scripts(|| {
            flotilla_planner::turn(
                &caches,
                &template,
                policy.as_deref(),
                trail,
                &self.room.ledger,
                now,
            )
        });
        turn.iter()
            .flat_map(|it| &it.peers)
            .for_each(|peer| self.queues.propagate.add(peer.clone()));
        let turn = match turn {
            Ok(turn) if self.has_overlooked_a_dependency(&turn).await => return Ok(Some(SHORTLY)),
            Ok(turn) => turn,
            Err(kind) => return self.await_kind(&kind).await,
        };

        let stored = match &turn.binding {
            Some(binding) => Some(self.store_binding(trail.binding(), binding).await?),
            None => None,
        };
        let verdict = Verdict::new(stored.as_deref(), &turn);
        let earlier = self.set_verdict(&trail.id, verdict);
        self.note_room(trail, &turn, calls);
        self.announce_turn(&template, trail.binding(), stored.as_deref(), &turn, earlier.as_ref());
        let has_script_failed = turn.faults.iter().any(|fault| fault.reason == "ScriptFailed");
        let timer = turn.again_at.map(|at| now.duration_until(at).try_into().unwrap_or_default());
        self.dispatch(&turn.works).await?;
        stored.iter().for_each(|binding| self.announce_works(&template, binding, &turn.works));
        Ok(timer.into_iter().chain(has_script_failed.then_some(SCRIPT_RETRY)).min())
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

async fn set_marks(
    templates: &Store<Template>,
    template: Arc<Template>,
    marked: &ObjectMeta,
) -> Result<Arc<Template>> {
    if *marked == template.metadata {
        return Ok(template);
    }
    let labels = meta::map_patch(&template.metadata.labels, &marked.labels);
    let annotations = meta::map_patch(&template.metadata.annotations, &marked.annotations);
    let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    templates.patch(&template.metadata, patch).await
}
