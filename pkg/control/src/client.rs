use std::{sync::Arc, time::Duration};

use flotilla_api::names;
use flotilla_link::{Body, Link, Route, RouteError, describe, full};
use futures::{AsyncBufRead, TryStreamExt, future::BoxFuture};
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, ETAG, IF_NONE_MATCH},
    response::Parts,
};
use http_body_util::BodyExt;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Api, Error, Fence, Resource, Result};

/// A little over the 34 s after which an apiserver gives up on a write, so that its reason arrives.
/// A slow link gets twice its timeout instead.
const DEADLINE: Duration = Duration::from_secs(40);

/// A connection to one apiserver, on which every request has a deadline.
#[derive(Clone)]
pub struct Client {
    link: Link,
    /// Goes before every path.
    base: Arc<str>,
    fence: Option<Fence>,
}

impl Client {
    pub fn new(route: &Route) -> Result<Self, RouteError> {
        Ok(Self { link: Link::new(route)?, base: "".into(), fence: None })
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

    /// Whether this client's user may do everything.
    pub async fn is_administrator(&self) -> Result<bool> {
        let everything = json!({"group": "*", "resource": "*", "verb": "*"});
        let review = json!({"spec": {"resourceAttributes": everything}});
        Ok(self.of::<SelfSubjectAccessReview>().create(&review).await?["status"]["allowed"] == true)
    }

    /// The body of a GET, such as `/readyz`.
    pub async fn get_text(&self, path: &str) -> Result<String> {
        self.get(path, "*/*").await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T> {
        Ok(serde_json::from_str(&self.get(path, accept).await?)?)
    }

    pub(crate) async fn get(&self, path: &str, accept: &str) -> Result<String> {
        Ok(self.exchange(self.request(Method::GET, path, (ACCEPT, accept), Vec::new())?).await?.1)
    }

    /// The body of a GET with its ETag, unless it still has the ETag `known`.
    pub(crate) async fn get_if_changed(
        &self,
        path: &str,
        accept: &str,
        known: Option<&str>,
    ) -> Result<Option<(String, Option<String>)>> {
        let mut request = self.request(Method::GET, path, (ACCEPT, accept), Vec::new())?;
        let known = known.and_then(|tag| tag.try_into().ok());
        request.headers_mut().extend(known.map(|tag| (IF_NONE_MATCH, tag)));
        let (head, body) = self.exchange(request).await?;
        let tag = head.headers.get(ETAG).and_then(|tag| tag.to_str().ok()).map(Into::into);
        Ok((head.status != StatusCode::NOT_MODIFIED).then_some((body, tag)))
    }

    /// The body of a GET that goes on for as long as the server likes.
    pub async fn get_stream(&self, path: &str, accept: &str) -> Result<impl AsyncBufRead + use<>> {
        let request = self.request(Method::GET, path, (ACCEPT, accept), Vec::new())?;
        let response = self.within_deadline(Box::pin(self.send(request))).await?;
        Ok(response.into_body().into_data_stream().into_async_read())
    }

    /// Returns the reply's text.
    pub(crate) async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<String> {
        let exchange =
            self.exchange(self.request(method, path, (CONTENT_TYPE, content_type), body)?);
        let Some(fence) = &self.fence else { return Ok(exchange.await?.1) };
        fence.opened().await;
        tokio::select! {
            biased;
            () = fence.shut() => Err(Error::Unreachable("this replica may no longer lead".into())),
            reply = exchange => Ok(reply?.1),
        }
    }

    /// Boxed, or its state would be part of every future that may ever make a request.
    fn exchange(&self, request: Request<Body>) -> BoxFuture<'_, Result<(Parts, String)>> {
        Box::pin(self.within_deadline(async {
            let (head, body) = self.send(request).await?.into_parts();
            Ok((head, read(body).await?))
        }))
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>> {
        let response =
            self.link.send_as_user(request).await.map_err(|error| unreachable(&error))?;
        let code = response.status();
        if !code.is_client_error() && !code.is_server_error() {
            return Ok(response);
        }
        let text = read(response.into_body()).await?;
        // A proxy or a front end answers in words of its own.
        let status = serde_json::from_str(&text)
            .unwrap_or_else(|_| Status::failure(text.trim(), "").with_code(code.as_u16()));
        Err(kube::Error::Api(Box::new(status)).into())
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        header: (http::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<Request<Body>> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        request.header(header.0, header.1).body(full(body)).map_err(|_| Error::Name(path.into()))
    }

    async fn within_deadline<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = DEADLINE.max(self.link.timeout() * 2);
        let late = |_| Error::Unreachable(format!("no reply within {}s", limit.as_secs()));
        tokio::time::timeout(limit, call).await.map_err(late)?
    }
}

/// Each frame is copied as it comes, since it keeps a buffer of the connection's alive.
async fn read(mut body: Body) -> Result<String> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| unreachable(&error))?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    String::from_utf8(bytes).map_err(|_| Error::Decode("it is not UTF-8".into()))
}

fn unreachable(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Unreachable(describe(error))
}
