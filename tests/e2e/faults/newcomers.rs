//! New templates, whose leader is killed between their delivery and the writes that follow it.

use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use flotilla_control::{Partial, Query};
use rustix::process::Signal;
use serde_json::json;

use super::{edit::Editor, fault::leader};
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

    /// The writes yield for as long as more templates come.
    pub fn arrive(&mut self, outage: Duration) {
        let Editor { ha_hub, namespace, .. } = *self.editor;
        let mut leader = leader(ha_hub).hold();
        leader.revive();
        let (began, mut copies) = (Instant::now(), BTreeSet::new());
        while copies.len() < FATES.len() && began.elapsed() < MAX_WAIT {
            let fate = FATES[self.names.len() % FATES.len()];
            let name = format!("new-{}-{}", self.seed, self.names.len());
            self.editor.put(labelled(empty_map(&name), json!({"fate": fate})));
            self.names.push((name, fate));
            copies = self.copies(&ha_hub.near).unwrap_or_default();
        }
        leader.daemon.signal(Signal::KILL);
        let lacks_work = |name: &&String| {
            let work = ha_hub.hub.work("near", "ConfigMap", namespace, name);
            !self.editor.has("Work", &work.namespace, &work.name)
        };
        self.unrecorded = copies.iter().filter(lacks_work).count();
        self.having("deleted")
            .iter()
            .for_each(|name| self.editor.delete("ConfigMap", namespace, name));
        self.place("moved", "far");
        sleep(outage);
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
