//! Member clusters on loopback: real apiservers and controllers, with simulated nodes.

mod node;
mod proxy;

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
};

use flotilla_control::Client;
use tokio_util::task::AbortOnDropHandle;

pub use proxy::{PROXY_PASSWORD, Proxy};

use crate::{DataDir, Plane, Result, Role, programs::Programs};

pub struct Member {
    pub name: String,
    pub plane: Plane,
    /// The only way to the member that its kubeconfig gives, if it has one.
    pub proxy: Option<Proxy>,
    node: Option<AbortOnDropHandle<Infallible>>,
}

impl Member {
    /// Prepares a member in `root/NAME`. Nothing runs yet.
    pub fn new(root: &Path, name: &str, programs: Programs, role: Role) -> Result<Self> {
        let plane = Plane::new(DataDir::open(&root.join(name))?, programs, role)?;
        plane.dir.write("kubeconfig", &plane.kubeconfig(name, &plane.url(), None))?;
        Ok(Self { name: name.into(), plane, proxy: None, node: None })
    }

    /// Has the kubeconfig give a closed port, which only a password-protected proxy maps to the member.
    pub async fn behind_proxy(mut self) -> Result<Self> {
        let proxy = Proxy::start(self.plane.port).await?;
        self.plane.dir.write(
            "kubeconfig",
            &self.plane.kubeconfig(&self.name, &proxy.endpoint(), Some(&proxy.url())),
        )?;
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
        if self.plane.role == Role::Member {
            let name = format!("{}-simulated", self.name);
            node::register(&client, &name).await.map_err(crate::Error::Node)?;
            self.node = Some(AbortOnDropHandle::new(tokio::spawn(node::run(client, name))));
        }
        Ok(())
    }

    pub async fn stop(&mut self) {
        self.node = None;
        self.plane.stop().await;
    }
}
