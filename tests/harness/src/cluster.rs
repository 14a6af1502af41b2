//! One apiserver. Tests act on it with kubectl, and poll it with a cheaper client.

use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use flotilla_bench::requests::{label, samples};
use flotilla_control::{Api, Client, Query, discovery::Catalog};
use flotilla_link::{Route, kubeconfig};
use flotilla_local::programs::KUBECTL;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Outcome, PROGRAMS, block_on, folder, helm, run, until_it};

pub struct Cluster {
    pub kubeconfig: PathBuf,
    pub route: Route,
    pub client: Client,
    catalog: Mutex<Catalog>,
}

impl Cluster {
    pub fn new(file: &Path) -> Self {
        let route = block_on(kubeconfig::load(Some(file), None)).unwrap();
        let client = block_on(async { Client::new(&route) }).unwrap();
        Self { kubeconfig: file.into(), route, client, catalog: Mutex::default() }
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAMS.path(KUBECTL).unwrap());
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", folder("kubectl"))
            .args(arguments.split_whitespace());
        command
    }

    pub fn helm(&self, arguments: &str) -> Outcome {
        let mut command = helm(arguments);
        command.env("KUBECONFIG", &self.kubeconfig);
        run(command, "")
    }

    pub fn try_kubectl(&self, arguments: &str) -> Outcome {
        run(self.command(arguments), "")
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).ok()
    }

    /// Runs kubectl with objects on its standard input.
    pub fn pipe(&self, arguments: &str, objects: &[Value]) -> Outcome {
        let documents: Vec<_> = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        run(self.command(&format!("{arguments} -f -")), &documents.concat())
    }

    #[track_caller]
    pub fn apply(&self, namespace: &str, objects: &[Value]) {
        // Reading the schemas would be half of kubectl's work.
        let quick = "--validate=false --openapi-patch=false";
        self.pipe(&format!("apply {quick} --namespace={namespace}"), objects).ok();
    }

    pub fn try_patch(&self, target: &str, patch: Value) -> Outcome {
        let mut command = self.command(&format!(
            "patch {target} --type={}",
            if patch.is_array() { "json" } else { "merge" }
        ));
        command.arg(format!("--patch={patch}"));
        run(command, "")
    }

    /// A merge patch, or a JSON patch if it is a list. `target` is like `-n shop deploy/web`.
    #[track_caller]
    pub fn patch(&self, target: &str, patch: Value) {
        self.try_patch(target, patch).ok();
    }

    pub fn create_namespace(&self, name: &str) {
        block_on(self.api("Namespace").unwrap().create(&json!({"metadata": {"name": name}})))
            .unwrap();
    }

    /// Creates many objects of one kind, faster than kubectl would.
    pub fn create_all(&self, namespace: &str, objects: impl Iterator<Item = Value>) {
        let mut objects = objects.peekable();
        let api = self.api(objects.peek().unwrap()["kind"].as_str().unwrap()).unwrap();
        let create = |mut object: Value| {
            object["metadata"]["namespace"] = namespace.into();
            let api = &api;
            async move { drop(api.create(&object).await.unwrap()) }
        };
        block_on(stream::iter(objects).for_each_concurrent(8, create));
    }

    /// Writes an object's status, as its controller would.
    #[track_caller]
    pub fn set_status(&self, kind: &str, namespace: &str, name: &str, status: Value) {
        let metadata =
            serde_json::from_value(self.until_present(kind, namespace, name)["metadata"].take());
        block_on(self.api(kind).unwrap().patch_status(&metadata.unwrap(), status)).unwrap();
    }

    /// Sets a Cluster's only NoExecute taint, or with `false` removes all its taints.
    pub fn set_tainted(&self, cluster: &str, is_tainted: bool) {
        let taints = is_tainted.then(|| json!([{"key": "repair", "effect": "NoExecute"}]));
        self.patch(&format!("cluster/{cluster}"), json!({"spec": {"taints": taints}}));
    }

    /// Waits for an event about the object of that name, and returns its message.
    #[track_caller]
    pub fn until_event(&self, namespace: &str, name: &str, reason: &str) -> String {
        let is_it =
            |event: &Value| event["involvedObject"]["name"] == name && event["reason"] == reason;
        let found =
            until_it(|| self.list("Event", namespace).into_iter().find(is_it), Option::is_some);
        found.unwrap()["message"].as_str().unwrap().into()
    }

    /// `kind` may have its group after a dot. `None` if it is not served.
    pub fn api(&self, kind: &str) -> Option<Api> {
        let find = |catalog: &Catalog| {
            let mut resources = catalog.served.iter().map(|served| &served.resource);
            resources
                .find(|r| r.kind == kind || format!("{}.{}", r.kind, r.group()) == kind)
                .cloned()
        };
        let mut catalog = self.catalog.lock().unwrap();
        if find(&catalog).is_none() {
            *catalog = block_on(Catalog::fetch(&self.client)).ok()?;
        }
        find(&catalog).map(|resource| self.client.api(resource))
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        match self.api(kind).map(|api| block_on(api.get(namespace, name))) {
            Some(Err(error)) if error.code() != Some(404) => {
                panic!("cannot read {kind} {name}: {error}")
            }
            found => found.and_then(Result::ok).flatten().unwrap_or_default(),
        }
    }

    /// One value of a Secret.
    pub fn secret(&self, namespace: &str, name: &str, key: &str) -> String {
        let value = self.get("Secret", namespace, name)["data"][key].take();
        String::from_utf8(serde_json::from_value::<k8s_openapi::ByteString>(value).unwrap().0)
            .unwrap()
    }

    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        block_on(
            self.api(kind)
                .unwrap()
                .list(&Query { namespace: namespace.into(), ..Query::default() }),
        )
        .unwrap()
    }

    /// Waits until the object exists and passes `test`.
    #[track_caller]
    pub fn until(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        until_it(|| self.get(kind, namespace, name), |object| !object.is_null() && test(object))
    }

    #[track_caller]
    pub fn until_present(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.until(kind, namespace, name, |_| true)
    }

    #[track_caller]
    pub fn until_gone(&self, kind: &str, namespace: &str, name: &str) {
        until_it(|| self.get(kind, namespace, name), Value::is_null);
    }

    /// How many requests with one of `verbs`, on one of `resources`, the apiserver has answered.
    pub fn requests(&self, verbs: &[&str], resources: &[&str]) -> u64 {
        let metrics = block_on(self.client.get_text("/metrics")).unwrap();
        let counted = samples(&metrics, "apiserver_request_total").filter(|(labels, _)| {
            verbs.contains(&label(labels, "verb")) && resources.contains(&label(labels, "resource"))
        });
        counted.map(|(_, count)| count as u64).sum()
    }

    pub fn writes(&self, resources: &[&str]) -> u64 {
        self.requests(&["POST", "PUT", "PATCH", "APPLY", "DELETE"], resources)
    }
}
