//! Members by the thousand, in this process. Each has its own TLS connection and its own objects,
//! and is told from the others by its token.

mod api;
mod objects;

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use flotilla_api::{Cluster, keys::secret, names::CLUSTER_NAMESPACE};
use flotilla_link::acceptor;
use flotilla_local::sandbox::proxy::{Proxy, ProxyAuth, Settings};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::api::Server;
pub use self::{
    api::{CLUSTER_ID, Member, POD_METRICS},
    objects::{metered_pod, pod, whole_pod},
};
use crate::{TestEnv, manifests::create_all};

const CLUSTERS_PER_REGION: usize = 125;
const NODES: usize = 3;
pub const PODS: usize = 20;

pub struct Fleet {
    server: Arc<Server>,
    port: u16,
    proxy: Proxy,
    _task: AbortOnDropHandle<()>,
}

impl Fleet {
    /// The members serve the same kinds as the environment's apiserver.
    pub async fn start(env: &TestEnv) -> Result<Self> {
        let server = Arc::new(Server::like(&env.apiserver).await?);
        let tls = acceptor::new(&env.plane.ca.server("members", &[])?.into(), None, &["h2"])?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let settings = Settings { auth: ProxyAuth::Nothing, ..Settings::leading_to(port)? };
        let proxy = Proxy::start(settings).await?;
        let serving = server.clone();
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, tls) = (serving.clone(), tls.clone());
                let service = service_fn(move |request| {
                    let server = server.clone();
                    async move { Ok::<_, Infallible>(server.answer(request).await) }
                });
                tokio::spawn(async move {
                    stream.set_nodelay(true)?;
                    let stream = TokioIo::new(tls.accept(stream).await?);
                    let builder = http2::Builder::new(TokioExecutor::new());
                    anyhow::Ok(builder.serve_connection(stream, service).await?)
                });
            }
        });
        Ok(Self { server, port, proxy, _task: AbortOnDropHandle::new(task) })
    }

    /// Makes a small member, whose token is its name.
    pub fn add(&self, name: &str) -> Arc<Mutex<Member>> {
        let mut member = Member::default();
        (0..NODES).for_each(|number| member.put("nodes", objects::node(number)));
        (0..PODS).for_each(|number| member.put("pods", pod(number)));
        let member = Arc::new(Mutex::new(member));
        self.server.members.lock().insert(name.into(), member.clone());
        member
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Makes a member for each name and set of labels, and enters it in the hub as `join` would.
    /// Every second one is behind the proxy.
    pub async fn join(&self, env: &TestEnv, members: &[(String, Value)]) -> Result<()> {
        members.iter().for_each(|(name, _)| drop(self.add(name)));
        let impersonator = |name: &str| format!("{name}-impersonator");
        let secrets = members.iter().flat_map(|(name, _)| {
            let data = json!({secret::TOKEN: name, secret::CA_BUNDLE: env.plane.ca.certificate});
            [name.clone(), impersonator(name)].map(|name| {
                json!({"metadata": {"namespace": CLUSTER_NAMESPACE, "name": name}, "stringData": data})
            })
        });
        create_all(&env.apiserver.of::<Secret>(), secrets).await?;
        let clusters = members.iter().enumerate().map(|(index, (name, labels))| {
            let (endpoint, proxy) = match index % 2 {
                0 => (self.url(), None),
                _ => (self.proxy.endpoint(), Some(self.proxy.url())),
            };
            let spec = json!({
                "id": name,
                "region": format!("region-{}", index / CLUSTERS_PER_REGION),
                "syncMode": "Push",
                "apiEndpoint": endpoint,
                "proxyURL": proxy,
                "secretRef": {"namespace": CLUSTER_NAMESPACE, "name": name},
                "impersonatorSecretRef": {"namespace": CLUSTER_NAMESPACE, "name": impersonator(name)},
            });
            json!({"metadata": {"name": name, "labels": labels}, "spec": spec})
        });
        create_all(&env.apiserver.of::<Cluster>(), clusters).await
    }

    pub fn member(&self, name: &str) -> Option<Arc<Mutex<Member>>> {
        self.server.members.lock().get(name).cloned()
    }

    /// How many writes all members together have been asked for.
    pub fn writes(&self) -> usize {
        *self.server.writes.lock()
    }
}
