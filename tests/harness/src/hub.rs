//! A hub, and what tests ask of one.

use std::{ops::Deref, path::Path};

use flotilla_api::{ObjectId, names};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Cluster, Daemon, Member, Outcome, bin_dir, condition, flotilla, folder, run, text, until_it,
};

/// Probes often, so that an outage shows within seconds.
pub const QUICK_PROBES: &str = "--cluster-status-update-frequency=1s --cluster-failure-threshold=2s --cluster-success-threshold=0s";

/// A running `flotilla up` or `flotilla serve`.
pub struct Hub {
    pub daemon: Daemon,
    pub entrance: HubClient,
}

/// A hub as its users see it, whatever runs it.
pub struct HubClient(pub Cluster);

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
        Self { daemon, entrance: HubClient(Cluster::new(&data_dir.join("kubeconfig"))) }
    }

    /// The namespace and name of a template's Work for one cluster.
    pub fn work_key(cluster: &str, kind: &str, namespace: &str, name: &str) -> (String, String) {
        (
            names::execution_namespace(cluster),
            names::work(&ObjectId::new("", kind, Some(namespace), name)),
        )
    }
}

impl HubClient {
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
        let ready = until_it(read, |ready| {
            ready["status"] == "False" && text(&ready["message"]).contains(expected)
        });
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
        self.until(kind, namespace, binding, |stored| {
            stored["status"]["aggregatedStatus"][0]["health"] == health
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

    /// Waits until a template's Work says that it could not be applied, and returns why.
    #[track_caller]
    pub fn until_rejected(&self, cluster: &str, kind: &str, namespace: &str, name: &str) -> String {
        let (namespace, name) = Hub::work_key(cluster, kind, namespace, name);
        text(&self.until_condition("Work", &namespace, &name, "Applied", "False")["message"]).into()
    }
}

impl Deref for Hub {
    type Target = HubClient;

    fn deref(&self) -> &HubClient {
        &self.entrance
    }
}

impl Deref for HubClient {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}
