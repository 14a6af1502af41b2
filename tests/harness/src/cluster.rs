//! One apiserver. Tests act on it with kubectl, and poll it with a cheaper client.

use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use flotilla_api::group_of;
use flotilla_bench::requests::{label, samples};
use flotilla_control::{Api, Client, Error, Query, discovery::Catalog};
use flotilla_link::{Route, kubeconfig};
use flotilla_local::programs::KUBECTL;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    ObjectHandle, Outcome, PROGRAMS, assert_contains, block_on, folder, helm,
    manifests::{documents, in_namespace, merged},
    run, text, until, until_it,
};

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

    pub fn port(&self) -> u16 {
        self.route.config.cluster_url.port_u16().unwrap()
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
        run(self.command(&format!("{arguments} -f -")), &documents(objects))
    }

    #[track_caller]
    pub fn apply(&self, namespace: &str, objects: &[Value]) {
        // Reading the schemas would be half of kubectl's work.
        let quick = "--validate=false --openapi-patch=false";
        self.pipe(&format!("apply {quick} --namespace={namespace}"), objects).ok();
    }

    pub fn try_patch(&self, target: &str, patch: Value) -> Outcome {
        let type_ = if patch.is_array() { "json" } else { "merge" };
        let mut command = self.command(&format!("patch {target} --type={type_}"));
        command.arg(format!("--patch={patch}"));
        run(command, "")
    }

    /// A merge patch, or a JSON patch if it is a list. `target` is like `-n shop deploy/web`.
    #[track_caller]
    pub fn patch(&self, target: &str, patch: Value) {
        self.try_patch(target, patch).ok();
    }

    /// Replaces an object's finalizers.
    #[track_caller]
    pub fn set_finalizers(&self, target: &str, finalizers: &[&str]) {
        self.patch(target, json!({"metadata": {"finalizers": finalizers}}));
    }

    pub fn create_namespace(&self, name: &str) {
        self.create("", &[json!({"kind": "Namespace", "metadata": {"name": name}})]);
    }

    /// Creates objects in order, faster than kubectl would. Each namespaced one goes into `namespace`.
    pub fn create(&self, namespace: &str, objects: &[Value]) -> Vec<Value> {
        let create = |object| {
            let (api, object) = self.address(namespace, object).unwrap();
            block_on(api.create(&object)).unwrap()
        };
        objects.iter().map(create).collect()
    }

    /// Creates an object as soon as the apiserver takes it, such as one of a new kind.
    #[track_caller]
    pub fn until_created(&self, namespace: &str, object: &Value) {
        until(|| self.address(namespace, object).is_some());
        let (api, object) = self.address(namespace, object).unwrap();
        until_it(|| block_on(api.create(&object)), Result::is_ok).unwrap();
    }

    /// A dry run, which returns the object as it would be stored.
    pub fn try_create(&self, namespace: &str, object: &Value) -> Result<Value, Error> {
        let (api, object) = self.address(namespace, object).unwrap();
        block_on(api.try_create(&object))
    }

    /// Where to send an object, and the object with its namespace. `None` if its kind is not served.
    fn address(&self, namespace: &str, object: &Value) -> Option<(Api, Value)> {
        let (kind, mut object) = (text(&object["kind"]), object.clone());
        let api = match group_of(text(&object["apiVersion"])) {
            "" => self.api(kind)?,
            group => self.api(&format!("{kind}.{group}"))?,
        };
        if api.resource().is_namespaced {
            object = in_namespace(object, namespace);
        }
        Some((api, object))
    }

    /// Creates many objects of one kind, several at a time.
    pub fn create_all(&self, namespace: &str, objects: impl Iterator<Item = Value>) {
        let mut objects = objects.peekable();
        let api = self.api(objects.peek().unwrap()["kind"].as_str().unwrap()).unwrap();
        let create = |object| {
            let (api, object) = (&api, in_namespace(object, namespace));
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

    /// Adds a Ready node that offers these resources. `settings` has its labels and taints.
    pub fn add_node(&self, name: &str, settings: Value, offer: Value) {
        self.create("", &[json!({"kind": "Node", "metadata": {"name": name}})]);
        // The apiserver taints each new node as not ready.
        self.patch(&format!("node/{name}"), merged(json!({"spec": {"taints": null}}), settings));
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({"capacity": offer, "allocatable": offer, "conditions": ready});
        self.set_status("Node", "", name, status);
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

    /// Waits for an event about the object of that name, and asserts that it says `expected`.
    #[track_caller]
    pub fn until_warning(&self, namespace: &str, name: &str, reason: &str, expected: &str) {
        assert_contains(&self.until_event(namespace, name, reason), expected);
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

    pub fn object<'a>(&'a self, kind: &'a str, namespace: &str, name: &str) -> ObjectHandle<'a> {
        ObjectHandle { cluster: self, kind, namespace: namespace.into(), name: name.into() }
    }

    #[track_caller]
    pub fn has(&self, kind: &str, namespace: &str, name: &str) -> bool {
        !self.get(kind, namespace, name).is_null()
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
        block_on(self.api(kind).unwrap().list(&Query::namespace(namespace))).unwrap()
    }

    /// How many objects of a kind a namespace has. Cheaper than a list.
    pub fn count(&self, kind: &str, namespace: &str) -> usize {
        let query = Query { metadata_only: true, ..Query::namespace(namespace) };
        block_on(self.api(kind).unwrap().list::<Value>(&query)).unwrap().len()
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
