//! Stands in for a kubelet where no image can run: each container's command line becomes a process.
//!
//! A Pod gets a loopback address of its own in place of `0.0.0.0`, folders in place of its mounts,
//! a kubeconfig for its ServiceAccount, and an `/etc/hosts` with the names of the Services.

use std::{
    fs,
    net::Ipv4Addr,
    path::PathBuf,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use flotilla_link::{Link, Route, full, kubeconfig};
use http::Request;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Cluster, Daemon, bin_dir, block_on, folder, run, text, until};

static ADDRESSES: AtomicU8 = AtomicU8::new(1);

pub struct Pod {
    pub name: String,
    pub ip: Ipv4Addr,
    /// With its labels.
    template: Value,
}

/// The Pods of one namespace.
pub struct Pods<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    all: Vec<Pod>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl<'a> Pods<'a> {
    /// Those that the workloads call for now. Each must pass the namespace's admission.
    pub fn of(cluster: &'a Cluster, namespace: &'a str) -> Self {
        let mut all = Vec::new();
        for workload in ["Job", "StatefulSet", "Deployment"]
            .iter()
            .flat_map(|kind| cluster.list(kind, namespace))
        {
            let (name, spec) = (text(&workload["metadata"]["name"]), &workload["spec"]);
            let mut template = spec["template"].clone();
            for claim in items(&spec["volumeClaimTemplates"]) {
                let volume = json!({"name": claim["metadata"]["name"], "emptyDir": {}});
                template["spec"]["volumes"].as_array_mut().unwrap().push(volume);
            }
            let pod = json!({"metadata": {"namespace": namespace, "name": name}, "spec": template["spec"]});
            block_on(cluster.api("Pod").unwrap().try_create(&pod)).unwrap();
            for ordinal in 0..spec["replicas"].as_u64().unwrap_or(1) {
                let [.., high, low] = std::process::id().to_be_bytes();
                let ip = Ipv4Addr::new(127, high | 64, low, ADDRESSES.fetch_add(1, Relaxed));
                all.push(Pod { name: format!("{name}-{ordinal}"), ip, template: template.clone() });
            }
        }
        Self { cluster, namespace, all }
    }

    pub fn named(&self, part: &str) -> Vec<&Pod> {
        self.all.iter().filter(|pod| pod.name.contains(part)).collect()
    }

    /// Runs a Job's containers, and returns what they printed.
    pub fn complete(&self, part: &str) -> String {
        let pod = self.named(part)[0];
        items(&pod.template["spec"]["containers"])
            .map(|container| run(self.command(pod, container), "").ok())
            .collect()
    }

    /// Starts the Pods with `part` in their names, and waits until each passes its HTTP probes.
    pub fn start(&self, part: &str) -> Vec<Daemon> {
        let pods = self.named(part);
        assert!(!pods.is_empty(), "no Pod is named like {part}");
        let start = |pod: &&Pod| {
            let spec = &pod.template["spec"];
            items(&spec["initContainers"])
                .for_each(|container| drop(run(self.command(pod, container), "").ok()));
            Daemon::start(
                self.command(pod, &spec["containers"][0]),
                &self.home(pod).with_extension("log"),
            )
        };
        let mut daemons = Vec::from_iter(pods.iter().map(start));
        for (pod, daemon) in pods.iter().zip(&mut daemons) {
            let container = &pod.template["spec"]["containers"][0];
            assert!(container["livenessProbe"].is_object(), "{} has no liveness probe", pod.name);
            for probe in ["readinessProbe", "livenessProbe", "startupProbe"] {
                until(|| {
                    assert!(!daemon.has_ended(), "{}: {}", pod.name, daemon.output());
                    passes(pod, container, &container[probe])
                });
            }
        }
        daemons
    }

    fn home(&self, pod: &Pod) -> PathBuf {
        folder(&format!("pods/{}/{}", self.namespace, pod.name))
    }

    fn command(&self, pod: &Pod, container: &Value) -> Command {
        let security = &container["securityContext"];
        assert_eq!(security["readOnlyRootFilesystem"], true, "{}", pod.name);
        let mut changes = vec![("0.0.0.0".into(), pod.ip.to_string())];
        for mount in items(&container["volumeMounts"]) {
            changes.push((text(&mount["mountPath"]).into(), self.volume(pod, &mount["name"])));
        }
        let hosts = self.home(pod).join("hosts");
        fs::write(&hosts, self.hosts()).unwrap();

        let mut command = Command::new(which::which("unshare").unwrap());
        let own = crate::binary();
        let path =
            format!("{}:{}:/usr/bin:/bin", own.parent().unwrap().display(), bin_dir().display());
        command
            .env_clear()
            .env("PATH", path)
            .envs(std::env::vars().filter(|(name, _)| name.starts_with("GO")));
        // The charts' etcd needs no such help; the one that the tests can install does.
        command.env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "1s");
        for variable in items(&container["env"]) {
            if let Some(value) = self.value(pod, variable) {
                changes.push((format!("$({})", text(&variable["name"])), value.clone()));
                command.env(text(&variable["name"]), value);
            }
        }
        if pod.template["spec"]["automountServiceAccountToken"] != false {
            command.env("KUBECONFIG", self.account(pod));
        }
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            r#"mount --bind "$0" /etc/hosts && exec "$@""#,
        ]);
        let change = |word: &Value| {
            changes
                .iter()
                .fold(text(word).to_owned(), |changed, (old, new)| changed.replace(old, new))
        };
        command.arg(hosts).args(items(&container["command"]).map(change));
        command
    }

    fn value(&self, pod: &Pod, variable: &Value) -> Option<String> {
        let (from, secret) = (&variable["valueFrom"], &variable["valueFrom"]["secretKeyRef"]);
        match text(&from["fieldRef"]["fieldPath"]) {
            "status.podIP" => Some(pod.ip.to_string()),
            "metadata.name" => Some(pod.name.clone()),
            _ if secret.is_null() => Some(text(&variable["value"]).into()),
            _ => {
                let found = self
                    .files("Secret", secret)
                    .into_iter()
                    .find(|(key, _)| secret["key"] == **key);
                assert!(found.is_some() || secret["optional"] == true, "{secret}");
                found.map(|(_, bytes)| String::from_utf8(bytes).unwrap())
            }
        }
    }

    fn volume(&self, pod: &Pod, name: &Value) -> String {
        let volume =
            items(&pod.template["spec"]["volumes"]).find(|volume| volume["name"] == *name).unwrap();
        let root = self.home(pod).join(text(name));
        fs::create_dir_all(&root).unwrap();
        for source in items(&volume["projected"]["sources"]) {
            let (kind, source) = source
                .get("secret")
                .map_or(("ConfigMap", &source["configMap"]), |secret| ("Secret", secret));
            let files = self.files(kind, source);
            let chosen = items(&source["items"]).map(|item| {
                let file = files.iter().find(|(key, _)| item["key"] == **key);
                (
                    text(&item["path"]).to_owned(),
                    file.unwrap_or_else(|| panic!("no {item}")).1.clone(),
                )
            });
            let chosen = if source["items"].is_null() { files.clone() } else { chosen.collect() };
            chosen.into_iter().for_each(|(path, bytes)| fs::write(root.join(path), bytes).unwrap());
        }
        root.display().to_string()
    }

    fn files(&self, kind: &str, source: &Value) -> Vec<(String, Vec<u8>)> {
        let object = self.cluster.get(kind, self.namespace, text(&source["name"]));
        let bytes = |value: &Value| match kind {
            "Secret" => serde_json::from_value::<ByteString>(value.clone()).unwrap().0,
            _ => text(value).into(),
        };
        let data = object["data"].as_object().unwrap_or_else(|| panic!("no {kind} {source}"));
        data.iter().map(|(key, value)| (key.clone(), bytes(value))).collect()
    }

    fn account(&self, pod: &Pod) -> PathBuf {
        let name = text(&pod.template["spec"]["serviceAccountName"]);
        let token = self.cluster.kubectl(&format!("create token {name} -n {}", self.namespace));
        let mut route = self.cluster.route.anonymous();
        route.config.auth_info.token = Some(token.trim().into());
        let file = self.home(pod).join("account");
        fs::write(&file, kubeconfig::render(name, &route).to_string()).unwrap();
        file
    }

    /// A Service's name leads straight to its Pods, so its port must be theirs.
    fn hosts(&self) -> String {
        let mut hosts = String::from("127.0.0.1 localhost\n");
        for service in self.cluster.list("Service", self.namespace) {
            let name = format!("{}.{}.svc", text(&service["metadata"]["name"]), self.namespace);
            let selector = service["spec"]["selector"].as_object().unwrap();
            let is_selected = |pod: &&Pod| {
                selector
                    .iter()
                    .all(|(key, value)| pod.template["metadata"]["labels"][key] == *value)
            };
            for pod in self.all.iter().filter(is_selected) {
                let own =
                    (service["spec"]["clusterIP"] == "None").then(|| format!("{}.", pod.name));
                hosts += &format!("{} {}{name}\n", pod.ip, own.unwrap_or_default());
            }
        }
        hosts
    }
}

fn passes(pod: &Pod, container: &Value, probe: &Value) -> bool {
    let Some(action) = probe.get("httpGet").or(probe.get("tcpSocket")) else { return true };
    let port = &items(&container["ports"]).find(|port| port["name"] == action["port"]).unwrap()["containerPort"];
    let address = format!("{}:{port}", pod.ip);
    let Some(path) = action["path"].as_str() else {
        return std::net::TcpStream::connect(address).is_ok();
    };
    let url = format!("{}://{address}", text(&action["scheme"]).to_lowercase());
    // A kubelet checks no certificate either.
    let mut config = kube::Config::new(url.parse().unwrap());
    config.accept_invalid_certs = true;
    let request = Request::get(path).body(full("")).unwrap();
    let answer = block_on(Link::http1(&Route::new(config)).unwrap().send_as_is(request));
    answer.is_ok_and(|response| response.status().is_success())
}
