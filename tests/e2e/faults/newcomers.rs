//! New templates, whose leader is killed between their delivery and the writes that follow it.

use std::{
    collections::BTreeSet,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use flotilla_control::{Partial, Query};
use rustix::process::Signal;
use serde_json::json;

use super::{edit::Editor, fault::acting_leader};
use crate::harness::{manifests::*, *};

/// What happens to each while no replica leads. They are also the names of the policies.
const FATES: [&str; 3] = ["kept", "deleted", "moved"];
/// Another fault may keep them from arriving.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub struct Newcomers<'a> {
    editor: &'a Editor<'a>,
    seed: u64,
    /// Each with its fate.
    names: Vec<(String, &'static str)>,
    /// How many copies had no Work when the leader died.
    pub unrecorded: usize,
}

impl<'a> Newcomers<'a> {
    pub fn expect(editor: &'a Editor, seed: u64) -> Self {
        let this = Self { editor, seed, names: Vec::new(), unrecorded: 0 };
        FATES.iter().for_each(|fate| this.place(fate, "near"));
        this
    }

    fn place(&self, fate: &str, member: &str) {
        let selector = json!({"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": {"matchLabels": {"fate": fate}}});
        let placement = json!({"clusterAffinity": {"clusterNames": [member]}, "clusterTolerations": [{"operator": "Exists"}]});
        self.editor.put(selecting(policy(fate, &[], json!({"placement": placement})), selector));
    }

    /// `None` while the member does not answer.
    fn copies(&self, member: &Cluster) -> Option<BTreeSet<String>> {
        let query = Query { labels: "fate".into(), ..Query::namespace(self.editor.namespace) };
        let api = member.api("ConfigMap")?;
        let listed = block_on(async { tokio::time::timeout(MAX_WAIT, api.list(&query)).await });
        let names = listed.ok()?.ok()?.into_iter().filter_map(|copy: Partial| copy.metadata.name);
        Some(names.collect())
    }

    /// Other faults may leave no leader that can deliver, so this can take until they end.
    pub fn arrive(&mut self, outage: Duration) {
        until(|| self.try_to_interrupt(outage));
    }

    /// Pauses the leader as it delivers, and kills it if a copy has no Work yet.
    fn try_to_interrupt(&mut self, outage: Duration) -> bool {
        let Editor { ha_hub, namespace, .. } = *self.editor;
        let Some(leader) = acting_leader(ha_hub) else { return false };
        // A fault that has taken it meanwhile may leave it a standby.
        let Some(mut leader) = leader.try_hold() else { return false };
        let batch =
            FATES.map(|fate| (format!("new-{}-{fate}-{}", self.seed, self.names.len()), fate));
        let copies = thread::scope(|scope| {
            for (name, fate) in &batch {
                let template = labelled(empty_map(name), json!({"fate": fate}));
                scope.spawn(|| self.editor.put(template));
            }
            let (began, mut copies) = (Instant::now(), BTreeSet::new());
            while copies.len() < batch.len() && began.elapsed() < MAX_WAIT {
                copies = self.copies(&ha_hub.near).unwrap_or_default();
                copies.retain(|copy| batch.iter().any(|(name, _)| name == copy));
            }
            leader.daemon.signal(Signal::STOP);
            copies
        });
        self.names.extend(batch);
        let lacks_work = |name: &&String| {
            let work = ha_hub.hub.work("near", "ConfigMap", namespace, name);
            !self.editor.has("Work", &work.namespace, &work.name)
        };
        self.unrecorded = copies.iter().filter(lacks_work).count();
        if self.unrecorded == 0 {
            leader.daemon.signal(Signal::CONT);
            return false;
        }
        leader.daemon.signal(Signal::KILL);
        self.having("deleted")
            .iter()
            .for_each(|name| self.editor.delete("ConfigMap", namespace, name));
        self.place("moved", "far");
        sleep(outage);
        true
    }

    fn having(&self, fate: &str) -> BTreeSet<String> {
        self.names.iter().filter(|(_, own)| *own == fate).map(|(name, _)| name.clone()).collect()
    }

    /// Also deletes them all.
    pub fn assert_none_leaks(&self) {
        let Editor { ha_hub, namespace, .. } = *self.editor;
        let held = || [&ha_hub.near, &ha_hub.far].map(|member| self.copies(member));
        until_it(held, |held| *held == ["kept", "moved"].map(|fate| Some(self.having(fate))));
        self.names.iter().for_each(|(name, _)| self.editor.delete("ConfigMap", namespace, name));
        until_it(held, |held| held.iter().all(|names| *names == Some(BTreeSet::new())));
    }
}
