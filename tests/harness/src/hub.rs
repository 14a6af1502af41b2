//! A hub, and what tests ask of one.

use std::{ops::Deref, path::Path};

use flotilla_api::{ObjectId, names};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Cluster, Daemon, Member, ObjectHandle, Outcome, bin_dir, condition, flotilla, flotilla_in,
    flotilla_with, folder,
    manifests::{documents, with_policy, with_shared_policy},
    name_of, run, text, until_it,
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
        let mut command = flotilla_in(data_dir, &format!("up {QUICK_PROBES} {arguments}"));
        command.envs(environment.iter().cloned());
        let mut daemon = Daemon::start(command, &data_dir.with_extension("log"));
        daemon.until_it_says("Flotilla is ready");
        Self { daemon, entrance: HubClient(Cluster::new(&data_dir.join("kubeconfig"))) }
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

    /// The hub as the holder of a token sees it.
    pub fn with_token(&self, name: &str, token: &str) -> Self {
        let config = flotilla_link::kubeconfig::render(name, &self.route.with_token(token));
        let file = self.kubeconfig.with_extension(name);
        std::fs::write(&file, config.to_string()).unwrap();
        Self(Cluster::new(&file))
    }

    pub fn run_cli(&self, arguments: &str) -> Outcome {
        run(self.cli(arguments), "")
    }

    /// Runs the binary with objects on its standard input.
    pub fn pipe_cli(&self, arguments: &str, objects: &[Value]) -> Outcome {
        run(self.cli(&format!("{arguments} -f -")), &documents(objects))
    }

    pub fn cluster(&self, name: &str) -> ObjectHandle<'_> {
        self.object("Cluster", "", name)
    }

    pub fn binding(&self, namespace: &str, name: &str) -> ObjectHandle<'_> {
        self.object("ResourceBinding", namespace, name)
    }

    /// A template's Work for one cluster.
    pub fn work(&self, cluster: &str, kind: &str, namespace: &str, name: &str) -> ObjectHandle<'_> {
        let template = ObjectId::new("", kind, Some(namespace), name);
        self.object("Work", &names::execution_namespace(cluster), &names::work(&template))
    }

    /// Applies a template, and a policy of the same name that has this spec.
    #[track_caller]
    pub fn propagate(&self, namespace: &str, template: Value, spec: Value) {
        self.apply(namespace, &with_policy(template, spec));
    }

    /// The same, after the objects that the template needs.
    #[track_caller]
    pub fn propagate_after(&self, namespace: &str, needed: &[Value], template: Value, spec: Value) {
        self.apply(namespace, &[needed, &with_policy(template, spec)].concat());
    }

    /// As [`propagate`](Self::propagate), and waits until each chosen cluster has its copy.
    #[track_caller]
    pub fn deliver(&self, namespace: &str, template: Value, spec: Value) {
        let name = name_of(&template).to_owned();
        self.deliver_all(namespace, &name, &[template], spec);
    }

    /// The same for several templates under one policy.
    #[track_caller]
    pub fn deliver_all(&self, namespace: &str, policy: &str, templates: &[Value], spec: Value) {
        self.apply(namespace, &with_shared_policy(policy, templates, spec));
        for template in templates {
            let kind = text(&template["kind"]).to_lowercase();
            self.until_fully_applied(namespace, &format!("{}-{kind}", name_of(template)));
        }
    }

    /// Applies an OverridePolicy, and waits until the hub has read it.
    #[track_caller]
    pub fn apply_override(&self, namespace: &str, policy: Value) {
        let stored = self.object("OverridePolicy", namespace, name_of(&policy));
        self.apply(namespace, &[policy]);
        stored.until(|policy| {
            policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
        });
    }

    /// A member, by the kubeconfig that leads there through this hub.
    pub fn proxied(&self, cluster: &str) -> Cluster {
        if cluster != "*" {
            self.until_reachable(cluster);
        }
        let file = self.kubeconfig.with_extension(cluster);
        std::fs::write(&file, self.run_cli(&format!("kubeconfig {cluster}")).ok()).unwrap();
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
        let mut command = flotilla_with(&format!("{arguments} --kubeconfig"), &self.kubeconfig);
        if let Some(kubeconfig) = member {
            command.arg("--cluster-kubeconfig").arg(kubeconfig);
        }
        run(command, "")
    }

    #[track_caller]
    pub fn join(&self, member: &Member, arguments: &str) -> String {
        let arguments = format!("join {} --wait=2m {arguments}", member.name);
        self.flotilla(&arguments, Some(member.joining_kubeconfig())).ok()
    }

    #[track_caller]
    pub fn unjoin(&self, member: &Member, arguments: &str) -> String {
        let arguments = format!("unjoin {} --wait=2m {arguments}", member.name);
        self.flotilla(&arguments, Some(member.joining_kubeconfig())).ok()
    }

    /// Registers a member in Pull mode under its own name, and installs no agent.
    #[track_caller]
    pub fn register(&self, member: &Member, arguments: &str) {
        let mut register = self.invite(member, &member.name);
        register.arg("--no-deploy").args(arguments.split_whitespace());
        run(register, "").ok();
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
        self.object(kind, namespace, name).until_condition(type_, status)
    }

    #[track_caller]
    pub fn until_fully_applied(&self, namespace: &str, binding: &str) {
        self.until_condition("ResourceBinding", namespace, binding, "FullyApplied", "True");
    }

    /// Waits until a binding's first cluster reports this health. With no namespace, it is a cluster-wide one.
    #[track_caller]
    pub fn until_health(&self, namespace: &str, binding: &str, health: &str) {
        let kind = if namespace.is_empty() { "ClusterResourceBinding" } else { "ResourceBinding" };
        self.object(kind, namespace, binding)
            .until_field("/status/aggregatedStatus/0/health", health);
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

    /// Waits until a template's Work could not be applied, and asserts that it says `why`.
    #[track_caller]
    pub fn until_rejected(&self, cluster: &str, kind: &str, ns: &str, name: &str, why: &str) {
        self.work(cluster, kind, ns, name).until_false("Applied", why);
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
