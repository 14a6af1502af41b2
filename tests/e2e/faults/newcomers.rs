//! New templates, whose leader is killed between their delivery and the writes that follow it.

use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use flotilla_control::{Partial, Query};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::watch;

use super::{edit::Editor, fault::acting_leader};
use crate::harness::{manifests::*, *};

/// What happens to each while no replica leads. They are also the names of the policies.
const FATES: [&str; 3] = ["kept", "deleted", "moved"];
/// After this, another fault is taken to keep them from arriving.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Keeps the hub from storing the newcomers' Works, which otherwise follow a delivery within
/// milliseconds.
pub struct WorkGate {
    is_closed: watch::Sender<bool>,
    _webhook: AdmissionWebhook,
}

impl WorkGate {
    pub fn install(ha_hub: &HaHub) -> Self {
        let (is_closed, seen) = watch::channel(false);
        let webhook = AdmissionWebhook::start(&ha_hub.plane.ca, move |_| {
            let mut is_closed = seen.clone();
            async move {
                if !*is_closed.borrow() {
                    return json!({"allowed": true});
                }
                let _ = is_closed.wait_for(|is_closed| !is_closed).await;
                // A leader that is still alive tries again.
                json!({"allowed": false, "status": {"code": 503}})
            }
        });
        let scope = json!({
            "rules": [{"apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["works"]}],
            "matchConditions": [{"name": "newcomer", "expression": "request.name.startsWith('newcomer-')"}],
            "timeoutSeconds": 30,
        });
        let configuration = webhook.configuration("ValidatingWebhookConfiguration", "gate", scope);
        ha_hub.hub.apply("", &[HaHub::temporary(configuration)]);
        Self { is_closed, _webhook: webhook }
    }

    fn while_closed<T>(&self, act: impl FnOnce() -> T) -> T {
        self.is_closed.send_replace(true);
        let result = act();
        self.is_closed.send_replace(false);
        result
    }
}

pub struct Newcomers<'a> {
    editor: &'a Editor<'a>,
    gate: &'a WorkGate,
    seed: u64,
    /// Each with its fate.
    names: Vec<(String, &'static str)>,
    /// How many copies had no Work when the leader died.
    pub unrecorded: usize,
}

impl<'a> Newcomers<'a> {
    pub fn expect(editor: &'a Editor, gate: &'a WorkGate, seed: u64) -> Self {
        let this = Self { editor, gate, seed, names: Vec::new(), unrecorded: 0 };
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
        let Editor { ha_hub, namespace, .. } = *self.editor;
        let mut killed = None;
        until(|| {
            // A fault that has taken it meanwhile may leave it a standby.
            let Some(mut leader) = acting_leader(ha_hub).and_then(Service::try_hold) else {
                return false;
            };
            self.gate.while_closed(|| {
                self.unrecorded = self.deliver();
                if self.unrecorded > 0 {
                    leader.daemon.stop(Signal::KILL);
                    killed = Some(leader);
                }
            });
            killed.is_some()
        });
        self.having("deleted")
            .iter()
            .for_each(|name| self.editor.delete("ConfigMap", namespace, name));
        self.place("moved", "far");
        sleep(outage);
    }

    /// Sends one template of each fate. Returns how many of them have a copy and no Work.
    fn deliver(&mut self) -> usize {
        let Editor { ha_hub, namespace, .. } = *self.editor;
        let batch =
            FATES.map(|fate| (format!("newcomer-{}-{fate}-{}", self.seed, self.names.len()), fate));
        for (name, fate) in &batch {
            self.editor.put(labelled(empty_map(name), json!({"fate": fate})));
        }
        let arrived = || {
            let mut copies = self.copies(&ha_hub.near).unwrap_or_default();
            copies.retain(|copy| batch.iter().any(|(name, _)| name == copy));
            copies
        };
        let began = Instant::now();
        let copies =
            until_it(arrived, |copies| copies.len() == batch.len() || began.elapsed() > MAX_WAIT);
        self.names.extend(batch);
        let lacks_work = |name: &&String| {
            let work = ha_hub.hub.work("near", "ConfigMap", namespace, name);
            !self.editor.has("Work", &work.namespace, &work.name)
        };
        copies.iter().filter(lacks_work).count()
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
