//! Member clusters on loopback: real apiservers and controllers, with simulated nodes.

mod ingress;
mod kubelet;
pub mod metrics;
mod node;
pub mod proxy;

use std::path::{Path, PathBuf};

use flotilla_control::Client;
use flotilla_link::acceptor;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::{metrics::SimulatedLoad, proxy::Proxy};
use crate::{DataDir, Error, Plane, Result, Role, programs::Programs};

pub struct Member {
    pub name: String,
    pub plane: Plane,
    /// The proxy, if any, that is the only route to the member in its kubeconfig.
    pub proxy: Option<Proxy>,
    node: Option<AbortOnDropHandle<()>>,
    has_metrics: bool,
    metrics: Option<AbortOnDropHandle<()>>,
}

impl Member {
    /// Prepares a member in `root/NAME`. Nothing runs yet.
    pub fn new(root: &Path, name: &str, programs: Programs, role: Role) -> Result<Self> {
        let plane = Plane::new(DataDir::open(&root.join(name))?, programs, role)?;
        plane.dir.write("kubeconfig", &plane.kubeconfig(name, &plane.url(), None))?;
        Ok(Self {
            name: name.into(),
            plane,
            proxy: None,
            node: None,
            has_metrics: false,
            metrics: None,
        })
    }

    /// Has it serve the metrics APIs, with a [`SimulatedLoad`].
    pub fn with_metrics(self) -> Self {
        Self { has_metrics: true, ..self }
    }

    /// Has the kubeconfig give a closed port, which only a password-protected proxy maps to the member.
    pub async fn behind_proxy(mut self) -> Result<Self> {
        let proxy = Proxy::start(proxy::Settings::leading_to(self.plane.port)?).await?;
        let kubeconfig = self.plane.kubeconfig(&self.name, &proxy.endpoint(), Some(&proxy.url()));
        self.plane.dir.write("kubeconfig", &kubeconfig)?;
        self.proxy = Some(proxy);
        Ok(self)
    }

    /// An administrator's kubeconfig, whose one context has the member's name.
    pub fn kubeconfig(&self) -> PathBuf {
        self.plane.dir.path("kubeconfig")
    }

    pub async fn start(&mut self) -> Result<()> {
        let client = Client::new(&self.plane.start_apiserver().await?)?;
        self.plane.start_controllers(&client).await?;
        if self.has_metrics {
            self.metrics = Some(
                metrics::start(client.clone(), &self.plane.ca, "127.0.0.1", SimulatedLoad).await?,
            );
        }
        if self.plane.role == Role::Member {
            let name = format!("{}-simulated", self.name);
            let tls = acceptor::new(&self.plane.ca.server(&name, &[])?.into(), None, &[])
                .map_err(Error::Kubelet)?;
            let listener = TcpListener::bind("127.0.0.1:0").await.map_err(Error::Port)?;
            let port = listener.local_addr().map_err(Error::Port)?.port();
            node::register(&client, &name, port).await.map_err(Error::Node)?;
            self.node = Some(AbortOnDropHandle::new(tokio::spawn(async {
                tokio::join!(
                    kubelet::serve(listener, tls),
                    ingress::run(client.clone()),
                    node::run(client, name)
                );
            })));
        }
        Ok(())
    }

    pub async fn stop(&mut self) {
        (self.node, self.metrics) = (None, None);
        self.plane.stop().await;
    }
}
