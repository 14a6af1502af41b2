//! New templates, whose leader is killed between their delivery and the writes that follow it.

use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use flotilla_control::{Partial, Query};
use parking_lot::MutexGuard;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::watch;

use super::{edit::Editor, fault::acting_leader};
use crate::harness::{manifests::*, *};

/// What happens to each while no replica leads. They are also the names of the policies.
const FATES: [&str; 3] = ["kept", "deleted", "moved"];
/// How long one attempt waits for the copies, since another fault may keep them from arriving.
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
}

impl<'a> Newcomers<'a> {
    pub fn expect(editor: &'a Editor, gate: &'a WorkGate, seed: u64) -> Self {
        let this = Self { editor, gate, seed, names: Vec::new() };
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
        let mut killed = None;
        until(|| {
            killed = self.gate.while_closed(|| self.try_to_interrupt());
            killed.is_some()
        });
        sleep(outage);
    }

    /// Returns the leader if it was killed, which keeps it from starting again.
    fn try_to_interrupt(&mut self) -> Option<MutexGuard<'a, Instance>> {
        let Editor { ha_hub, namespace, .. } = *self.editor;
        let replica = acting_leader(ha_hub)?;
        let mut held = replica.service.try_hold()?;
        // Another fault may have cost it the lead meanwhile.
        if self.deliver() < FATES.len() || !replica.leads() {
            return None;
        }
        held.daemon.stop(Signal::KILL);
        self.having("deleted")
            .iter()
            .for_each(|name| self.editor.delete("ConfigMap", namespace, name));
        self.place("moved", "far");
        Some(held)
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
