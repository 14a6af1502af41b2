//! The shared federation, and the exclusive ones.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use flotilla_local::{
    Role,
    sandbox::{self, proxy::Proxy},
};
use futures::future::try_join_all;
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use serde_json::Value;

use super::{
    Cluster, Hub, POLL, PROGRAMS, block_on,
    manifests::{cluster_policy, on},
    name_of, seat,
    shared::Shared,
    text, until,
};

/// A member. The tests reach it directly; only the hub and the CLI must use its proxy.
pub struct Member {
    pub name: String,
    pub sandbox: sandbox::Member,
    cluster: Cluster,
    joining_kubeconfig: PathBuf,
}

impl Member {
    pub fn start_all<const COUNT: usize>(mut members: [sandbox::Member; COUNT]) -> [Self; COUNT] {
        seat::take_seat();
        block_on(try_join_all(members.iter_mut().map(sandbox::Member::start))).unwrap();
        members.map(|sandbox| {
            let direct = sandbox.plane.kubeconfig(&sandbox.name, &sandbox.plane.url(), None);
            let cluster = Cluster::new(&sandbox.plane.dir.write("direct", &direct).unwrap());
            let (name, joining_kubeconfig) = (sandbox.name.clone(), sandbox.kubeconfig());
            Self { name, joining_kubeconfig, sandbox, cluster }
        })
    }

    /// An apiserver of a test's own, without workload controllers.
    pub fn bare(root: &Path, name: &str) -> Self {
        let new = sandbox::Member::new(root, name, PROGRAMS.clone(), Role::BareMember);
        let [member] = Self::start_all([new.unwrap()]);
        member
    }

    /// The route by which the member's agent currently connects to the hub.
    pub fn agent_route(&self) -> flotilla_link::Route {
        let secret = serde_json::from_value(self.get("Secret", "karmada-system", "flotilla-agent"));
        flotilla_agent::Registration::read(&secret.unwrap()).unwrap().hub
    }

    pub fn joining_kubeconfig(&self) -> &Path {
        &self.joining_kubeconfig
    }

    pub fn proxy(&self) -> &Proxy {
        self.sandbox.proxy.as_ref().unwrap()
    }
}

impl Deref for Member {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub struct Federation {
    pub hub: Hub,
    pub member1: Member,
    pub member2: Member,
    /// Behind a proxy: the address in its kubeconfig is a closed port.
    pub edge: Member,
}

impl Federation {
    fn start(root: PathBuf, role: Role, success_events: u32) -> Self {
        let new = |name| sandbox::Member::new(&root, name, PROGRAMS.clone(), role).unwrap();
        let metered =
            |name| if role == Role::Member { new(name).with_metrics() } else { new(name) };
        let [member1, member2, edge] = Member::start_all([
            metered("member1"),
            new("member2"),
            block_on(metered("edge").behind_proxy()).unwrap(),
        ]);
        let rates = format!(
            "--success-events-per-second={success_events} --resource-eviction-rate=20 --horizontal-pod-autoscaler-sync-period=1s"
        );
        let hub = Hub::up(&root.join("hub"), &format!("--listen=127.0.0.1:0 {rates}"));
        Self { hub, member1, member2, edge }
    }

    pub fn members(&self) -> [&Member; 3] {
        [&self.member1, &self.member2, &self.edge]
    }

    /// Creates a namespace in the hub, and waits until each joined member has it.
    pub fn namespace<'a>(&self, name: &'a str) -> &'a str {
        self.hub.create_namespace(name);
        for member in self.members().into_iter().filter(|member| self.is_joined(member)) {
            member.until_present("Namespace", "", name);
        }
        name
    }

    /// Gives the hub some CRDs, and has it send them to the clusters named.
    pub fn define(&self, crds: &[Value], clusters: &[&str]) {
        let policy = cluster_policy(name_of(&crds[0]), &Vec::from_iter(crds), on(clusters));
        self.hub.pipe("create", &[crds, &[policy]].concat()).ok();
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let kind = format!("{}.{}", text(&spec["names"]["kind"]), text(&spec["group"]));
            until(|| self.hub.api(&kind).is_some());
        }
    }

    fn is_joined(&self, member: &Member) -> bool {
        self.hub.has("Cluster", "", &member.name)
    }
}

static SHARED: Shared<Federation> = Shared::new("shared", |root| {
    let fleet = Federation::start(root, Role::Member, 0);
    let place = "--cluster-region=eu --cluster-zones=eu-1,eu-2 --cluster-provider=acme";
    fleet.hub.join(&fleet.member1, place);
    fleet.hub.join(&fleet.member2, "--cluster-region=us --cluster-provider=acme");
    fleet.hub.join(&fleet.edge, "");
    fleet
});

/// Three joined members with real controllers, of which `member2` has no metrics server. Tests must leave the Clusters as they are.
pub fn shared_federation() -> Arc<Federation> {
    let fleet = SHARED.get();
    seat::take_seat_in_fleet();
    fleet
}

/// Two, because their tests mostly wait, and on one they would take longer than all the others.
static EXCLUSIVE: Shared<[Arc<Mutex<Federation>>; 2]> = Shared::new("exclusive", |root| {
    ["a", "b"]
        .map(|name| Arc::new(Federation::start(root.join(name), Role::BareMember, 100).into()))
});

/// Sole use of a federation whose members run no workload controllers, with just the named ones joined.
pub fn exclusive_federation(joined: &[&str]) -> ArcMutexGuard<RawMutex, Federation> {
    seat::need_no_seat();
    let federations = EXCLUSIVE.get();
    let fleet = loop {
        match federations.iter().find_map(Mutex::try_lock_arc) {
            Some(free) => break free,
            None => thread::sleep(*POLL.start()),
        }
    };
    fleet.edge.proxy().set_open(true);
    // Every join and unjoin would otherwise carry the namespaces of all earlier tests.
    let namespaces = fleet.hub.list("Namespace", "");
    let mut leftovers = Vec::from_iter(namespaces.iter().map(name_of));
    leftovers.retain(|name| {
        !name.starts_with("kube-") && !name.starts_with("karmada-") && *name != "default"
    });
    for name in &leftovers {
        fleet.hub.kubectl(&format!("delete namespace/{name} --wait=false --ignore-not-found"));
    }
    for cluster in fleet.hub.list("Cluster", "") {
        if cluster["spec"]["taints"].to_string().contains("NoExecute") {
            fleet.hub.set_tainted(name_of(&cluster), false);
        }
    }
    for member in fleet.members() {
        match (joined.contains(&member.name.as_str()), fleet.is_joined(member)) {
            (true, _) => drop(fleet.hub.join(member, "")),
            (false, true) => drop(fleet.hub.unjoin(member, "")),
            (false, false) => {}
        }
    }
    leftovers.iter().for_each(|name| fleet.hub.until_gone("Namespace", "", name));
    fleet
}
