//! A cluster of one real node, which `cluster.sh` runs.

use std::{
    env, fs,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU8, Ordering},
    },
    thread,
    time::Instant,
};

use flotilla_local::programs::KUBERNETES_VERSION;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{manifests::*, *};

/// A path among what `prepare.sh` made.
pub fn asset(path: &str) -> PathBuf {
    let assets = env::var_os("FLOTILLA_TEST_CGROUPS").and(env::var_os("FLOTILLA_TEST_ASSETS"));
    Path::new(&assets.expect("these tests need root and real nodes: run hack/real-nodes.sh"))
        .join(path)
}

/// Shows what a test is about to do.
pub fn step(what: &str) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    need_no_seat();
    let topic = thread::current().name().and_then(|name| name.split("::").next()).map(String::from);
    eprintln!("[{:4}s] {}: {what}", STARTED.elapsed().as_secs(), topic.unwrap_or_default());
}

/// Runs a few lines of shell, and returns their output.
#[track_caller]
pub fn shell(script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]);
    run(bash, "").ok()
}

/// kube-proxy learns of a ready Pod a moment after Helm does.
pub fn until_routed(hub: &HubClient) {
    until(|| block_on(hub.client.get_text("/readyz")).is_ok());
}

/// It ends when it is dropped.
pub struct RealCluster {
    pub name: String,
    pub number: u8,
    api: Cluster,
    _node: Daemon,
}

impl RealCluster {
    pub fn start(name: &str, images: &[&str]) -> Self {
        Self::start_version(name, KUBERNETES_VERSION, images)
    }

    /// Every node has Flotilla's image and the workload's. `images` are further archives among the assets.
    pub fn start_version(name: &str, version: &str, images: &[&str]) -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let archives = images.iter().map(|image| asset(image)).filter(|archive| archive.exists());
        let archives = env::join_paths(archives).unwrap();
        assert!(
            asset(&format!("kubernetes/{version}")).exists(),
            "Kubernetes {version} is not installed"
        );
        step(&format!("starting the cluster {name}, with Kubernetes {version}"));
        let (number, home) = (COUNT.fetch_add(1, Ordering::Relaxed), folder(name));
        let mut command = Command::new(source("tests/nodes/cluster.sh"));
        command
            .arg(&home)
            .arg(number.to_string())
            .arg(version)
            .env("FLOTILLA_TEST_IMAGES", archives);
        let mut node = Daemon::start(command, &home.join("node.log"));
        node.until_it_says(&format!("the cluster {name} is ready"));
        Self { name: name.into(), number, api: Cluster::new(&home.join("kubeconfig")), _node: node }
    }

    pub fn address(&self) -> String {
        format!("10.200.{}.2", self.number)
    }

    /// A namespace whose Pods must keep to the strictest Pod Security level.
    pub fn restricted<'a>(&self, name: &'a str) -> &'a str {
        self.apply(
            "",
            &[labelled(
                namespace(name),
                json!({"pod-security.kubernetes.io/enforce": "restricted"}),
            )],
        );
        name
    }

    /// The running Pods whose names start with `prefix`.
    pub fn pods(&self, namespace: &str, prefix: &str) -> Vec<Value> {
        let is_it = |pod: &Value| {
            name_of(pod).starts_with(prefix)
                && pod["status"]["phase"] == "Running"
                && !is_deleting(pod)
        };
        self.list("Pod", namespace).into_iter().filter(is_it).collect()
    }

    /// Changes if one of those Pods is replaced, or one of its containers restarts.
    pub fn containers(&self, namespace: &str, prefix: &str) -> Vec<Value> {
        let pods = self.pods(namespace, prefix);
        assert!(!pods.is_empty(), "{namespace} runs no Pod named like {prefix}");
        pods.iter()
            .map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone())
            .collect()
    }

    /// Saves the kubeconfig that the chart's hub in a namespace made for its administrator.
    pub fn chart_hub(&self, namespace: &str) -> HubClient {
        let file = folder(namespace).join("hub.yaml");
        fs::write(&file, self.secret(namespace, "flotilla-certificates", "kubeconfig")).unwrap();
        let hub = HubClient(Cluster::new(&file));
        until_routed(&hub);
        hub
    }

    /// Drops all that the cluster sends by `interface`, but for replies and what goes to the proxy's ports.
    pub fn allow_only(&self, interface: &str, squid: &Squid) {
        let Squid { port, tls_port, .. } = squid;
        shell(&format!(
            "nft -f - <<END
            table inet {interface} {{
              chain input {{
                type filter hook input priority 0
                iifname {interface} ct state established accept
                iifname {interface} tcp dport {{{port}, {tls_port}}} accept
                iifname {interface} drop
              }}
              chain forward {{
                type filter hook forward priority 0
                iifname {interface} drop
              }}
            }}\nEND"
        ));
    }
}

impl Deref for RealCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.api
    }
}

impl Drop for RealCluster {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.try_kubectl("get pods,events --all-namespaces").stdout);
        }
    }
}
