//! A hub with two members whose connections the tests reconfigure: `site` in Push mode, and `ship`
//! in Pull mode. Each is used by one test at a time, and has a Pod `default/web`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use flotilla_link::{acceptor, walk::GUARDED_PATH};
use flotilla_local::{
    DataDir, Role,
    pki::Authority,
    ports,
    sandbox::{
        self,
        proxy::{PROXY_HEADER, Proxy, ProxyAuth, Scheme, Settings},
    },
};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Cluster, Daemon, Hub, HubClient, Member, Outcome, PROGRAMS, QUICK_PROBES, block_on, flotilla,
    folder, manifests::merged, run, seat, shared::until_others_have_started, until,
};

pub struct ConnectivityHub {
    pub hub: Hub,
    /// Signs the certificates of proxies and front ends, and nothing that Kubernetes trusts.
    pub outsider: Authority,
    pub outsider_file: PathBuf,
    /// The hub's `HTTPS_PROXY`. It leads to `site`.
    pub ambient_proxy: Proxy,
    site: Mutex<Site>,
    ship: Mutex<Ship>,
}

pub fn connectivity_hub() -> &'static ConnectivityHub {
    static CONNECTIVITY_HUB: LazyLock<ConnectivityHub> = LazyLock::new(|| {
        until_others_have_started("connectivity");
        let root = folder("connectivity");
        let new = |name| sandbox::Member::new(&root, name, PROGRAMS.clone(), Role::Member).unwrap();
        let [site, ship] = Member::start_all([new("site"), new("ship")]);
        let pod = json!({"metadata": {"namespace": "default", "name": "web"}, "spec": {"containers": [{"name": "app", "image": "nginx:1"}]}});
        for member in [&site, &ship] {
            until(|| block_on(member.api("Pod").unwrap().create(&pod)).is_ok());
            member.until("Pod", "default", "web", |pod| pod["status"]["phase"] == "Running");
        }
        let dir = DataDir::open(&root.join("outsider")).unwrap();
        // 0.0.0.0 leads to this machine, but unlike 127.0.0.1 it is not exempt from HTTPS_PROXY.
        let (port, closed) = (site.sandbox.plane.port, ports::pick().unwrap());
        let advertised = format!("0.0.0.0:{closed}");
        let settings = Settings { advertised, ..Settings::leading_to(port).unwrap() };
        let ambient_proxy = block_on(Proxy::start(settings)).unwrap();
        let environment = [
            ("HTTPS_PROXY", ambient_proxy.url()),
            ("NO_PROXY", format!(".invalid,0.0.0.0:{port}")),
        ];
        let arguments = "--listen=127.0.0.1:0 --cluster-monitor-grace-period=12s";
        ConnectivityHub {
            hub: Hub::up_with(&root.join("hub"), arguments, &environment),
            outsider: Authority::open(&dir, "ca").unwrap(),
            outsider_file: dir.path("pki/ca.crt"),
            ambient_proxy,
            site: Mutex::new(Site { member: site, setup: None }),
            ship: Mutex::new(Ship { member: ship, agent: None }),
        }
    });
    if LazyLock::get(&CONNECTIVITY_HUB).is_none() {
        seat::give_way();
    }
    let connectivity_hub = &*CONNECTIVITY_HUB;
    seat::take_seat();
    connectivity_hub
}

/// One kind of proxy.
#[derive(Clone, Copy, PartialEq)]
pub struct ProxyKind(pub &'static str, pub ProxyAuth);

pub const PLAIN: ProxyKind = ProxyKind("http", ProxyAuth::Password);

/// A proxy, and the flags that get through it.
pub struct ProxySetup {
    pub proxy: Proxy,
    pub flags: Vec<String>,
}

impl ProxySetup {
    pub fn new(kind: ProxyKind, advertised: &str, real_port: u16) -> Self {
        let plain = Settings::leading_to(real_port).unwrap();
        Self::with(kind, Settings { advertised: advertised.into(), ..plain })
    }

    pub fn with(ProxyKind(scheme, auth): ProxyKind, settings: Settings) -> Self {
        let mut flags = Vec::new();
        let scheme = match scheme {
            "http" => Scheme::Http,
            "socks5" => Scheme::Socks5,
            _ => {
                let connectivity_hub = connectivity_hub();
                flags.push(format!("--proxy-ca={}", connectivity_hub.outsider_file.display()));
                // It asks for the certificates that the member and the hub take, and refuses whoever shows one.
                let theirs = ["site", "hub"].map(|name| {
                    fs::read(folder("connectivity").join(name).join("pki/ca.crt")).unwrap()
                });
                let serving = connectivity_hub.outsider.server("proxy", &[]).unwrap().into();
                Scheme::Https(acceptor::new(&serving, Some(&theirs.concat()), &[]).unwrap())
            }
        };
        if auth == ProxyAuth::Header {
            flags.push(format!("--proxy-header={}: {}", PROXY_HEADER.0, PROXY_HEADER.1));
        }
        let proxy = block_on(Proxy::start(Settings { scheme, auth, ..settings })).unwrap();
        flags.push(format!("--proxy-url={}", proxy.url()));
        Self { proxy, flags }
    }
}

pub struct Site {
    pub member: Member,
    setup: Option<ProxySetup>,
}

/// Sole use of `site`, which the test must join.
pub fn site() -> MutexGuard<'static, Site> {
    seat::need_no_seat();
    connectivity_hub().site.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Site {
    pub fn port(&self) -> u16 {
        self.member.sandbox.plane.port
    }

    pub fn setup(&self) -> &ProxySetup {
        self.setup.as_ref().unwrap()
    }

    /// The administrator's kubeconfig, with these fields of its cluster and user.
    pub fn kubeconfig(&self, cluster: Value, user: Option<Value>) -> PathBuf {
        let mut config: Value =
            serde_saphyr::from_str(&fs::read_to_string(&self.member.kubeconfig).unwrap()).unwrap();
        let own = &mut config["clusters"][0]["cluster"];
        own["tls-server-name"] = "localhost".into();
        *own = merged(own.take(), cluster);
        if let Some(user) = user {
            config["users"][0]["user"] = user;
        }
        self.member.sandbox.plane.dir.write("way", &config.to_string()).unwrap()
    }

    /// Runs `join` or `unjoin` for the site, as if it were at `endpoint`.
    pub fn run(&self, verb: &str, endpoint: &str, flags: &[String]) -> Outcome {
        self.run_with(verb, &self.kubeconfig(json!({"server": endpoint}), None), flags)
    }

    pub fn run_with(&self, verb: &str, kubeconfig: &Path, flags: &[String]) -> Outcome {
        let mut command = connectivity_hub().hub.cli(&format!("{verb} site --wait=2m"));
        command.arg("--cluster-kubeconfig").arg(kubeconfig).args(flags);
        run(command, "")
    }

    #[track_caller]
    pub fn join_by(&mut self, setup: ProxySetup) -> &Proxy {
        self.run("join", &setup.proxy.endpoint(), &setup.flags).ok();
        &self.setup.insert(setup).proxy
    }
}

pub struct Ship {
    pub member: Member,
    pub agent: Option<Daemon>,
}

/// Sole use of `ship`, with no agent running. It may or may not be registered.
pub fn ship() -> MutexGuard<'static, Ship> {
    seat::need_no_seat();
    let mut ship = connectivity_hub().ship.lock().unwrap_or_else(PoisonError::into_inner);
    ship.agent = None;
    ship
}

impl Member {
    /// Starts its agent as a plain process.
    pub fn agent(&self, arguments: &str) -> Daemon {
        let mut command = flotilla(&format!("agent {QUICK_PROBES} {arguments}"));
        command.env("KUBECONFIG", &self.kubeconfig);
        Daemon::start(command, &self.sandbox.plane.dir.path("logs/agent.log"))
    }
}

impl HubClient {
    /// The command that `token create` prints, for a member to run.
    pub fn invite(&self, member: &Cluster, token_arguments: &str) -> Command {
        let printed = run(self.cli(&format!("token create {token_arguments}")), "").ok();
        let mut command = flotilla(printed.strip_prefix("flotilla ").unwrap());
        command.arg("--kubeconfig").arg(&member.kubeconfig);
        command
    }

    /// Starts a member's agent as a plain process, and waits for its tunnel and for Ready.
    #[track_caller]
    pub fn start_agent(&self, member: &Member, name: &str, arguments: &str) -> Daemon {
        let mut agent = member.agent(arguments);
        agent.until_it_says("in contact with the hub");
        self.until_reachable(name);
        self.until_condition("Cluster", "", name, "Ready", "True");
        agent
    }

    #[track_caller]
    pub fn until_reachable(&self, cluster: &str) {
        until(|| block_on(self.client.through_proxy(cluster).get_text(GUARDED_PATH)).is_ok());
    }
}

impl Ship {
    /// Registers anew, through one kind of proxy to a hub name that only it resolves, and starts the agent.
    #[track_caller]
    pub fn launch(&mut self, kind: ProxyKind, arguments: &str) -> Proxy {
        let hub = &connectivity_hub().hub;
        let setup = ProxySetup::new(kind, "hub.invalid:5443", hub.port());
        let mut register = hub.invite(&self.member, "ship --hub-address=hub.invalid:5443");
        register.args(["--no-deploy", "--tls-server-name=localhost"]).args(&setup.flags);
        register.args(arguments.split_whitespace());
        run(register, "").ok();
        self.agent = Some(hub.start_agent(&self.member, "ship", ""));
        setup.proxy
    }
}
