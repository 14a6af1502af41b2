//! One etcd, one kube-apiserver and one kube-controller-manager, on loopback.

pub mod flags;
mod upgrade;

use std::{
    path::{self, Path, PathBuf},
    time::Duration,
};

use flotilla_control::Client;
use flotilla_link::Route;
use k8s_openapi::api::rbac::v1::ClusterRole;
use tokio::net::TcpStream;

pub use self::upgrade::etcd_version;
use crate::{
    DataDir, Error, Result, encryption,
    kubeconfig::Kubeconfig,
    pki::{self, Authority, Leaf},
    ports,
    process::{Program, Supervised},
    programs::{APISERVER, CONTROLLER_MANAGER, ETCD, Programs, reports_progress},
};

pub(crate) const ENCRYPTION_FILE: &str = "pki/encryption.json";
/// An administrator's direct route to the apiserver.
const DIRECT_KUBECONFIG: &str = "pki/apiserver.kubeconfig";
const AUDIT_POLICY: &str = include_str!("../../../deploy/charts/hub/files/audit-policy.yaml");
const AUDIT_POLICY_FILE: &str = "logs/audit-policy.yaml";
pub(crate) const ETCD_VERSION_FILE: &str = "etcd-version";
pub(crate) const FRONT_PROXY_NAME: &str = "flotilla-gateway";

/// Which controllers run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Housekeeping only, so that a Deployment makes no Pods.
    Hub,
    /// Those of an ordinary cluster.
    Member,
    /// Just enough to be joined.
    BareMember,
}

/// A local Kubernetes control plane: its keys and its running programs.
pub struct Plane {
    pub dir: DataDir,
    /// Signs the serving certificates and the users'.
    pub ca: Authority,
    pub admin: Leaf,
    /// The front-proxy certificate, which makes the apiserver trust identity headers.
    pub front_proxy: Leaf,
    pub port: u16,
    /// The longest that a signed request lasts, if not the controller manager's default.
    pub signing_duration: Option<Duration>,
    /// The apiserver's AuthenticationConfiguration, by an absolute path.
    pub authentication_config: Option<PathBuf>,
    pub(crate) role: Role,
    pub leaf_lifetime: Duration,
    programs: Programs,
    /// In the order in which they started.
    running: Vec<Supervised>,
}

impl Plane {
    /// Prepares the keys. Nothing runs yet.
    pub fn new(dir: DataDir, programs: Programs, role: Role) -> Result<Self> {
        Self::with_certificates_for(pki::LEAF_LIFETIME, dir, programs, role)
    }

    /// As [`new`](Self::new), with certificates that must be [renewed](Self::renew) within `leaf_lifetime`.
    pub fn with_certificates_for(
        leaf_lifetime: Duration,
        dir: DataDir,
        programs: Programs,
        role: Role,
    ) -> Result<Self> {
        dir.check_space()?;
        let config =
            dir.read_or_create(ENCRYPTION_FILE, || match dir.path("etcd/member").exists() {
                true => Err(Error::KeyLost(dir.path(ENCRYPTION_FILE))),
                false => encryption::new_config(),
            })?;
        if let Some(upgraded) = encryption::upgraded(&config) {
            dir.write(ENCRYPTION_FILE, &upgraded)?;
        }
        let signing_key = dir.read_or_create("pki/service-account.key", pki::new_key)?;
        dir.write("pki/service-account.pub", &pki::public_key(&signing_key)?)?;
        dir.write(AUDIT_POLICY_FILE, AUDIT_POLICY)?;

        let ca = Authority::open(&dir, "ca")?.signing_for(leaf_lifetime);
        let (admin, front_proxy) = issue(&dir, &ca, leaf_lifetime)?;
        let plane = Self {
            dir,
            ca,
            admin,
            front_proxy,
            port: ports::pick()?,
            signing_duration: None,
            authentication_config: None,
            role,
            leaf_lifetime,
            programs,
            running: Vec::new(),
        };
        plane.dir.write(DIRECT_KUBECONFIG, &plane.kubeconfig("apiserver", &plane.url(), None))?;
        Ok(plane)
    }

    /// Replaces the certificates, and returns an administrator's new route.
    pub async fn renew(&mut self) -> Result<Route> {
        self.ca = Authority::open(&self.dir, "ca")?.signing_for(self.leaf_lifetime);
        (self.admin, self.front_proxy) = issue(&self.dir, &self.ca, self.leaf_lifetime)?;
        self.dir.write(DIRECT_KUBECONFIG, &self.kubeconfig("apiserver", &self.url(), None))?;
        // Only the controller manager does not reload its files. It holds no state, so restart it.
        if let Some(old) = self.running.pop_if(|process| process.name() == CONTROLLER_MANAGER) {
            old.stop().await;
            let arguments = flags::controller_manager(&self.dir, self.role, self.signing_duration);
            self.start(CONTROLLER_MANAGER, arguments)?;
        }
        self.route().await
    }

    async fn route(&self) -> Result<Route> {
        Ok(flotilla_link::kubeconfig::load(Some(&self.dir.path(DIRECT_KUBECONFIG)), None).await?)
    }

    /// The process that runs one of the programs at this moment.
    pub fn pid(&self, program: &str) -> Option<u32> {
        self.running.iter().find(|process| process.name() == program)?.pid()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// An administrator's kubeconfig for reaching this plane at `server`.
    pub fn kubeconfig(&self, name: &str, server: &str, proxy_url: Option<&str>) -> String {
        Kubeconfig { name, server, ca: &self.ca.certificate, user: &self.admin, proxy_url }
            .to_yaml()
    }

    pub(crate) async fn start_etcd(&mut self) -> Result<()> {
        self.upgrade_etcd().await?;
        let (etcd_port, peer_port) = (ports::pick()?, ports::pick()?);
        let is_listening = || async { TcpStream::connect(("127.0.0.1", etcd_port)).await.is_ok() };
        self.start(ETCD, flags::etcd(&self.dir, etcd_port, peer_port))?.until(is_listening).await
    }

    /// Starts etcd and the apiserver, and returns an administrator's route once they are ready.
    pub async fn start_apiserver(&mut self) -> Result<Route> {
        self.start_etcd().await?;
        let route = self.route().await?;
        let client = Client::new(&route)?;
        let is_ready = || async { client.get_text("/readyz").await.is_ok() };
        let mut arguments = flags::apiserver(&self.dir, self.role, self.port);
        if !reports_progress(self.programs.path(ETCD)?) {
            arguments.push(flags::NO_STREAMING_LISTS.into());
        }
        if self.role == Role::Hub {
            arguments.extend(flags::no_cache_checks(self.programs.path(APISERVER)?));
        }
        let config = self.authentication_config.as_ref();
        arguments.extend(config.map(|file| format!("--authentication-config={}", file.display())));
        self.start(APISERVER, arguments)?.until(is_ready).await?;
        Ok(route)
    }

    /// The garbage collector learns of new kinds only every 30 s, so install CRDs first.
    pub async fn start_controllers(&mut self, client: &Client) -> Result<()> {
        // It serves no health check here, so wait for the first work that it does.
        let roles = client.of::<ClusterRole>();
        let has_worked = || async {
            matches!(roles.get("", "view").await, Ok(Some(ClusterRole { rules: Some(_), .. })))
        };
        let arguments = flags::controller_manager(&self.dir, self.role, self.signing_duration);
        self.start(CONTROLLER_MANAGER, arguments)?.until(has_worked).await
    }

    /// Stops the programs, each before the one that it depends on.
    pub async fn stop(&mut self) {
        while let Some(program) = self.running.pop() {
            program.stop().await;
        }
    }

    fn start(&mut self, name: &'static str, arguments: Vec<String>) -> Result<&Supervised> {
        let path = self.programs.path(name)?.to_owned();
        self.start_from(&path, name, arguments)
    }

    fn start_from(
        &mut self,
        path: &Path,
        name: &'static str,
        arguments: Vec<String>,
    ) -> Result<&Supervised> {
        let program = Program {
            name,
            path: path::absolute(path).map_err(Error::file("find", path))?,
            folder: self.dir.path("etcd"),
            socket: (name == ETCD).then_some(flags::ETCD_SOCKET),
            arguments,
            environment: flags::environment(name),
            log: self.dir.path(&format!("logs/{name}.log")),
        };
        Ok(self.running.push_mut(Supervised::start(program)))
    }
}

/// Writes the programs' certificates, and returns the administrator's and the front proxy's.
fn issue(dir: &DataDir, ca: &Authority, lifetime: Duration) -> Result<(Leaf, Leaf)> {
    // etcd and the front proxy have their own CAs, so no user's certificate is valid for either.
    let authority = |name| Authority::open(dir, name).map(|ca| ca.signing_for(lifetime));
    authority("etcd-ca")?.peer("etcd", &[])?.save(dir, "etcd")?;
    let front_proxy = authority("front-proxy-ca")?.client(FRONT_PROXY_NAME, None)?;
    front_proxy.save(dir, "front-proxy")?;
    dir.write("pki/signer.crt", &ca.own_certificate())?;
    ca.server(APISERVER, &[])?.save(dir, "apiserver")?;
    Ok((ca.client("system:admin", Some("system:masters"))?, front_proxy))
}
