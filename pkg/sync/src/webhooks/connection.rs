//! One call to an interpreter webhook.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::webhook::{ClientConfig, ServiceReference};
use flotilla_control::Client;
use flotilla_interpreter::webhook::Hook;
use flotilla_link::{Link, Route, certificates, full, one_line, relay};
use http::{Request, Uri, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{OnceCell, Semaphore},
    time::timeout,
};
use uuid::Uuid;

const DEFAULT_TIMEOUT_SECONDS: u32 = 10;
const PARALLEL_CALLS: usize = 32;
/// Twice the largest object, as a patch in base64.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// A Service is looked up again after this.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);

pub struct Connections {
    hub: Option<Client>,
    /// By webhook.
    open: Mutex<HashMap<String, Arc<Connection>>>,
}

struct Connection {
    config: ClientConfig,
    opened: Instant,
    /// With the path to post to.
    link: OnceCell<(Link, String)>,
    turns: Semaphore,
}

impl Connections {
    pub fn new(hub: Option<Client>) -> Self {
        Self { hub, open: Mutex::default() }
    }

    /// Returns the `response`, if it is a successful one.
    pub async fn call(
        self: Arc<Self>,
        hook: Hook,
        mut request: Value,
    ) -> Result<Arc<Value>, String> {
        let (connection, uid) = (self.connection(&hook), Uuid::new_v4().to_string());
        request["uid"] = uid.as_str().into();
        let context = json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterContext", "request": request});
        let exchange = async {
            let (link, path) =
                connection.link.get_or_try_init(|| self.dial(&connection.config)).await?;
            let post = Request::post(path).header(CONTENT_TYPE, "application/json");
            let post = post.body(full(context.to_string())).map_err(|_| "its path is malformed")?;
            let reply = link.send(post).await.map_err(|error| {
                format!(
                    "{}; check its clientConfig: the address and the caBundle",
                    error.without_advice()
                )
            })?;
            if !reply.status().is_success() {
                return Err(relay::read_failure(reply).await);
            }
            let reply =
                relay::read_json_up_to::<Value>(reply.into_body(), MAX_RESPONSE_BYTES).await;
            reply.ok_or_else(|| {
                format!("its reply is not JSON of at most {} MiB", MAX_RESPONSE_BYTES >> 20)
            })
        };
        let seconds = hook.webhook().timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        // The wait for a turn is not the webhook's fault, so it does not count.
        let _turn = connection.turns.acquire().await;
        let reply = timeout(Duration::from_secs(seconds.into()), exchange).await;
        let mut reply = reply.map_err(|_| format!("it did not respond within {seconds}s"))??;
        let response = reply.get_mut("response").map(Value::take).unwrap_or_default();
        if response["uid"] != uid {
            return Err("its reply has no response with the request's uid".into());
        }
        if response["successful"] != true {
            return Err(one_line(
                response["status"]["message"].as_str().unwrap_or("it failed, and gave no message"),
            ));
        }
        Ok(Arc::new(response))
    }

    fn connection(&self, hook: &Hook) -> Arc<Connection> {
        let (config, mut open) = (&hook.webhook().client_config, self.open.lock());
        open.retain(|_, own| own.opened.elapsed() < CONNECTION_LIFETIME);
        if let Some(known) = open.get(&hook.to_string()).filter(|known| known.config == *config) {
            return known.clone();
        }
        let (opened, turns) = (Instant::now(), Semaphore::new(PARALLEL_CALLS));
        let new =
            Arc::new(Connection { config: config.clone(), opened, link: OnceCell::new(), turns });
        open.insert(hook.to_string(), new.clone());
        new
    }

    async fn dial(&self, config: &ClientConfig) -> Result<(Link, String), String> {
        let (address, server_name, path) = match &config.service {
            Some(service) => {
                let name = format!("{}.{}.svc", service.name, service.namespace);
                let host = self.host_in_hub(service).await?.unwrap_or_else(|| name.clone());
                let path = service.path.clone().filter(|path| !path.is_empty());
                (
                    format!("{host}:{}", service.port.unwrap_or(443)),
                    Some(name),
                    path.unwrap_or("/".into()),
                )
            }
            None => {
                let url = config.url.as_deref().and_then(|url| url.parse::<Uri>().ok());
                let parts = url
                    .and_then(|url| Some((url.authority()?.to_string(), None, url.path().into())));
                parts.ok_or("its url is malformed")?
            }
        };
        let mut route = Route::to(&address).map_err(|error| error.to_string())?;
        route.config.tls_server_name = server_name;
        if let Some(bundle) = config.ca_bundle.as_ref().filter(|bundle| !bundle.0.is_empty()) {
            route.config.root_cert =
                Some(certificates(&bundle.0).ok_or("its caBundle holds no PEM certificate")?);
        }
        Ok((Link::new(&route).map_err(|error| error.to_string())?, path))
    }

    async fn host_in_hub(&self, service: &ServiceReference) -> Result<Option<String>, String> {
        let Some(hub) = &self.hub else { return Ok(None) };
        let found = hub.of::<Service>().get::<Service>(&service.namespace, &service.name).await;
        let found = found.map_err(|error| format!("cannot read its Service: {error}"))?;
        let Some(spec) = found.and_then(|own| own.spec) else { return Ok(None) };
        match spec.external_name.or(spec.cluster_ip.filter(|address| address != "None")) {
            Some(address) if address.contains(':') => Ok(Some(format!("[{address}]"))),
            Some(host) => Ok(Some(host)),
            None => Err("its Service in the hub is headless".into()),
        }
    }
}
