//! A crash after each write in turn, with that write's reply lost; and a watch that trails the others.

use std::path::Path;

use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    faults::expire_watches,
    harness::{manifests::*, *},
    replicas::stop_replicas,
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
                let log = folder("crashes").join(format!("{}.log", self.crashes.len()));
                Daemon::start((self.command)(), &log)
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
    let membership = |verb| {
        let mut command = flotilla_with(&format!("{verb} near --wait=2m --kubeconfig"), &to_hub);
        command.arg("--cluster-kubeconfig").arg(&to_near);
        command
    };
    // The last run finds nothing left to do.
    let said = Victim::new(&wire, "", || membership("unjoin")).until_it_exits();
    assert_contains(&said, "no cluster is named near");
    assert!(!hub.has("Cluster", "", "near"));
    assert!(!near.has("ServiceAccount", "karmada-cluster", "karmada-near"));
    near.until_gone("Namespace", "", "karmada-cluster");
    // Once the Cluster exists the hub's own worker writes through the wire too, but nothing of this name.
    let said = Victim::new(&wire, "karmada-cluster", || membership("join")).until_it_exits();
    assert_contains(&said, "is Ready");
    near.until_present("Namespace", "", ns);

    let replicas = stop_replicas(&ha_hub);
    let mut victim = Victim::new(&wire, "survivor", || lone_serve(&ha_hub, &to_hub));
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
    hub.propagate(ns, empty_map("survivor"), in_order(&["near", "far"]));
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
fn a_crash_between_a_delivery_and_its_works_leaks_nothing_whatever_happens_meanwhile() {
    let (ha_hub, mut wire) = (ha_hub(), Wire::default());
    let (hub, near, far, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, &ha_hub.far, ha_hub.namespace("early"));
    near.until_present("Namespace", "", ns);
    let replicas = stop_replicas(&ha_hub);
    let command = lone_serve(&ha_hub, &wire.before(hub, "hub"));
    let mut serve = Daemon::start(command, &folder("crashes").join("early.log"));
    hub.deliver(ns, empty_map("first"), on(&["near"]));

    wire.stall(Some((Method::POST, "/works")));
    let names = ["kept", "deleted", "moved", "replaced", "unbound"];
    names.iter().for_each(|name| hub.propagate(ns, empty_map(name), on(&["near"])));
    let copies = names.map(|name| near.until_present("ConfigMap", ns, name));
    serve.stop(Signal::KILL);
    assert!(names.iter().all(|name| hub.work("near", "ConfigMap", ns, name).get().is_null()));

    hub.kubectl("-n early delete --wait=false cm/deleted cm/replaced rb/unbound-configmap");
    for name in ["moved", "replaced", "unbound"] {
        hub.propagate(ns, empty_map(name), on(&["far"]));
    }
    drop(replicas);
    names[1..].iter().for_each(|name| near.until_gone("ConfigMap", ns, name));
    names[2..].iter().for_each(|name| drop(far.until_present("ConfigMap", ns, name)));
    hub.until_fully_applied(ns, "kept-configmap");
    assert_eq!(near.get("ConfigMap", ns, "kept"), copies[0]);
    ha_hub.until_whole();
}

#[test]
fn a_refused_work_holds_up_no_other_cluster_and_its_early_copy_is_not_forgotten() {
    let ha_hub = ha_hub();
    let (hub, near, far, ns) =
        (&ha_hub.hub, &ha_hub.near, &ha_hub.far, ha_hub.namespace("refused"));
    hub.deliver(ns, empty_map("first"), on(&["near", "far"]));
    let rule = json!({"apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["works"]});
    let test = "request.namespace != 'karmada-es-near' || !request.name.startsWith('barred')";
    let specs = [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": test}]}),
        ),
        (
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "barred", "validationActions": ["Deny"]}),
        ),
    ];
    let admission = specs.map(|(kind, spec)| {
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "barred"}, "spec": spec})
    });
    hub.apply("", &admission);
    let probe = [work("barred", &[])];
    ha_hub.until_each_apiserver(|own| {
        !own.pipe("create --dry-run=server -n karmada-es-near", &probe).status.success()
    });

    hub.propagate(ns, config_map("barred", json!({"v": "1"})), on(&["near", "far"]));
    near.until_present("ConfigMap", ns, "barred");
    hub.patch("-n refused cm/barred", json!({"data": {"v": "2"}}));
    far.object("ConfigMap", ns, "barred").until_field("/data/v", "2");
    hub.until_warning(ns, "barred", "SyncWorkFailed", "denied");
    hub.patch("-n refused pp/barred", json!({"spec": on(&["far"])}));
    hub.pipe("delete", &admission).ok();
    near.until_gone("ConfigMap", ns, "barred");
}

#[test]
fn a_new_template_arrives_before_the_works_are_listed_and_nothing_else_is_decided() {
    let (ha_hub, mut wire) = (ha_hub(), Wire::default());
    let (hub, near, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, ha_hub.namespace("unlisted"));
    hub.deliver(ns, empty_map("old"), on(&["near"]));
    let _replicas = stop_replicas(&ha_hub);
    hub.kubectl("-n unlisted delete cm/old");
    let spread = json!({"placement": {"spreadConstraints": [{"spreadByField": "cluster"}]}});
    hub.propagate(ns, empty_map("spread"), merged(on(&["near"]), spread));
    hub.propagate(ns, empty_map("new"), on(&["near"]));

    wire.stall(Some((Method::GET, "/v1alpha1/works")));
    let command = lone_serve(&ha_hub, &wire.before(hub, "hub"));
    let mut serve = Daemon::start(command, &folder("crashes").join("unlisted.log"));
    let copy = near.until_present("ConfigMap", ns, "new");
    hub.propagate(ns, empty_map("newer"), on(&["near"]));
    near.until_present("ConfigMap", ns, "newer");
    assert!(near.has("ConfigMap", ns, "old") && !near.has("ConfigMap", ns, "spread"));

    wire.stall(None);
    near.until_gone("ConfigMap", ns, "old");
    for name in ["new", "newer", "spread"] {
        hub.until_fully_applied(ns, &format!("{name}-configmap"));
    }
    assert_eq!(near.get("ConfigMap", ns, "new"), copy);
    serve.stop(Signal::TERM);
}

#[test]
fn a_watch_that_trails_or_expires_takes_nothing_away_and_misses_nothing() {
    let (ha_hub, mut wire) = (ha_hub(), Wire::default());
    let (hub, near, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, ha_hub.namespace("trailing"));
    let _replicas = stop_replicas(&ha_hub);
    let command = lone_serve(&ha_hub, &wire.before(hub, "hub"));
    let mut serve = Daemon::start(command, &folder("crashes").join("trailing.log"));
    hub.kubectl("label cluster/near tier=old");
    let by_label = || on_labelled("tier", "old");
    for (name, spec) in [
        ("kept", by_label()),
        ("withdrawn", by_label()),
        ("deleted", on(&["near"])),
        ("restless", on(&["near"])),
    ] {
        hub.deliver(ns, config_map(name, json!({"v": "1"})), spec);
    }
    let untouched = || ["kept", "restless"].map(|name| near.get("ConfigMap", ns, name));
    let before = untouched();

    // The hub sees the label go while it still has the policy that selects by it.
    wire.hold_back(Some("propagationpolicies"));
    hub.propagate(ns, config_map("kept", json!({"v": "1"})), on(&["near"]));
    hub.kubectl("label cluster/near tier-");
    near.until_gone("ConfigMap", ns, "withdrawn");
    hub.binding(ns, "kept-configmap")
        .until(|binding| binding["spec"]["placement"] == on(&["near"])["placement"]);
    wire.hold_back(None);

    // Changes that cancel out, and a deletion, all in a gap of its watches.
    serve.signal(Signal::STOP);
    let path = "/apis/policy.karmada.io/v1alpha1/propagationpolicies?watch=true";
    let mut like_the_hubs = send(&hub.route, path, &[], None);
    assert!(hears(&mut like_the_hubs, "restless"));
    expire_watches(&ha_hub, "propagationpolicies.policy.karmada.io");
    hub.propagate(ns, empty_map("fleeting"), on(&["near"]));
    hub.kubectl("-n trailing delete configmap/fleeting configmap/deleted");
    hub.set_finalizers("-n trailing pp/kept", &[]);
    hub.kubectl("-n trailing delete pp/kept");
    for member in ["far", "near"] {
        hub.patch("-n trailing pp/restless", json!({"spec": on(&[member])}));
    }
    hub.propagate(ns, empty_map("last"), on(&["near"]));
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
    hub.binding(ns, "kept-configmap").until_condition("Claimed", "False");
    assert_eq!(untouched(), before);
    // The hub may have delivered it before it read of its deletion.
    hub.until_gone("ResourceBinding", ns, "fleeting-configmap");
    near.until_gone("ConfigMap", ns, "fleeting");
    serve.stop(Signal::TERM);
}

#[test]
fn an_edit_is_followed_though_the_binding_and_the_work_were_deleted_before_the_hub_saw_it() {
    let ha_hub = ha_hub();
    let (hub, ns) = (&ha_hub.apiservers[0].direct, ha_hub.namespace("unseen"));
    hub.deliver(ns, deployment("web", 2), divided(on(&["near"])));
    let replicas = stop_replicas(&ha_hub);
    hub.kubectl("-n unseen delete --wait=false rb/web-deployment");
    hub.kubectl(&format!(
        "delete --wait=false {}",
        hub.work("near", "Deployment", ns, "web").target()
    ));
    hub.propagate(ns, deployment("web", 2), divided(on(&["near", "far"])));
    drop(replicas);
    ha_hub.far.object("Deployment", ns, "web").until_field("/spec/replicas", 1);
    hub.kubectl("-n unseen delete deploy/web");
}

#[test]
fn a_lost_work_leaves_no_copy_behind_and_orphaning_needs_no_garbage_collector() {
    let ha_hub = ha_hub();
    let (hub, near, ns) =
        (&ha_hub.apiservers[0].direct, &ha_hub.near, ha_hub.namespace("unrecorded"));
    let names = ["deleted-later", "deleted-meanwhile", "orphaned"];
    hub.apply(ns, &[policy_for_all(&empty_map(""), on(&["near"]))]);
    hub.apply(ns, &names.map(empty_map));
    names.iter().for_each(|name| hub.until_fully_applied(ns, &format!("{name}-configmap")));
    hub.kubectl("-n unrecorded delete pp/all");

    // What a crash leaves between letting a deleted Work go and making it again.
    let replicas = stop_replicas(&ha_hub);
    for name in &names[..2] {
        let work = hub.work("near", "ConfigMap", ns, name).target();
        hub.set_finalizers(&work, &[]);
        hub.kubectl(&format!("delete {work}"));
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
    hub.set_finalizers("-n unrecorded configmap/orphaned", &[]);
    hub.binding(ns, "orphaned-configmap").until_field("/metadata/ownerReferences", Value::Null);
    drop(collector);
    assert!(is_managed(&near.get("ConfigMap", ns, "orphaned")));
    ha_hub.until_whole();
}
