//! A hub as production runs it, with a handle on every part, so that each can be made to fail.
//!
//! ```text
//! users, ship's agent ──▶ balancer ─┬─▶ serve 0 ──proxy──▶ apiserver 0 ─┬─▶ etcd ×3
//!                                   └─▶ serve 1 ──proxy──▶ apiserver 1 ─┘
//! members: near (dialled), far (dialled through a proxy), ship (its agent dials through a proxy)
//! ```

use std::{path::PathBuf, sync::Arc};

use flotilla_local::{
    DataDir, Plane, Role, flags,
    kubeconfig::Kubeconfig,
    pki::Leaf,
    ports,
    programs::{APISERVER, CONTROLLER_MANAGER, ETCD},
    sandbox::{
        self,
        proxy::{Proxy, Settings},
    },
};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::{shared::Shared, *};

const SERVE: &str = "--tls-cert-file=pki/gateway.crt --tls-private-key-file=pki/gateway.key --client-ca-file=pki/ca.crt \
     --proxy-client-cert-file=pki/front-proxy.crt --proxy-client-key-file=pki/front-proxy.key \
     --success-events-per-second=0 --link-timeout=6s --cluster-monitor-grace-period=8s";
/// The kinds that a test may leave behind, labelled `test`.
const TEMPORARY_KINDS: &str = "crds,validatingwebhookconfigurations,validatingadmissionpolicybindings,validatingadmissionpolicies,clustertaintpolicies,namespaces";

pub struct HaHub {
    /// Through the balancer.
    pub hub: HubClient,
    /// Only its keys are used.
    pub plane: Plane,
    pub etcds: [Arc<Service>; 3],
    pub apiservers: [Apiserver; 2],
    pub replicas: [Replica; 2],
    pub near: Member,
    pub far: Member,
    pub ship: Member,
    pub agent: Arc<Service>,
    pub agent_proxy: Proxy,
    pub controllers: Arc<Service>,
    _balancers: [AbortOnDropHandle<()>; 2],
}

pub struct Apiserver {
    pub service: Arc<Service>,
    pub direct: HubClient,
}

pub struct Replica {
    pub service: Arc<Service>,
    pub gateway: HubClient,
    pub monitor: u16,
    /// The proxy through which it connects to its apiserver.
    pub proxy: Proxy,
}

/// Exclusive use of the HA hub, with every part running and no namespace left by an earlier test.
pub struct FixtureGuard {
    _lock: MutexGuard<'static, ()>,
    ha_hub: Arc<HaHub>,
}

impl std::ops::Deref for FixtureGuard {
    type Target = HaHub;

    fn deref(&self) -> &HaHub {
        &self.ha_hub
    }
}

static HA_HUB: Shared<HaHub> = Shared::new("ha-hub", HaHub::build).first();

pub fn ha_hub() -> FixtureGuard {
    static LOCK: Mutex<()> = Mutex::new(());
    seat::need_no_seat();
    let ha_hub = HA_HUB.get();
    let guard = FixtureGuard { _lock: LOCK.lock(), ha_hub };
    guard.tidy();
    guard
}

impl HaHub {
    fn build(root: PathBuf) -> Self {
        let dir = DataDir::open(&root.join("hub")).unwrap();
        let plane = Plane::new(dir, PROGRAMS.clone(), Role::Hub).unwrap();
        plane.ca.server("gateway", &[]).unwrap().save(&plane.dir, "gateway").unwrap();
        let pick = |_| ports::pick().unwrap();
        let (clients, peers, apis, gateways) =
            ([0; 3].map(pick), [0; 3].map(pick), [0; 2].map(pick), [0; 2].map(pick));
        let etcds = [0, 1, 2].map(|index| etcd(&plane, index, clients, peers));
        let apiservers = apis.map(|port| apiserver(&plane, port, clients));
        let new = |name| sandbox::Member::new(&root, name, PROGRAMS.clone(), Role::Member).unwrap();
        let [near, far, ship] = Member::start_all([
            new("near"),
            block_on(new("far").behind_proxy()).unwrap(),
            new("ship"),
        ]);
        apiservers.iter().for_each(|apiserver| {
            until(|| block_on(apiserver.direct.client.get_text("/readyz")).is_ok())
        });

        let replicas = [0, 1].map(|index| replica(&plane, gateways[index], apis[index]));
        replicas.iter().for_each(Replica::until_ready);
        let on_loopback = |ports: [u16; 2]| ports.map(|port| ([127, 0, 0, 1], port).into()).into();
        let (_, apiservers_balancer) = balance(plane.port, on_loopback(apis));
        let arguments = flags::controller_manager(&plane.dir, Role::Hub, None);
        let controllers = stock(&plane, CONTROLLER_MANAGER, "controllers", arguments);
        let (front, gateways_balancer) = balance(ports::pick().unwrap(), on_loopback(gateways));
        let hub = entrance(&plane, front);
        hub.join(&near, "");
        hub.join(&far, "");

        let agent_proxy = block_on(Proxy::start(Settings::leading_to(front).unwrap())).unwrap();
        let address = agent_proxy.endpoint().replace("https://", "");
        let mut register = hub.invite(&ship, &format!("ship --hub-address={address}"));
        register.args(["--no-deploy", "--link-timeout=6s", "--proxy-url", &agent_proxy.url()]);
        run(register, "").ok();
        let home = ship.kubeconfig.clone();
        let agent = Service::start(plane.dir.path("logs/agent"), move || {
            let mut command = flotilla(&format!("agent {QUICK_PROBES}"));
            command.env("KUBECONFIG", &home);
            command
        });
        Self {
            hub,
            plane,
            etcds,
            apiservers,
            replicas,
            near,
            far,
            ship,
            agent,
            agent_proxy,
            controllers,
            _balancers: [apiservers_balancer, gateways_balancer],
        }
    }

    pub fn members(&self) -> [&Member; 3] {
        [&self.near, &self.far, &self.ship]
    }

    fn tidy(&self) {
        [self.far.proxy(), &self.agent_proxy].iter().for_each(|proxy| proxy.set_open(true));
        self.restart_with("");
        self.until_whole();
        self.hub.kubectl(&format!("delete {TEMPORARY_KINDS} --selector=test --wait=false"));
        for member in self.members() {
            if !self.hub.get("Cluster", "", &member.name)["spec"]["taints"].is_null() {
                self.hub.set_tainted(&member.name, false);
            }
        }
        let is_kept = |namespace: &Value| namespace["metadata"]["labels"]["test"].is_null();
        // On a busy machine, a storm's objects take longer to go than one wait allows.
        let maps = || self.hub.count("ConfigMap", "");
        let mut before = usize::MAX;
        while !self.hub.list("Namespace", "").iter().all(is_kept) {
            until(|| maps() < before || self.hub.list("Namespace", "").iter().all(is_kept));
            before = maps();
        }
    }

    /// Marks an object to go when the next test begins, even if this one fails.
    pub fn temporary(object: Value) -> Value {
        manifests::merged(object, json!({"metadata": {"labels": {"test": "true"}}}))
    }

    /// Creates a namespace that goes when the next test begins.
    pub fn namespace<'a>(&self, name: &'a str) -> &'a str {
        self.hub.apply("", &[Self::temporary(manifests::namespace(name))]);
        self.members().iter().for_each(|member| drop(member.until_present("Namespace", "", name)));
        name
    }

    /// Gives both replicas these further flags, and no others.
    pub fn restart_with(&self, flags: &str) {
        for replica in &self.replicas {
            let mut service = replica.service.hold();
            if std::mem::replace(&mut service.flags, flags.into()) != flags {
                service.restart(Signal::TERM);
            }
        }
        self.replicas.iter().for_each(Replica::until_ready);
    }

    /// Waits until both replicas serve, one leads, and every member answers and is Ready.
    pub fn until_whole(&self) {
        self.replicas.iter().for_each(Replica::until_ready);
        self.leader();
        for member in self.members() {
            self.replicas[0].gateway.until_reachable(&member.name);
            let clusters = self.hub.client.of::<flotilla_api::Cluster>();
            let read = || block_on(clusters.get::<flotilla_api::Cluster>("", &member.name));
            until(|| read().is_ok_and(|cluster| cluster.unwrap().is_ready()));
        }
    }

    /// Each takes up a CRD or an admission policy in its own time, and the leader may use either.
    #[track_caller]
    pub fn until_each_apiserver(&self, check: impl Fn(&HubClient) -> bool) {
        until(|| self.apiservers.iter().all(|apiserver| check(&apiserver.direct)));
    }

    /// The replica that leads, and the other.
    pub fn leader(&self) -> (&Replica, &Replica) {
        let leads = || self.replicas.each_ref().map(Replica::leads);
        let index = usize::from(until_it(leads, |[first, second]| first != second)[1]);
        (&self.replicas[index], &self.replicas[1 - index])
    }
}

fn stock(plane: &Plane, program: &'static str, name: &str, arguments: Vec<String>) -> Arc<Service> {
    Service::start(plane.dir.path(&format!("logs/{name}")), move || {
        let mut command = Command::new(PROGRAMS.path(program).unwrap());
        command.env_clear().envs(flags::environment(program)).args(&arguments);
        command
    })
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

fn etcd(plane: &Plane, index: usize, clients: [u16; 3], peers: [u16; 3]) -> Arc<Service> {
    let all = peers.map(|port| format!("{port}={}", url(port))).join(",");
    let (name, client, peer) = (peers[index], url(clients[index]), url(peers[index]));
    let arguments = format!(
        "--name={name} --initial-cluster={all} --listen-client-urls={client} --advertise-client-urls={client} \
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --logger=zap --pre-vote"
    );
    let data = format!("--data-dir={}", plane.dir.path(&format!("etcd/{name}")).display());
    let arguments = arguments.split(' ').map(String::from).chain([data]).collect();
    stock(plane, ETCD, &format!("etcd-{index}"), arguments)
}

fn apiserver(plane: &Plane, port: u16, etcds: [u16; 3]) -> Apiserver {
    let mut arguments = flags::apiserver(&plane.dir, Role::Hub, port);
    arguments.retain(|argument| !argument.starts_with("--etcd-servers"));
    arguments.push(format!("--etcd-servers={}", etcds.map(url).join(",")));
    arguments.push(flags::NO_STREAMING_LISTS.into());
    let service = stock(plane, APISERVER, &format!("apiserver-{port}"), arguments);
    Apiserver { service, direct: entrance(plane, port) }
}

fn replica(plane: &Plane, port: u16, apiserver: u16) -> Replica {
    let proxy = block_on(Proxy::start(Settings::leading_to(apiserver).unwrap())).unwrap();
    let (monitor, dir) = (ports::pick().unwrap(), plane.dir.path(""));
    let own = format!(
        "--listen=127.0.0.1:{port} --metrics-bind-address=127.0.0.1:{monitor} --kubeconfig=serve-{monitor}"
    );
    write_kubeconfig(plane, monitor, &proxy, &plane.admin);
    let service = Service::start(plane.dir.path(&format!("logs/serve-{port}")), move || {
        let mut command = flotilla(&format!("serve {SERVE} {QUICK_PROBES} {own}"));
        command.current_dir(&dir);
        command
    });
    Replica { service, gateway: entrance(plane, port), monitor, proxy }
}

impl Replica {
    pub fn leads(&self) -> bool {
        metric(self.monitor, "leader") == Some(1.0)
    }

    fn until_ready(&self) {
        until(|| monitor(self.monitor, "/readyz").0 == 200);
    }

    /// Replaces the credentials that it has for its apiserver.
    pub fn write_kubeconfig(&self, plane: &Plane, user: &Leaf) {
        write_kubeconfig(plane, self.monitor, &self.proxy, user);
    }
}

fn write_kubeconfig(plane: &Plane, monitor: u16, proxy: &Proxy, user: &Leaf) {
    let (server, url, ca) = (proxy.endpoint(), proxy.url(), &plane.ca.certificate);
    let kubeconfig = Kubeconfig { name: "hub", server: &server, ca, user, proxy_url: Some(&url) };
    plane.dir.write(&format!("serve-{monitor}"), &kubeconfig.to_yaml()).unwrap();
}

fn entrance(plane: &Plane, port: u16) -> HubClient {
    let kubeconfig = plane.kubeconfig("hub", &format!("https://127.0.0.1:{port}"), None);
    HubClient(Cluster::new(&plane.dir.write(&format!("to-{port}"), &kubeconfig).unwrap()))
}
