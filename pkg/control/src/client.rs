use std::{sync::Arc, time::Duration};

use flotilla_api::names;
use flotilla_link::{Link, Route, RouteError};
use futures::AsyncBufRead;
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Api, Error, Fence, Resource, Result};

/// A little over the 34 s after which an apiserver gives up on a write, so that its reason arrives.
/// A slow link gets twice its timeout instead.
const DEADLINE: Duration = Duration::from_secs(40);

/// A connection to one apiserver, on which every request has a deadline.
#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    link: Link,
    /// Goes before every path.
    base: Arc<str>,
    fence: Option<Fence>,
}

impl Client {
    pub fn new(route: &Route) -> Result<Self, RouteError> {
        Self::over(Link::new(route)?)
    }

    pub fn over(link: Link) -> Result<Self, RouteError> {
        Ok(Self { inner: link.client()?, link, base: "".into(), fence: None })
    }

    /// One that writes only while `fence` is open, on the same link.
    pub fn behind(&self, fence: &Fence) -> Self {
        Self { fence: Some(fence.clone()), ..self.clone() }
    }

    /// For a hub's client: one that reaches a member through the cluster proxy, on the same link.
    pub fn through_proxy(&self, cluster: &str) -> Self {
        Self { base: names::cluster_path(cluster, "proxy").into(), ..self.clone() }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn api(&self, resource: Resource) -> Api {
        Api { client: self.clone(), resource: Arc::new(resource) }
    }

    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>(&self) -> Api {
        self.api(Resource::of::<K>())
    }

    /// The body of a GET, such as `/readyz`.
    pub async fn get_text(&self, path: &str) -> Result<String> {
        self.send(Method::GET, path, (ACCEPT, "*/*"), Vec::new()).await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T> {
        Ok(serde_json::from_str(
            &self.send(Method::GET, path, (ACCEPT, accept), Vec::new()).await?,
        )?)
    }

    pub(crate) async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &impl Serialize,
    ) -> Result<Value> {
        let send = self.send(method, path, (CONTENT_TYPE, content_type), serde_json::to_vec(body)?);
        let Some(fence) = &self.fence else { return Ok(serde_json::from_str(&send.await?)?) };
        fence.opened().await;
        let reply = tokio::select! {
            biased;
            () = fence.shut() => Err(Error::Unreachable("this replica may no longer lead".into())),
            reply = send => reply,
        }?;
        Ok(serde_json::from_str(&reply)?)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        header: (http::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<String> {
        self.within_deadline(self.inner.request_text(self.request(method, path, header, body)?))
            .await
    }

    /// The body of a GET that goes on for as long as the server likes.
    pub async fn get_stream(&self, path: &str, accept: &str) -> Result<impl AsyncBufRead + use<>> {
        let request = self.request(Method::GET, path, (ACCEPT, accept), Vec::new())?;
        self.within_deadline(self.inner.request_stream(request)).await
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        header: (http::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<Request<Vec<u8>>> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        request.header(header.0, header.1).body(body).map_err(|_| Error::Name(path.into()))
    }

    async fn within_deadline<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let limit = DEADLINE.max(self.link.timeout() * 2);
        let late = |_| Error::Unreachable(format!("no reply within {}s", limit.as_secs()));
        Ok(tokio::time::timeout(limit, call).await.map_err(late)??)
    }
}
