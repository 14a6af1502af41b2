//! A crash after each write in turn, with that write's reply lost; and a watch that trails the others.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    faults::expire_watches,
    harness::{manifests::*, *},
};

/// A program that is killed at each write which changes something, and started again.
struct Victim<'a> {
    wire: &'a Wire,
    /// What the writes must be about.
    about: &'a str,
    command: Box<dyn Fn() -> Command + 'a>,
    daemon: Option<Daemon>,
    crashes: Vec<String>,
}

impl<'a> Victim<'a> {
    fn new(wire: &'a Wire, about: &'a str, command: impl Fn() -> Command + 'a) -> Self {
        Self { wire, about, command: Box::new(command), daemon: None, crashes: Vec::new() }
    }

    /// `is_done` is asked at every crash too, so it can check what must always hold.
    #[track_caller]
    fn until(&mut self, mut is_done: impl FnMut(&mut Daemon) -> bool) {
        loop {
            let daemon = self.daemon.get_or_insert_with(|| {
                self.wire.arm(self.about);
                Daemon::start(
                    (self.command)(),
                    &folder("crashes").join(format!("{}.log", self.crashes.len())),
                )
            });
            let look = || (is_done(daemon), self.wire.tripped_by());
            let (_, Some(write)) = until_it(look, |(is_done, write)| *is_done || write.is_some())
            else {
                return;
            };
            daemon.stop(Signal::KILL);
            self.crashes.push(write);
            self.daemon = None;
        }
    }

    /// Returns what the run said that got to the end.
    fn until_it_exits(mut self) -> String {
        self.until(Daemon::has_ended);
        self.wire.disarm();
        assert!(self.crashes.len() >= 5, "{:?}", self.crashes);
        self.daemon.unwrap().output()
    }
}

/// A hub of its own, which may take the lead at once because the HA hub's replicas are stopped.
fn lone_serve(ha_hub: &HaHub, kubeconfig: &Path) -> Command {
    let leases = ha_hub.apiservers[0].direct.api("Lease").unwrap();
    let lease =
        serde_json::from_value(json!({"namespace": "karmada-system", "name": "flotilla-leader"}))
            .unwrap();
    block_on(leases.patch(&lease, json!({"spec": {"holderIdentity": null}}))).unwrap();
    let mut command = flotilla(&format!(
        "serve --listen=127.0.0.1:0 --tls-cert-file=pki/gateway.crt --tls-private-key-file=pki/gateway.key {QUICK_PROBES} --success-events-per-second=0 --kubeconfig"
    ));
    command.arg(kubeconfig).current_dir(ha_hub.plane.dir.path(""));
    command
}

#[test]
fn unjoin_join_binding_applying_evicting_and_deleting_survive_a_crash_after_each_write() {
    let (ha_hub, mut wire) = (ha_hub(), Wire::default());
    let (hub, near, far, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, &ha_hub.far, ha_hub.namespace("crashing"));
    let (to_hub, to_near) = (wire.before(hub, "hub"), wire.before(near, "near"));
    let (to_hub, to_near) = (&to_hub, &to_near);
    let membership = |verb| {
        move || {
            let mut command = flotilla(&format!("{verb} near --wait=2m"));
            command.arg("--kubeconfig").arg(to_hub).arg("--cluster-kubeconfig").arg(to_near);
            command
        }
    };
    // The last run finds nothing left to do.
    assert_contains(
        &Victim::new(&wire, "", membership("unjoin")).until_it_exits(),
        "no cluster is named near",
    );
    assert!(
        hub.get("Cluster", "", "near").is_null()
            && near.get("ServiceAccount", "karmada-cluster", "karmada-near").is_null()
    );
    near.until_gone("Namespace", "", "karmada-cluster");
    // Once the Cluster exists the hub's own worker writes through the wire too, but nothing of this name.
    assert_contains(
        &Victim::new(&wire, "karmada-cluster", membership("join")).until_it_exits(),
        "is Ready",
    );
    near.until_present("Namespace", "", ns);

    let mut replicas = ha_hub.replicas.each_ref().map(|replica| replica.service.hold());
    replicas.iter_mut().for_each(|replica| assert!(replica.daemon.stop(Signal::TERM).success()));
    let mut victim = Victim::new(&wire, "survivor", || lone_serve(&ha_hub, to_hub));
    let copies = || {
        [near, far].map(|member| member.get("ConfigMap", ns, "survivor")["metadata"]["uid"].take())
    };
    let binding = || hub.get("ResourceBinding", ns, "survivor-configmap");
    let mut uids = [Value::Null, Value::Null];
    let mut look = || {
        let now = copies();
        for (first, now) in uids.iter_mut().zip(&now).filter(|(_, now)| !now.is_null()) {
            assert!(first.is_null() || first == now, "a copy was made again");
            first.clone_from(now);
        }
        now.map(|uid| !uid.is_null())
    };
    hub.apply(ns, &with_policy(config_map("survivor", json!({})), in_order(&["near", "far"])));
    victim.until(|_| {
        look() == [true, false] && condition(&binding(), "FullyApplied")["status"] == "True"
    });
    hub.set_tainted("near", true);
    victim.until(|_| {
        let held = look();
        assert!(held.contains(&true), "the old copy went before the new one came");
        held == [false, true] && binding()["spec"]["gracefulEvictionTasks"].is_null()
    });
    hub.kubectl("-n crashing delete configmap/survivor");
    let has_trace =
        || binding().is_object() || json!(hub.list("Work", "")).to_string().contains("survivor");
    victim.until(|_| look() == [false, false] && !has_trace());
    assert!(victim.crashes.len() >= 15, "{:?}", victim.crashes);
    drop((victim, replicas));
    wire.disarm();
    ha_hub.until_whole();
    ha_hub.hub.join(near, "");
}

#[test]
fn a_watch_that_trails_or_expires_takes_nothing_away_and_misses_nothing() {
    let (ha_hub, mut wire) = (ha_hub(), Wire::default());
    let (hub, near, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, ha_hub.namespace("trailing"));
    let mut replicas = ha_hub.replicas.each_ref().map(|replica| replica.service.hold());
    replicas.iter_mut().for_each(|replica| assert!(replica.daemon.stop(Signal::TERM).success()));
    let mut serve = Daemon::start(
        lone_serve(&ha_hub, &wire.before(hub, "hub")),
        &folder("crashes").join("trailing.log"),
    );
    hub.kubectl("label cluster/near tier=old");
    let by_label = || json!({"placement": {"clusterAffinity": {"labelSelector": {"matchLabels": {"tier": "old"}}}}});
    for (name, spec) in [
        ("kept", by_label()),
        ("withdrawn", by_label()),
        ("deleted", on(&["near"])),
        ("restless", on(&["near"])),
    ] {
        hub.apply(ns, &with_policy(config_map(name, json!({"v": "1"})), spec));
        hub.until_fully_applied(ns, &format!("{name}-configmap"));
    }
    let untouched = || ["kept", "restless"].map(|name| near.get("ConfigMap", ns, name));
    let before = untouched();

    // The hub sees the label go while it still has the policy that selects by it.
    wire.hold_back(Some("propagationpolicies"));
    hub.apply(ns, &with_policy(config_map("kept", json!({"v": "1"})), on(&["near"])));
    hub.kubectl("label cluster/near tier-");
    near.until_gone("ConfigMap", ns, "withdrawn");
    hub.until("ResourceBinding", ns, "kept-configmap", |binding| {
        binding["spec"]["placement"] == on(&["near"])["placement"]
    });
    wire.hold_back(None);

    // Changes that cancel out, and a deletion, all in a gap of its watches.
    serve.signal(Signal::STOP);
    let path = "/apis/policy.karmada.io/v1alpha1/propagationpolicies?watch=true";
    let mut like_the_hubs = send(&hub.route, path, &[], None);
    assert!(hears(&mut like_the_hubs, "restless"));
    expire_watches(&ha_hub, "propagationpolicies.policy.karmada.io");
    hub.apply(ns, &with_policy(config_map("fleeting", json!({})), on(&["near"])));
    hub.kubectl("-n trailing delete configmap/fleeting configmap/deleted");
    hub.patch("-n trailing pp/kept", json!({"metadata": {"finalizers": null}}));
    hub.kubectl("-n trailing delete pp/kept");
    for member in ["far", "near"] {
        hub.patch("-n trailing pp/restless", json!({"spec": on(&[member])}));
    }
    hub.apply(ns, &with_policy(config_map("last", json!({})), on(&["near"])));
    expire_watches(&ha_hub, "propagationpolicies.policy.karmada.io");
    // The apiserver ends the old watches a second later. Until then the hub's would catch up.
    assert_eq!(read(like_the_hubs).0, 200);
    // Its new cache starts with the first request.
    let stale = format!("{path}&resourceVersion=2");
    until(|| hears(&mut send(&hub.route, &stale, &[], None), "too old"));
    serve.signal(Signal::CONT);
    near.until_present("ConfigMap", ns, "last");
    near.until_gone("ConfigMap", ns, "deleted");
    serve.until_it_says("too old resource version");
    hub.until_condition("ResourceBinding", ns, "kept-configmap", "Claimed", "False");
    assert_eq!(untouched(), before);
    assert!(near.get("ConfigMap", ns, "fleeting").is_null());
    serve.stop(Signal::TERM);
}

#[test]
fn a_lost_work_leaves_no_copy_behind_and_orphaning_needs_no_garbage_collector() {
    let ha_hub = ha_hub();
    let (hub, near, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, ha_hub.namespace("unrecorded"));
    let names = ["deleted-later", "deleted-meanwhile", "orphaned"];
    hub.apply(ns, &[policy_for_all(&config_map("", json!({})), on(&["near"]))]);
    hub.apply(ns, &names.map(|name| config_map(name, json!({}))));
    names.iter().for_each(|name| hub.until_fully_applied(ns, &format!("{name}-configmap")));
    hub.kubectl("-n unrecorded delete pp/all");

    // What a crash leaves between letting a deleted Work go and making it again.
    let mut replicas = ha_hub.replicas.each_ref().map(|replica| replica.service.hold());
    replicas.iter_mut().for_each(|replica| assert!(replica.daemon.stop(Signal::TERM).success()));
    for name in &names[..2] {
        let (works, work) = Hub::work_key("near", "ConfigMap", ns, name);
        hub.patch(&format!("-n {works} work/{work}"), json!({"metadata": {"finalizers": null}}));
        hub.kubectl(&format!("-n {works} delete work/{work}"));
    }
    hub.kubectl("-n unrecorded delete configmap/deleted-meanwhile");
    drop(replicas);
    near.until_gone("ConfigMap", ns, "deleted-meanwhile");
    hub.kubectl("-n unrecorded delete configmap/deleted-later");
    near.until_gone("ConfigMap", ns, "deleted-later");

    // A garbage collector that has yet to learn of bindings does no more than this.
    let mut collector = ha_hub.controllers.hold();
    collector.daemon.stop(Signal::TERM);
    hub.kubectl("-n unrecorded delete configmap/orphaned --cascade=orphan --wait=false");
    hub.patch("-n unrecorded configmap/orphaned", json!({"metadata": {"finalizers": null}}));
    hub.until("ResourceBinding", ns, "orphaned-configmap", |binding| {
        binding["metadata"]["ownerReferences"].is_null()
    });
    drop(collector);
    assert!(is_managed(&near.get("ConfigMap", ns, "orphaned")));
    ha_hub.until_whole();
}
