//! A cluster's free capacity in one block of memory. With a map for each node, lookups would
//! dominate the time of a decision among a thousand clusters.

use std::collections::BTreeSet;

use flotilla_api::{Cluster, quantity::ResourceList};

use super::subtract;

/// A limit on node groups times resources that no real cluster reaches. A larger status could
/// exhaust memory, so its cluster counts as having no room.
const MAX_CELLS: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Table {
    /// The Cluster's resourceVersion.
    version: Option<String>,
    /// The columns.
    pub(super) resources: Vec<String>,
    pub(super) rows: Rows,
}

#[derive(Clone)]
pub(super) struct Rows {
    pub groups: Vec<NodeGroup>,
    /// Row by row, what each node of a group has free, in thousandths.
    pub free: Vec<i128>,
}

/// Nodes that are alike.
#[derive(Clone, Copy)]
pub(super) struct NodeGroup {
    /// Where in the Cluster's `freeCapacity` they are.
    pub pool: usize,
    pub entry: usize,
    pub count: i64,
}

impl Table {
    pub fn of(cluster: &Cluster) -> Self {
        let version = cluster.metadata.resource_version.clone();
        let Some(capacity) = cluster.free_capacity() else {
            let whole = cluster.resource_summary().map(|summary| {
                let mut free = summary.allocatable.clone();
                subtract(&mut free, &summary.allocated, 1);
                subtract(&mut free, &summary.allocating, 1);
                free
            });
            let group = NodeGroup { pool: 0, entry: 0, count: 1 };
            return Self::new(version, Vec::from_iter(whole.iter().map(|free| (group, free))));
        };
        let rows = capacity.pools.iter().enumerate().flat_map(|(pool, node_pool)| {
            let entries = node_pool.nodes.iter().enumerate();
            entries.map(move |(entry, nodes)| {
                (NodeGroup { pool, entry, count: nodes.count.into() }, &nodes.free)
            })
        });
        Self::new(version, rows.collect())
    }

    fn new(version: Option<String>, rows: Vec<(NodeGroup, &ResourceList)>) -> Self {
        let names = BTreeSet::from_iter(rows.iter().flat_map(|(_, free)| free.keys()));
        if rows.len().saturating_mul(names.len()) > MAX_CELLS {
            return Self::new(version, Vec::new());
        }
        let mut free = Vec::with_capacity(rows.len() * names.len());
        for (_, list) in &rows {
            let amount = |name: &&String| list.get(*name).map_or(0, |amount| amount.millis());
            free.extend(names.iter().map(amount));
        }
        let rows = Rows { groups: rows.iter().map(|(group, _)| *group).collect(), free };
        Self { version, resources: names.into_iter().cloned().collect(), rows }
    }

    /// Whether it was made from this version of its Cluster.
    pub fn is_of(&self, cluster: &Cluster) -> bool {
        self.version.is_some() && self.version == cluster.metadata.resource_version
    }
}

impl Rows {
    /// Moves `count` nodes of a group to a new last row, and returns what each of them has free.
    pub fn split_off(&mut self, row: usize, count: i64, width: usize) -> &mut [i128] {
        self.groups[row].count -= count;
        self.groups.push(NodeGroup { count, ..self.groups[row] });
        let end = self.free.len();
        self.free.extend_from_within(row * width..(row + 1) * width);
        &mut self.free[end..]
    }

    pub fn drop_empty(&mut self, width: usize) {
        let mut kept = 0;
        for row in 0..self.groups.len() {
            if self.groups[row].count > 0 {
                self.free.copy_within(row * width..(row + 1) * width, kept * width);
                kept += 1;
            }
        }
        self.groups.retain(|group| group.count > 0);
        self.free.truncate(kept * width);
    }
}
