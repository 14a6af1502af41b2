//! A hub to measure: stock etcd, apiserver and controller manager, with `serve` beside them.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use flotilla_control::Client;
use flotilla_link::{Route, kubeconfig};
use flotilla_local::{
    DataDir, Plane, Role, ports, process,
    programs::{self, Programs, Sources},
    sandbox::Member,
};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use crate::{
    process::Usage,
    progress::{Progress, TIMEOUT, until},
    propagation::Federation,
    requests::samples,
};

const SERVE: &str = "serve --kubeconfig=pki/apiserver.kubeconfig --client-ca-file=pki/ca.crt \
     --tls-cert-file=pki/apiserver.crt --tls-private-key-file=pki/apiserver.key \
     --proxy-client-cert-file=pki/front-proxy.crt --proxy-client-key-file=pki/front-proxy.key";
const POLL: Duration = Duration::from_millis(50);
/// The hub samples its gauges no more often.
const SAMPLING: Duration = Duration::from_secs(1);

pub struct TestEnv {
    /// Straight to the apiserver, so that the benchmark's own requests cost `serve` nothing.
    pub apiserver: Client,
    pub gateway: Client,
    monitor: Client,
    binary: PathBuf,
    /// The ports of the gateway and of the monitor.
    ports: [u16; 2],
    serve: Option<Child>,
    members: Vec<Member>,
    pub(crate) plane: Plane,
    programs: Programs,
    /// Last, so that the programs end before it is removed.
    root: TempDir,
}

impl TestEnv {
    pub async fn start(binary: &Path) -> Result<Self> {
        let missing = || format!("cannot find the binary {} (--flotilla)", binary.display());
        let binary = binary.canonicalize().with_context(missing)?;
        let programs = Sources::from_environment(None).ensure_for_hub(None)?;
        let etcd = run(Command::new(programs.path(programs::ETCD)?).arg("--version")).await?;
        eprintln!("{}", etcd.lines().next().unwrap_or_default());
        let _progress = Progress::new("starting a hub", 1);
        let (root, ports) =
            (TempDir::with_prefix("flotilla-bench-")?, [ports::pick()?, ports::pick()?]);
        let mut plane =
            Plane::new(DataDir::open(&root.path().join("hub"))?, programs.clone(), Role::Hub)?;
        let apiserver = Client::new(&plane.start_apiserver().await?)?;
        let url = format!("https://127.0.0.1:{}", ports[0]);
        let gateway =
            connect(&plane.dir.write("kubeconfig", &plane.kubeconfig("hub", &url, None))?).await?;
        let (monitor, members) = (monitor_at(ports[1])?, Vec::new());
        let mut env = Self {
            apiserver,
            gateway,
            monitor,
            binary,
            ports,
            serve: None,
            members,
            plane,
            programs,
            root,
        };
        env.restart().await?;
        env.plane.start_controllers(&env.apiserver).await?;
        Ok(env)
    }

    /// Stops `serve` with SIGTERM, if it runs.
    pub async fn stop_serve(&mut self) -> Result<()> {
        if let Some(mut old) = self.serve.take() {
            let pid = old.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            kill_process(pid.context("serve has died")?, Signal::TERM)?;
            old.wait().await?;
        }
        Ok(())
    }

    /// Returns once a new `serve` answers.
    pub async fn restart(&mut self) -> Result<()> {
        self.stop_serve().await?;
        self.serve = Some(self.start_serve(self.ports, "serve").await?);
        Ok(())
    }

    /// A second replica, on ports of its own.
    pub(crate) async fn start_standby(&self) -> Result<Child> {
        self.start_serve([ports::pick()?, ports::pick()?], "standby").await
    }

    async fn start_serve(&self, ports: [u16; 2], log_name: &str) -> Result<Child> {
        let [gateway, monitor] = ports.map(|port| format!("127.0.0.1:{port}"));
        let mut command =
            self.command(&format!("{SERVE} --listen={gateway} --metrics-bind-address={monitor}"));
        let log = self.plane.dir.path(&format!("logs/{log_name}.log"));
        command.stderr(File::create(&log)?);
        let (mut serve, monitor) = (process::spawn(command).await?, monitor_at(ports[1])?);
        let is_ready = async || monitor.get_text("/readyz").await.is_ok();
        tokio::select! {
            ready = until("serve to be ready", POLL, is_ready) => ready.map(|()| serve),
            end = serve.wait() => bail!("serve has ended ({}): {}", end?, std::fs::read_to_string(log)?),
        }
    }

    pub(crate) fn gateway_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.ports[0])
    }

    pub fn pid(&self) -> Result<u32> {
        self.serve.as_ref().and_then(Child::id).context("serve is not running")
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        Usage::of(&[self.pid()?])
    }

    /// etcd and the Kubernetes programs of the hub.
    pub(crate) fn stock_pids(&self) -> Vec<u32> {
        programs::SERVERS.iter().filter_map(|name| self.plane.pid(name)).collect()
    }

    /// Of `serve` and the stock programs together.
    pub(crate) fn whole_usage(&self) -> Result<Usage> {
        Usage::of(&[self.stock_pids(), vec![self.pid()?]].concat())
    }

    /// The sum of each of `serve`'s metrics over its series.
    pub(crate) async fn metrics<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let all = self.monitor.get_text("/metrics").await?;
        let sum =
            |name| samples(&all, &format!("flotilla_{name}")).map(|sample| sample.1).sum::<f64>();
        Ok(names.map(|name| sum(name) as usize))
    }

    /// Waits until a new `serve` has looked at all that it found, and a second or two more.
    pub(crate) async fn until_caught_up(&self, clusters: usize, templates: usize) -> Result<()> {
        let mut progress =
            Progress::new("waiting for serve to check everything", clusters + templates);
        let (mut last, began) = (None, Instant::now());
        loop {
            let [links, decisions, waiting] =
                self.metrics(["link_up", "decisions_total", "queue_depth"]).await?;
            progress.set(links + decisions.min(templates));
            let is_done = links >= clusters && decisions >= templates && waiting == 0;
            if is_done && last.replace(decisions) == Some(decisions) {
                return Ok(());
            }
            let has_time = began.elapsed() < TIMEOUT;
            ensure!(has_time, "serve has not caught up: {links} links, {decisions} decisions");
            sleep(SAMPLING).await;
        }
    }

    /// The binary, with this hub as its default.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace()).current_dir(self.plane.dir.path(""));
        command.env("KUBECONFIG", self.plane.dir.path("kubeconfig")).stdin(Stdio::null());
        command
    }

    /// Starts a real member. Returns its kubeconfig, and a client that takes no proxy.
    pub(crate) async fn start_member(
        &mut self,
        name: &str,
        role: Role,
        is_proxied: bool,
    ) -> Result<(PathBuf, Client)> {
        let _progress = Progress::new(&format!("starting {name}"), 1);
        let mut member = Member::new(self.root.path(), name, self.programs.clone(), role)?;
        let direct = connect(&member.kubeconfig()).await?;
        if is_proxied {
            member = member.behind_proxy().await?;
        }
        member.start().await?;
        Ok((self.members.push_mut(member).kubeconfig(), direct))
    }

    /// Joins three real members without workload controllers, one of them through a proxy.
    pub async fn federate(&mut self) -> Result<Federation> {
        let mut members = Vec::new();
        for name in ["member1", "member2", "edge"] {
            let (kubeconfig, client) =
                self.start_member(name, Role::BareMember, name == "edge").await?;
            run(self.command(&format!("join {name} --cluster-kubeconfig")).arg(kubeconfig)).await?;
            members.push((name.into(), client));
        }
        let federation = Federation::of(self.gateway.clone(), members, vec![self.pid()?]).await?;
        federation.with_stock_processes(self.stock_pids())
    }

    pub async fn stop(mut self) {
        self.serve = None;
        for member in &mut self.members {
            member.stop().await;
        }
        self.plane.stop().await;
    }
}

fn monitor_at(port: u16) -> Result<Client> {
    let mut route = Route::to("127.0.0.1")?;
    route.config.cluster_url = format!("http://127.0.0.1:{port}").parse()?;
    Ok(Client::new(&route)?)
}

pub async fn connect(file: &Path) -> Result<Client> {
    Ok(Client::new(&kubeconfig::load(Some(file), None).await?)?)
}

/// Runs a command to its end, and returns what it printed.
pub async fn run(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}
