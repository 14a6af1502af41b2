//! State shared between decisions: replicas that are assigned to a cluster but not yet in its
//! reported capacity (like kube-scheduler's assume cache), and where each workload group runs.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use flotilla_api::{
    Cluster, MetaExt, ObjectId,
    binding::{BindingSpec, TargetCluster, WorkloadAffinityGroups},
    capacity::ContainerResources,
    quantity::ResourceList,
};

use crate::{
    Refusal,
    capacity::{Need, RemainingCapacity, Table},
};

/// Capacity that is assigned but not yet reported, and the clusters of each workload group.
#[derive(Clone, Default)]
pub struct Reservations {
    /// By cluster and template.
    reserved: HashMap<String, BTreeMap<ObjectId, Reservation>>,
    /// The clusters in which each template has reservations.
    reserved_in: HashMap<ObjectId, BTreeSet<String>>,
    /// By template. A binding has no field for them.
    containers: HashMap<ObjectId, Arc<[ContainerResources]>>,
    /// By namespace and template.
    peers: HashMap<Option<String>, BTreeMap<ObjectId, GroupedWorkload>>,
    /// By namespace and template, the quota usage that was admitted and that no binding shows yet.
    admitted: HashMap<Option<String>, BTreeMap<ObjectId, ResourceList>>,
    /// By cluster, each made when a decision first needs it.
    tables: RefCell<HashMap<String, Table>>,
}

/// One template's reservations before a decision that may be discarded.
#[derive(Clone)]
pub struct SavedReservations {
    by_cluster: Vec<(String, Reservation)>,
    peer: Option<GroupedWorkload>,
}

#[derive(Clone)]
struct Reservation {
    needs: Arc<[Need]>,
    share: i32,
    /// Replicas that the member has yet to start.
    owed: i32,
    /// `owed`, plus the replicas that the member has started since it last reported its capacity.
    counted: i32,
}

#[derive(Clone, PartialEq)]
struct GroupedWorkload {
    groups: WorkloadAffinityGroups,
    clusters: BTreeSet<String>,
}

impl GroupedWorkload {
    fn of(spec: &BindingSpec) -> Option<Self> {
        let groups = spec.workload_affinity_groups.clone()?;
        let clusters = spec.clusters.iter().map(|target| target.name.clone()).collect();
        Some(Self { groups, clusters })
    }
}

fn is_same(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_some() && one == other
}

impl Reservations {
    /// Notes where a template is placed, or with `None` that it is gone. `started` says how many of
    /// its share a cluster has started. Returns the templates of its groups, if it moved.
    pub fn record(
        &mut self,
        id: &ObjectId,
        spec: Option<&BindingSpec>,
        started: impl Fn(&str) -> i32,
    ) -> Vec<ObjectId> {
        if spec.is_none() {
            self.containers.remove(id);
            self.set_admitted(id, None);
        }
        self.reserve(id, spec, started);
        self.record_peer(id, spec.and_then(GroupedWorkload::of))
    }

    pub fn save(&self, id: &ObjectId) -> SavedReservations {
        let clusters = self.reserved_in.get(id).into_iter().flatten();
        let own = |name: &String| Some((name.clone(), self.reserved.get(name)?.get(id)?.clone()));
        let peer = self.peers.get(&id.namespace).and_then(|peers| peers.get(id)).cloned();
        SavedReservations { by_cluster: clusters.filter_map(own).collect(), peer }
    }

    pub fn restore(&mut self, id: &ObjectId, saved: SavedReservations) {
        self.reserve(id, None, |_| 0);
        for (cluster, reservation) in saved.by_cluster {
            self.reserved.entry(cluster.clone()).or_default().insert(id.clone(), reservation);
            self.reserved_in.entry(id.clone()).or_default().insert(cluster);
        }
        self.record_peer(id, saved.peer);
    }

    /// The quota usage in a template's namespace that may not be stored yet.
    pub fn admitted_beside(&self, id: &ObjectId) -> BTreeMap<ObjectId, ResourceList> {
        self.admitted.get(&id.namespace).cloned().unwrap_or_default()
    }

    pub fn set_admitted(&mut self, id: &ObjectId, usage: Option<ResourceList>) {
        match usage {
            Some(usage) => {
                self.admitted.entry(id.namespace.clone()).or_default().insert(id.clone(), usage)
            }
            None => self.admitted.get_mut(&id.namespace).and_then(|all| all.remove(id)),
        };
    }

    /// Notes the containers of a template's Pods, by which limits and defaults are counted.
    pub fn set_containers(&mut self, id: &ObjectId, containers: Vec<ContainerResources>) {
        match containers.is_empty() {
            true => self.containers.remove(id),
            false => self.containers.insert(id.clone(), containers.into()),
        };
    }

    pub(crate) fn needs(&self, id: &ObjectId, spec: &BindingSpec) -> Vec<Need> {
        Need::of(spec, self.containers.get(id).cloned().unwrap_or_default())
    }

    /// The part of [`record`](Self::record) that concerns capacity.
    pub fn reserve(
        &mut self,
        id: &ObjectId,
        spec: Option<&BindingSpec>,
        started: impl Fn(&str) -> i32,
    ) {
        let mut earlier = BTreeMap::new();
        for cluster in self.reserved_in.remove(id).into_iter().flatten() {
            let reservation = self.reserved.get_mut(&cluster).and_then(|all| all.remove(id));
            earlier.extend(reservation.map(|reservation| (cluster, reservation.counted)));
        }
        let spec = spec.filter(|spec| spec.replicas.is_some() || !spec.components.is_empty());
        let Some(spec) = spec else { return };
        let needs = Arc::<[Need]>::from(self.needs(id, spec));
        for TargetCluster { name, replicas } in &spec.clusters {
            let share = replicas.unwrap_or(1);
            let owed = share.saturating_sub(started(name)).max(0);
            let counted = earlier.get(name).map_or(owed, |before| owed.max(share.min(*before)));
            if counted > 0 {
                let reservation = Reservation { needs: needs.clone(), share, owed, counted };
                self.reserved.entry(name.clone()).or_default().insert(id.clone(), reservation);
                self.reserved_in.entry(id.clone()).or_default().insert(name.clone());
            }
        }
    }

    /// Records how many of a template's replicas one cluster has started.
    pub fn note_started(&mut self, id: &ObjectId, cluster: &str, started: i32) {
        if let Some(reservation) = self.reserved.get_mut(cluster).and_then(|all| all.get_mut(id)) {
            reservation.owed = reservation.share.saturating_sub(started).max(0);
            reservation.counted = reservation.counted.max(reservation.owed);
        }
    }

    fn record_peer(&mut self, id: &ObjectId, new: Option<GroupedWorkload>) -> Vec<ObjectId> {
        if self.peers.get(&id.namespace).and_then(|peers| peers.get(id)) == new.as_ref() {
            return Vec::new();
        }
        let peers = self.peers.entry(id.namespace.clone()).or_default();
        let old = peers.remove(id);
        let is_related = |other: &GroupedWorkload| {
            old.iter().chain(&new).any(|GroupedWorkload { groups, .. }| {
                is_same(&groups.affinity_group, &other.groups.affinity_group)
                    || is_same(&groups.anti_affinity_group, &other.groups.anti_affinity_group)
            })
        };
        let related =
            peers.iter().filter(|(_, peer)| is_related(peer)).map(|(id, _)| id.clone()).collect();
        peers.extend(new.map(|peer| (id.clone(), peer)));
        related
    }

    /// Releases the reservations that a cluster's new capacity report covers. `is_observed` says
    /// whether the report counts the Pods that a template has started.
    pub fn release_observed(&mut self, cluster: &str, is_observed: impl Fn(&ObjectId) -> bool) {
        self.tables.get_mut().remove(cluster);
        let reserved = self.reserved.get(cluster).into_iter().flatten();
        let started = reserved
            .filter(|(id, reservation)| reservation.counted > reservation.owed && is_observed(id));
        for id in Vec::from_iter(started.map(|(id, _)| id.clone())) {
            self.release(&id, cluster);
        }
    }

    /// Stops counting the replicas of a template that a cluster has started. Returns whether there were any.
    pub fn release(&mut self, id: &ObjectId, cluster: &str) -> bool {
        let Some(reserved) = self.reserved.get_mut(cluster) else { return false };
        let Some(reservation) = reserved.get_mut(id) else { return false };
        let had_started =
            std::mem::replace(&mut reservation.counted, reservation.owed) > reservation.owed;
        if reservation.owed == 0 {
            reserved.remove(id);
            let clusters = self.reserved_in.get_mut(id);
            if clusters.is_some_and(|clusters| clusters.remove(cluster) && clusters.is_empty()) {
                self.reserved_in.remove(id);
            }
        }
        had_started
    }

    /// How many replicas of a template are counted against all clusters.
    pub fn reserved_replicas(&self, id: &ObjectId) -> i64 {
        let clusters = self.reserved_in.get(id).into_iter().flatten();
        let reserved = clusters.filter_map(|cluster| self.reserved.get(cluster)?.get(id));
        reserved.map(|reservation| i64::from(reservation.counted)).sum()
    }

    /// The clusters in which more of a template is reserved than has yet to start.
    pub fn releasable(&self, id: &ObjectId) -> Vec<String> {
        let has_surplus = |cluster: &&String| {
            let own = self.reserved.get(*cluster).and_then(|reserved| reserved.get(id));
            own.is_some_and(|own| own.counted > own.owed)
        };
        self.reserved_in.get(id).into_iter().flatten().filter(has_surplus).cloned().collect()
    }

    /// How many sets of `needs` fit in a cluster's unused and unreserved capacity, and how many more
    /// on nodes that it could add.
    pub(crate) fn room(&self, cluster: &Cluster, id: &ObjectId, needs: &[Need]) -> (i32, i32) {
        fn namespace(id: &ObjectId) -> &str {
            id.namespace.as_deref().unwrap_or_default()
        }
        let (mut tables, name) = (self.tables.borrow_mut(), cluster.metadata.name());
        let table = match tables.get(name).filter(|table| table.is_of(cluster)) {
            Some(table) => table,
            None => tables.entry(name.into()).insert_entry(Table::of(cluster)).into_mut(),
        };
        let mut free = RemainingCapacity::new(cluster, table);
        for (other, reservation) in self.reserved.get(name).into_iter().flatten() {
            free.take(namespace(other), &reservation.needs, reservation.counted.into());
        }
        let room = free.room(namespace(id), needs);
        (room, free.room_to_grow(namespace(id), needs).saturating_sub(room).max(0))
    }

    pub(crate) fn check_groups(
        &self,
        id: &ObjectId,
        spec: &BindingSpec,
        cluster: &str,
    ) -> Result<(), Refusal> {
        let Some(own) = &spec.workload_affinity_groups else { return Ok(()) };
        let peers = self.peers.get(&id.namespace).into_iter().flatten();
        for (other, peer) in peers.filter(|(other, peer)| *other != id && !peer.clusters.is_empty())
        {
            let name = || format!("{} {}", other.kind, other.name);
            match peer.clusters.contains(cluster) {
                false if is_same(&own.affinity_group, &peer.groups.affinity_group) => {
                    return Err(Refusal::Apart(name()));
                }
                true if is_same(&own.anti_affinity_group, &peer.groups.anti_affinity_group) => {
                    return Err(Refusal::Together(name()));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
