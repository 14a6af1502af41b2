//! The apiserver that all tests share, and a manager for one test's controllers.

use std::{convert::Infallible, ops::Deref, path::PathBuf, time::Duration};

use flotilla_api::names;
use flotilla_control::{Client, Fence};
use flotilla_harness::{Cluster, HubClient, PROGRAMS, Shared, block_on, manifests, need_no_seat};
use flotilla_hub::{
    Autoscaling, ClusterClients, Config, EvictionRate, Manager, Probing, Settings,
    controllers::{binding_status, policy, policy_status, propagation},
};
use flotilla_link::cluster_routes::ClusterRoutes;
use flotilla_local::{DataDir, Plane, Role};
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

const SETTINGS: Settings = Settings {
    probing: Probing {
        period: Duration::from_millis(500),
        failure_threshold: Duration::ZERO,
        success_threshold: Duration::ZERO,
        unschedulable_threshold: Duration::ZERO,
    },
    agent_grace: Duration::from_secs(3600),
    success_events_per_second: 0,
    eviction_rate: EvictionRate { interval: Duration::ZERO, unready_share: 1.0 },
    autoscaling: Autoscaling { period: Duration::from_millis(200), ..Autoscaling::DEFAULT },
};

struct ControlPlane {
    hub: HubClient,
    hub_id: String,
    _plane: Plane,
}

static CONTROL_PLANE: Shared<Mutex<ControlPlane>> =
    Shared::new("hub", |root| Mutex::new(start(root)));

fn start(root: PathBuf) -> ControlPlane {
    let mut plane = Plane::new(DataDir::open(&root).unwrap(), PROGRAMS.clone(), Role::Hub).unwrap();
    let hub_id = block_on(async {
        let client = Client::new(&plane.start_apiserver().await.unwrap()).unwrap();
        let hub_id = flotilla_hub::install(&client, None).await.unwrap();
        plane.start_controllers(&client).await.unwrap();
        hub_id
    });
    let kubeconfig = plane.dir.write("kubeconfig", &plane.kubeconfig("hub", &plane.url(), None));
    ControlPlane { hub: HubClient(Cluster::new(&kubeconfig.unwrap())), hub_id, _plane: plane }
}

/// Sole use of the apiserver, since a controller acts on every namespace.
pub struct Environment {
    plane: ArcMutexGuard<RawMutex, ControlPlane>,
    pub routes: ClusterRoutes,
    manager: JoinHandle<Infallible>,
}

/// Runs just these controllers until the result is dropped. The hub starts with no Clusters.
pub fn run(controllers: &[fn(&mut Manager)]) -> Environment {
    need_no_seat();
    let plane = CONTROL_PLANE.get().lock_arc();
    let clusters = plane.hub.api("Cluster").unwrap();
    for mut cluster in plane.hub.list("Cluster", "") {
        cluster["metadata"]["resourceVersion"].take();
        let metadata = serde_json::from_value(cluster["metadata"].take()).unwrap();
        block_on(clusters.patch(&metadata, json!({"metadata": {"finalizers": null}}))).unwrap();
        block_on(clusters.delete(&metadata)).unwrap();
    }
    let routes = ClusterRoutes::default();
    let manager = start_manager(&plane, &routes, controllers);
    Environment { plane, routes, manager }
}

fn start_manager(
    plane: &ControlPlane,
    routes: &ClusterRoutes,
    controllers: &[fn(&mut Manager)],
) -> JoinHandle<Infallible> {
    let manager = block_on(async {
        let client = Client::local(&plane.hub.route).unwrap();
        let config = Config {
            hub_id: plane.hub_id.as_str().into(),
            settings: SETTINGS,
            cluster_clients: ClusterClients::new(
                client.clone(),
                routes.clone(),
                Duration::from_secs(20),
            ),
            fence: Fence::always_open(),
        };
        let mut manager = flotilla_hub::manager(&client, config);
        controllers.iter().for_each(|register| register(&mut manager));
        Some(tokio::spawn(manager.run()))
    });
    manager.unwrap()
}

/// The policy controller starts the watches of the kinds that policies select.
pub fn run_propagation() -> Environment {
    run(&[
        policy::register,
        policy_status::register,
        propagation::register,
        binding_status::register,
    ])
}

impl Environment {
    /// Has a new leader, which remembers nothing, run these controllers.
    pub fn restart(&mut self, controllers: &[fn(&mut Manager)]) {
        self.stop();
        self.manager = start_manager(&self.plane, &self.routes, controllers);
    }

    fn stop(&mut self) {
        self.manager.abort();
        let _ = block_on(&mut self.manager);
    }

    pub fn namespace<'a>(&self, name: &'a str) -> &'a str {
        self.create_namespace(name);
        name
    }

    /// Adds a Ready cluster that serves ConfigMaps and Deployments, with its execution namespace.
    pub fn add_cluster(&self, name: &str) {
        self.create("", &[manifests::cluster(name, json!({"syncMode": "Pull"}))]);
        self.create_namespace(&names::execution_namespace(name));
        let served = |version, name, kind| json!({"groupVersion": version, "resources": [{"name": name, "kind": kind}]});
        let apis = [
            served("v1", "configmaps", "ConfigMap"),
            served("apps/v1", "deployments", "Deployment"),
        ];
        let status = json!({"kubernetesVersion": "v1.34.0", "conditions": [condition("Ready", "True")], "apiEnablements": apis});
        self.set_status("Cluster", "", name, status);
    }
}

/// A condition for a status that a test writes.
pub fn condition(type_: &str, status: &str) -> Value {
    json!({"type": type_, "status": status, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

impl Deref for Environment {
    type Target = HubClient;

    fn deref(&self) -> &HubClient {
        &self.plane.hub
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        self.stop();
    }
}
