//! All that is decided about one template at one time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{Cluster, MetaExt, ObjectId, binding::Dependency, keys::annotation};
use flotilla_interpreter::{Demand, Interpreter};
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Decision, Ledger, Occasion, still_members};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    Binding, Changes, Fault, NotLoaded, Template, Trail, View, bind,
    dependencies::{Closure, Halt, Walk, refers_to},
    dependents, evict,
    render::Renderer,
    schedule,
    works::Dispatch,
};

#[derive(Default)]
pub struct Turn {
    /// What the binding should be, if there should be one.
    pub binding: Option<Binding>,
    pub works: Changes,
    /// Present if the hub's own scheduler chose the clusters.
    pub decision: Option<Decision>,
    /// Why it did not, or why a policy's present rules or a taint have no effect yet.
    pub remark: Option<String>,
    pub faults: Vec<Fault>,
    /// Present under `propagateDeps`.
    pub dependencies: Option<Closure>,
    /// What the objects that need this one disagree on.
    pub dispute: Option<String>,
    /// The other members of its workload groups, if it moved.
    pub peers: Vec<ObjectId>,
    /// When time alone will change the answer.
    pub again_at: Option<Timestamp>,
}

/// `template` bears the marks of its [`Claim`](crate::Claim), and `policy` is that claim's. The
/// decision is entered in `ledger`, which is not locked while a script runs.
pub fn turn(
    view: &dyn View,
    template: &Template,
    policy: Option<&Policy>,
    trail: &Trail,
    ledger: &Mutex<Ledger>,
    now: Timestamp,
) -> Result<Turn, NotLoaded> {
    let interpreter = view.interpreter(&template.api_version, &template.kind);
    let parents = dependents::of(view, template);
    let clusters = view.clusters();
    Inputs { view, template, trail, interpreter, parents, clusters, ledger, now }.decide(policy)
}

struct Inputs<'a> {
    view: &'a dyn View,
    template: &'a Template,
    trail: &'a Trail,
    interpreter: Interpreter,
    /// The bindings that need the template.
    parents: Vec<Arc<Binding>>,
    clusters: Vec<Arc<Cluster>>,
    ledger: &'a Mutex<Ledger>,
    now: Timestamp,
}

impl Inputs<'_> {
    fn decide(&self, policy: Option<&Policy>) -> Result<Turn, NotLoaded> {
        let mut turn = Turn::default();
        let mut in_force = None;
        if self.template.metadata.annotation(annotation::DORMANT).is_some() {
            turn.remark = Some("the policy is Lazy, and waits for the object's next edit".into());
        } else if let Some(policy) = policy {
            match bind::preconditions(self.view, policy)? {
                Ok(priority) => in_force = Some((policy, priority)),
                Err(fault) => turn.faults.push(fault),
            }
        }
        let is_governed = in_force.is_some();
        let old = self.trail.binding();
        if old.is_none() && !is_governed && self.parents.is_empty() {
            self.dispatch(None, false, BTreeMap::new(), &mut turn);
            return Ok(turn);
        }

        let fresh = || bind::fresh(self.view, &self.trail.id, self.trail.placed(&self.interpreter));
        let mut binding = old.cloned().unwrap_or_else(fresh);
        if is_governed || !self.parents.is_empty() {
            bind::attach(&mut binding, self.template);
        }
        dependents::serve(&mut binding, &self.parents);
        let outcome = match in_force {
            Some((policy, priority)) => {
                bind::govern(&mut binding, self.template, policy, priority);
                self.place(&mut binding, policy, &mut turn)
            }
            None => {
                self.leave(&mut binding, &mut turn);
                Ok(())
            }
        };
        let claimant = policy.filter(|_| binding.has_placement());
        claim::set(&mut binding.metadata, claimant);
        match outcome.and_then(|()| self.prerequisites(&binding, &turn)) {
            Ok(after) => self.dispatch(Some(&mut binding), is_governed, after, &mut turn),
            Err(Halt::NotLoaded(kind)) => return Err(kind),
            Err(Halt::Fault(fault)) => {
                turn.faults.push(fault);
                turn.works = Changes::keeping(self.view, self.trail);
            }
        }
        let is_edited = is_governed || !self.parents.is_empty();
        if is_edited && (old != Some(&binding) || turn.works.edit_a_manifest()) {
            let version = self.template.metadata.resource_version.clone();
            binding.spec.resource.resource_version = version;
        }
        turn.binding = Some(binding);
        Ok(turn)
    }

    fn members(&self) -> Vec<&Cluster> {
        self.clusters.iter().map(Arc::as_ref).collect()
    }

    /// Without a policy in force, a binding keeps its clusters while they last.
    fn leave(&self, binding: &mut Binding, turn: &mut Turn) {
        binding.spec.clusters = still_members(&binding.spec.clusters, &self.members());
        if !self.parents.is_empty() {
            let was_preserved = binding.spec.preserve_resources_on_deletion == Some(true);
            turn.dispute = dependents::inherit(binding, &self.parents);
            // The copies that an earlier policy placed keep the protection that it gave them.
            if was_preserved && binding.has_placement() {
                binding.spec.preserve_resources_on_deletion = Some(true);
            }
        }
    }

    fn place(&self, binding: &mut Binding, policy: &Policy, turn: &mut Turn) -> Result<(), Halt> {
        let manifest = self.template.manifest.to_value();
        let mut demand =
            self.interpreter.demand(&manifest).map_err(|error| Halt::Fault(error.into()))?;
        if binding.spec.propagate_deps {
            let admits = |it: &Dependency| {
                !policy.is_namespaced() || it.namespace == policy.metadata.namespace
            };
            let walk = Walk { view: self.view, culprit: policy.to_string(), admits: &admits };
            turn.dependencies = Some(walk.run(self.template)?);
        }
        let listed = turn.dependencies.as_ref().map(|it| &it.listed).filter(|it| !it.is_empty());
        let listed = listed.and_then(|listed| serde_json::to_string(listed).ok());
        binding.metadata.set_annotation(annotation::DEPENDENCIES, listed.as_deref());
        let is_routine = schedule::occasion(binding) == Occasion::Routine;
        // Learning that a kind has replicas is no wish to take a whole copy out of some cluster.
        if is_routine
            && !self.interpreter.has_scripts()
            && demand.replicas.is_some()
            && binding.has_whole_copies_to_divide()
        {
            demand = Demand::default();
            turn.remark = Some("it was placed whole, and is divided at the next rebalance".into());
        }
        bind::describe(&mut binding.spec, self.template, demand);
        if binding.spec.placement != Some(policy.spec.placement.clone().unwrap_or_default()) {
            turn.remark = Some(
                "the policy is Lazy: its new placement waits for the object's next edit".into(),
            );
        }

        let mut needed = turn
            .dependencies
            .iter()
            .flat_map(|it| &it.found)
            .filter_map(|id| self.view.template(id));
        // Its dependencies would move with it.
        let is_stateful = self.interpreter.is_stateful(&manifest)
            || needed.any(|it| {
                self.view
                    .interpreter(&it.api_version, &it.kind)
                    .is_stateful(&it.manifest.to_value())
            });
        let (id, started) = (&self.trail.id, |cluster: &str| self.trail.started(cluster));
        let mut ledger = self.ledger.lock();
        if let Some(why) = schedule::abstention(binding) {
            turn.remark = Some(why);
        } else {
            let (spec, members) = (&mut binding.spec, self.members());
            if !is_routine
                || still_members(&spec.clusters, &members).len() < spec.clusters.len().max(1)
            {
                evict::call_off(spec, &members);
            }
            // An earlier decision that was never stored must not count against this one.
            ledger.promise(id, self.trail.binding().map(|stored| &stored.spec), started);
            let decision = schedule::schedule(binding, is_stateful, &members, &ledger, self.now);
            let tasks = decision.evictions.iter().map(|it| evict::begin(it, self.now));
            binding.spec.graceful_eviction_tasks.extend(tasks);
            turn.remark =
                evict::why_stranded(&decision.stranded, is_stateful).or(turn.remark.take());
            turn.again_at = decision.again_at;
            turn.decision = Some(decision);
        }
        turn.peers = ledger.record(id, Some(&binding.spec), started);
        Ok(())
    }

    /// For each cluster, those of the template's own dependencies that are sent there.
    fn prerequisites(
        &self,
        binding: &Binding,
        turn: &Turn,
    ) -> Result<BTreeMap<String, BTreeSet<ObjectId>>, Halt> {
        let mut after = BTreeMap::<_, BTreeSet<_>>::new();
        if let Some(own) = turn.dependencies.as_ref().filter(|it| !it.direct.is_empty()) {
            after.extend(
                binding.spec.clusters.iter().map(|it| (it.name.clone(), own.direct.clone())),
            );
        }
        let lists: Vec<_> = self.parents.iter().map(|parent| parent.dependencies()).collect();
        let Some(first) = self.parents.first() else { return Ok(after) };
        let admits = |it: &Dependency| lists.iter().any(|listed| listed.contains(it));
        let culprit = format!("propagateDeps of {}", first.subject());
        let direct = Walk { view: self.view, culprit, admits: &admits }.run(self.template)?.direct;
        for next in direct.iter().filter_map(|id| self.view.template(id)) {
            let senders = self.parents.iter().zip(&lists);
            let senders =
                senders.filter(|(_, listed)| listed.iter().any(|it| refers_to(it, &next)));
            for target in senders.flat_map(|(parent, _)| parent.occupied()) {
                after.entry(target.name).or_default().insert(next.id());
            }
        }
        Ok(after)
    }

    fn dispatch(
        &self,
        binding: Option<&mut Binding>,
        is_governed: bool,
        prerequisites: BTreeMap<String, BTreeSet<ObjectId>>,
        turn: &mut Turn,
    ) {
        let Self { view, template, trail, interpreter, clusters, now, .. } = self;
        let overrides = view.overrides_over(template.metadata.namespace());
        let renderer = Renderer { template, interpreter, overrides };
        let dispatch =
            Dispatch { view: *view, trail, clusters, renderer, is_governed, prerequisites };
        let (mut works, mut faults) = dispatch.changes(binding.as_deref());
        if let Some(binding) = binding.filter(|it| !it.spec.graceful_eviction_tasks.is_empty()) {
            let has_arrived = works.writes.is_empty()
                && faults.is_empty()
                && turn.decision.as_ref().is_some_and(|decision| decision.failure.is_none())
                && evict::has_arrived(&binding.spec, trail, &self.members());
            let is_member = |name: &str| clusters.iter().any(|it| it.metadata.name() == name);
            let tasks = &mut binding.spec.graceful_eviction_tasks;
            tasks.retain(|task| {
                is_member(&task.from_cluster) && !evict::is_over(task, has_arrived, *now)
            });
            turn.again_at = tasks.iter().filter_map(evict::deadline).chain(turn.again_at).min();
            (works, faults) = dispatch.changes(Some(binding));
        }
        turn.works = works;
        turn.faults.extend(faults);
    }
}
