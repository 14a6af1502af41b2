//! The two shared federations.

use std::{
    ops::Deref,
    path::Path,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use flotilla_api::{ObjectId, names};
use flotilla_local::{
    Role,
    sandbox::{self, proxy::Proxy},
};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Cluster, Daemon, Outcome, PROGRAMS, bin_dir, block_on, condition, flotilla, folder,
    manifests::{cluster_policy, on},
    run, text, until, until_it,
};

/// Probes often, so that an outage shows within seconds.
pub const QUICK_PROBES: &str = "--cluster-status-update-frequency=1s --cluster-failure-threshold=2s --cluster-success-threshold=0s";

/// A running `flotilla up` or `flotilla serve`.
pub struct Hub {
    pub daemon: Daemon,
    pub cluster: Cluster,
}

impl Hub {
    pub fn up(data_dir: &Path, arguments: &str) -> Self {
        Self::up_with(data_dir, arguments, &[])
    }

    pub fn up_with(data_dir: &Path, arguments: &str, environment: &[(&str, String)]) -> Self {
        let mut command = flotilla(&format!("up {QUICK_PROBES} {arguments}"));
        command.envs(environment.iter().cloned());
        command.arg("--data-dir").arg(data_dir).arg("--bin-dir").arg(bin_dir());
        let mut daemon = Daemon::start(command, &data_dir.with_extension("log"));
        daemon.until_it_says("Flotilla is ready");
        Self { daemon, cluster: Cluster::new(&data_dir.join("kubeconfig")) }
    }

    /// The binary, with this hub as its default and the pinned kubectl on its PATH.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut command = flotilla(arguments);
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", folder("kubectl"))
            .env("PATH", bin_dir());
        command
    }

    /// A member, by the kubeconfig that leads there through this hub.
    pub fn proxied(&self, cluster: &str) -> Cluster {
        self.until_reachable(cluster);
        let file = self.kubeconfig.with_extension(cluster);
        std::fs::write(&file, run(self.cli(&format!("kubeconfig {cluster}")), "").ok()).unwrap();
        Cluster::new(&file)
    }

    /// Makes a ServiceAccount with some verbs on one cluster's proxy, and returns its token.
    pub fn user_token(&self, name: &str, cluster: &str, verbs: &str) -> String {
        let rule = json!({"apiGroups": ["cluster.karmada.io"], "resources": ["clusters/proxy"], "resourceNames": [cluster], "verbs": Vec::from_iter(verbs.split(','))});
        self.apply("", &[json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]})]);
        self.kubectl(&format!("create serviceaccount {name}"));
        self.kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:{name}"
        ));
        self.kubectl(&format!("create token {name}")).trim().into()
    }

    /// Waits until a cluster is not Ready and says `expected`, and returns the whole message.
    #[track_caller]
    pub fn until_unready(&self, cluster: &str, expected: &str) -> String {
        let read = || condition(&self.get("Cluster", "", cluster), "Ready").clone();
        let ready =
            until_it(read, |it| it["status"] == "False" && text(&it["message"]).contains(expected));
        text(&ready["message"]).into()
    }

    /// Runs `join` or `unjoin` against this hub, with the member's kubeconfig if one is given.
    pub fn flotilla(&self, arguments: &str, member: Option<&Path>) -> Outcome {
        let mut command = flotilla(arguments);
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        if let Some(kubeconfig) = member {
            command.arg("--cluster-kubeconfig").arg(kubeconfig);
        }
        run(command, "")
    }

    #[track_caller]
    pub fn join(&self, member: &Member, arguments: &str) -> String {
        self.flotilla(
            &format!("join {} --wait=2m {arguments}", member.name),
            Some(member.joining_kubeconfig()),
        )
        .ok()
    }

    #[track_caller]
    pub fn unjoin(&self, member: &Member, arguments: &str) -> String {
        self.flotilla(
            &format!("unjoin {} --wait=2m {arguments}", member.name),
            Some(member.joining_kubeconfig()),
        )
        .ok()
    }

    /// Waits until a condition of an object has the status given, and returns the condition.
    #[track_caller]
    pub fn until_condition(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        type_: &str,
        status: &str,
    ) -> Value {
        condition(
            &self.until(kind, namespace, name, |object| {
                condition(object, type_)["status"] == status
            }),
            type_,
        )
        .clone()
    }

    #[track_caller]
    pub fn until_fully_applied(&self, namespace: &str, binding: &str) {
        self.until_condition("ResourceBinding", namespace, binding, "FullyApplied", "True");
    }

    /// Waits until a binding's first cluster reports this health. With no namespace, it is a cluster-wide one.
    #[track_caller]
    pub fn until_health(&self, namespace: &str, binding: &str, health: &str) {
        let kind = if namespace.is_empty() { "ClusterResourceBinding" } else { "ResourceBinding" };
        self.until(kind, namespace, binding, |it| {
            it["status"]["aggregatedStatus"][0]["health"] == health
        });
    }

    /// Waits until a binding's clusters read like `edge=1 member1=2`, or just names for a kind without replicas.
    #[track_caller]
    pub fn until_placed(&self, namespace: &str, binding: &str, expected: &str) {
        let share = |target: &Value| match target["replicas"].as_i64() {
            Some(replicas) => format!("{}={replicas}", text(&target["name"])),
            None => text(&target["name"]).into(),
        };
        let read = || {
            let binding = self.get("ResourceBinding", namespace, binding);
            let shares: Vec<_> =
                binding["spec"]["clusters"].as_array().into_iter().flatten().map(share).collect();
            (!binding.is_null()).then(|| shares.join(" "))
        };
        until_it(read, |placed| placed.as_deref() == Some(expected));
    }

    /// The namespace and name of a template's Work for one cluster.
    pub fn work_key(cluster: &str, kind: &str, namespace: &str, name: &str) -> (String, String) {
        (
            names::execution_namespace(cluster),
            names::work(&ObjectId::new("", kind, Some(namespace), name)),
        )
    }

    /// Waits until a template's Work says that it could not be applied, and returns why.
    #[track_caller]
    pub fn until_rejected(&self, cluster: &str, kind: &str, namespace: &str, name: &str) -> String {
        let (namespace, name) = Self::work_key(cluster, kind, namespace, name);
        text(&self.until_condition("Work", &namespace, &name, "Applied", "False")["message"]).into()
    }
}

impl Deref for Hub {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// A member. The tests reach it directly; only the hub and the CLI must use its proxy.
pub struct Member {
    pub name: String,
    pub sandbox: sandbox::Member,
    cluster: Cluster,
    joining_kubeconfig: std::path::PathBuf,
}

impl Member {
    pub fn start_all<const COUNT: usize>(mut members: [sandbox::Member; COUNT]) -> [Self; COUNT] {
        block_on(try_join_all(members.iter_mut().map(sandbox::Member::start))).unwrap();
        members.map(|sandbox| {
            let direct = sandbox.plane.kubeconfig(&sandbox.name, &sandbox.plane.url(), None);
            let cluster = Cluster::new(&sandbox.plane.dir.write("direct", &direct).unwrap());
            Self {
                name: sandbox.name.clone(),
                joining_kubeconfig: sandbox.kubeconfig(),
                sandbox,
                cluster,
            }
        })
    }

    /// The way to the hub that the member's agent has at this moment.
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
    /// Those that tests have made.
    namespaces: Mutex<Vec<String>>,
}

impl Federation {
    fn start(name: &str, role: Role, success_events: u32) -> Self {
        let root = folder(name);
        let new = |name| sandbox::Member::new(&root, name, PROGRAMS.clone(), role).unwrap();
        let [member1, member2, edge] = Member::start_all([
            new("member1"),
            new("member2"),
            block_on(new("edge").behind_proxy()).unwrap(),
        ]);
        Self {
            hub: Hub::up(
                &root.join("hub"),
                &format!("--listen=127.0.0.1:0 --success-events-per-second={success_events}"),
            ),
            member1,
            member2,
            edge,
            namespaces: Mutex::default(),
        }
    }

    pub fn members(&self) -> [&Member; 3] {
        [&self.member1, &self.member2, &self.edge]
    }

    /// Creates a namespace in the hub, and waits until each joined member has it.
    pub fn namespace<'a>(&self, name: &'a str) -> &'a str {
        self.hub.create_namespace(name);
        self.namespaces.lock().unwrap().push(name.into());
        for member in self.members().into_iter().filter(|member| self.is_joined(member)) {
            member.until_present("Namespace", "", name);
        }
        name
    }

    /// Gives the hub some CRDs, and has it send them to the clusters named.
    pub fn define(&self, crds: &[Value], clusters: &[&str]) {
        let policy =
            cluster_policy(text(&crds[0]["metadata"]["name"]), &Vec::from_iter(crds), on(clusters));
        self.hub.pipe("create", &[crds, &[policy]].concat()).ok();
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let kind = format!("{}.{}", text(&spec["names"]["kind"]), text(&spec["group"]));
            until(|| self.hub.api(&kind).is_some());
        }
    }

    fn is_joined(&self, member: &Member) -> bool {
        !self.hub.get("Cluster", "", &member.name).is_null()
    }
}

/// Three joined members with real controllers. Tests must leave the Clusters as they are.
pub fn fleet() -> &'static Federation {
    static FLEET: LazyLock<Federation> = LazyLock::new(|| {
        let fleet = Federation::start("fleet", Role::Member, 0);
        fleet.hub.join(
            &fleet.member1,
            "--cluster-region=eu --cluster-zones=eu-1,eu-2 --cluster-provider=acme",
        );
        fleet.hub.join(&fleet.member2, "--cluster-region=us --cluster-provider=acme");
        fleet.hub.join(&fleet.edge, "");
        fleet
    });
    &FLEET
}

/// Sole use of a federation whose members run no workload controllers, with just the named ones joined.
pub fn yard(joined: &[&str]) -> MutexGuard<'static, Federation> {
    static YARD: LazyLock<Mutex<Federation>> =
        LazyLock::new(|| Mutex::new(Federation::start("yard", Role::BareMember, 100)));
    let yard = YARD.lock().unwrap_or_else(PoisonError::into_inner);
    yard.edge.proxy().set_open(true);
    // Every join and unjoin would otherwise carry the namespaces of all earlier tests.
    let leftovers = std::mem::take(&mut *yard.namespaces.lock().unwrap());
    for name in &leftovers {
        yard.hub.kubectl(&format!("delete namespace/{name} --wait=false --ignore-not-found"));
    }
    for member in yard.members() {
        match (joined.contains(&member.name.as_str()), yard.is_joined(member)) {
            (true, _) => drop(yard.hub.join(member, "")),
            (false, true) => drop(yard.hub.unjoin(member, "")),
            (false, false) => {}
        }
    }
    leftovers.iter().for_each(|name| yard.hub.until_gone("Namespace", "", name));
    yard
}
