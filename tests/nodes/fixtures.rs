//! What the tests share.

use std::{
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use flotilla_local::{DataDir, pki::Authority};
use serde_json::json;

use crate::{
    cluster::{RealCluster, shell},
    harness::*,
};

pub const IMAGE: &str = "registry.example/flotilla:0.1.0";
/// The address of hub.example.com.
const LOAD_BALANCER: &str = "192.0.2.10";
pub const UP_ADDRESS: &str = "up.example:5443";

/// Runs the charts' hubs. One Service at a time can be its LoadBalancer.
pub static HOST: LazyLock<RealCluster> = LazyLock::new(|| {
    let images = [
        "images/etcd.tar",
        "images/kube-apiserver.tar",
        "images/kube-controller-manager.tar",
        "images/prometheus.tar",
        "previous/image.tar",
    ];
    let host = RealCluster::start("host", &images);
    shell(&format!("ip route add {LOAD_BALANCER} via {}", host.address()));
    let api = Cluster::new(&host.kubeconfig);
    // All that a cloud's controller does here, since kube-proxy takes what is sent to that address.
    thread::spawn(move || {
        loop {
            for service in api.list("Service", "") {
                if service["spec"]["type"] == "LoadBalancer"
                    && service["status"]["loadBalancer"]["ingress"].is_null()
                {
                    let status = json!({"loadBalancer": {"ingress": [{"ip": LOAD_BALANCER}]}});
                    api.set_status(
                        "Service",
                        text(&service["metadata"]["namespace"]),
                        name_of(&service),
                        status,
                    );
                }
            }
            thread::sleep(Duration::from_secs(1));
        }
    });
    host
});

/// By their CPU requests, a host of two cores fits one hub with `mode: single` beside that of `hub_chart`.
pub fn room_for_a_small_hub() -> MutexGuard<'static, ()> {
    static ROOM: Mutex<()> = Mutex::new(());
    ROOM.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For the tests that are not about the hub.
pub static UP: LazyLock<Hub> = LazyLock::new(|| {
    Hub::up(&folder("up").join("hub"), "--listen=0.0.0.0:5443 --tls-san=up.example")
});

pub static PROXY_CA: LazyLock<Authority> = LazyLock::new(|| {
    Authority::open(&DataDir::open(&folder("squid").join("keys")).unwrap(), "ca").unwrap()
});

pub static SQUID: LazyLock<Squid> = LazyLock::new(|| {
    Squid::start("192.0.2.1", &PROXY_CA.server("squid", &["proxy.example".into()]).unwrap())
});

pub fn proxy_url() -> String {
    format!("http://edge:hunter2@proxy.example:{}", SQUID.port)
}

/// Waits for a rollout, which may take longer than one command is given.
pub fn until_rolled_out(cluster: &Cluster, namespace: &str) {
    until_success(|| {
        cluster.try_kubectl(&format!("-n {namespace} rollout status sts,deploy --timeout=20s"))
    });
}

/// What `token create` prints for a cluster.
pub struct Invitation {
    pub token: String,
    pub hash: String,
}

impl Invitation {
    pub fn new(hub: &HubClient, cluster: &str) -> Self {
        Self::read(&hub.run_cli(&format!("token create {cluster}")).ok())
    }

    pub fn read(printed: &str) -> Self {
        let after = |flag| {
            printed.split_whitespace().skip_while(|word| *word != flag).nth(1).unwrap().into()
        };
        Self { token: after("--token"), hash: after("--discovery-token-ca-cert-hash") }
    }

    /// The agent chart's values.
    pub fn values(&self, cluster: &str, address: &str) -> String {
        let Self { token, hash } = self;
        format!(
            "--set cluster.name={cluster},hub.address={address},token={token},hub.caHashes={{{hash}}}"
        )
    }
}
