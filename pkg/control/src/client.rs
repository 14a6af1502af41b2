use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use flotilla_api::names;
use flotilla_link::{Body, INSTANCE, Link, Route, RouteError, cluster_routes::ClusterRoutes, full};
use futures::{TryStreamExt, future::BoxFuture, stream::BoxStream};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, WARNING},
    response::Parts,
};
use http_body_util::BodyExt;
use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview, authorization::v1::SelfSubjectAccessReview,
};
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Api, ByteLimit, Error, Fence, Resource, Result, reply};

/// A little over the 34 s after which an apiserver gives up on a write, so that its reason arrives.
/// A slow link gets twice its timeout instead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(40);
/// An upload's progress cannot be seen, so it gets the time that it needs at this many bytes a second.
const MIN_UPLOAD_RATE: usize = 8 * 1024;
/// How often, and for how long in all, one request waits because the server answered 429.
const MAX_RETRIES: u32 = 10;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(300);
const WATCH_LIFETIME: Duration = Duration::from_secs(300);

/// A connection to one apiserver, on which no request waits for ever.
#[derive(Clone)]
pub struct Client {
    link: Link,
    /// The prefix of every path.
    base: Arc<str>,
    /// The member that requests go to in place of `link`, and the way to it.
    member: Option<(ClusterRoutes, Arc<str>)>,
    pub(crate) fence: Option<Fence>,
    /// The headers that impersonate another user.
    impersonation: Option<Arc<HeaderMap>>,
    byte_limit: Option<Arc<ByteLimit>>,
    max_retries: u32,
    accepts_gzip: bool,
    pub(crate) resumes_watches: bool,
    /// Each watch is opened again after one to two times this, so that watches do not all end together.
    pub(crate) watch_lifetime: Duration,
}

impl Client {
    pub fn new(route: &Route) -> Result<Self, RouteError> {
        Ok(Self {
            link: Link::new(route)?,
            base: "".into(),
            member: None,
            fence: None,
            impersonation: None,
            byte_limit: None,
            max_retries: MAX_RETRIES,
            accepts_gzip: !route.config.disable_compression,
            resumes_watches: true,
            watch_lifetime: WATCH_LIFETIME,
        })
    }

    /// For a hub's own apiserver, where bytes are cheap and a stale store is not. It asks for no
    /// compression, and lists again after any broken watch.
    pub fn local(route: &Route) -> Result<Self, RouteError> {
        Ok(Self { accepts_gzip: false, resumes_watches: false, ..Self::new(route)? })
    }

    /// An apiserver authorizes a watch only as it opens, so a short one notices a lost right sooner.
    pub fn with_watch_lifetime(self, watch_lifetime: Duration) -> Self {
        Self { watch_lifetime, ..self }
    }

    /// A client on the same link that does not retry a 429.
    pub(crate) fn without_retries(&self) -> Self {
        Self { max_retries: 0, ..self.clone() }
    }

    /// A client on the same link that writes only while `fence` is open. Until it first opens, the
    /// client's stores follow the server but count as unsynced, and notify nobody.
    pub fn behind(&self, fence: &Fence) -> Self {
        Self { fence: Some(fence.clone()), ..self.clone() }
    }

    /// Undoes [`behind`](Self::behind).
    pub fn without_fence(&self) -> Self {
        Self { fence: None, ..self.clone() }
    }

    /// A client on the same link that reaches a member through the hub's cluster proxy.
    pub fn through_proxy(&self, cluster: &str) -> Self {
        Self { base: names::cluster_path(cluster, "proxy").into(), ..self.clone() }
    }

    /// A client for a Push or a Pull member, with the rights that a user has there.
    pub fn to_member(
        &self,
        routes: &ClusterRoutes,
        cluster: &str,
        user: &str,
        groups: &[String],
    ) -> Result<Self> {
        let member = Some((routes.clone(), cluster.into()));
        Self { member, accepts_gzip: true, resumes_watches: true, ..self.clone() }
            .impersonating(user, groups)
    }

    /// A client on the same link that has only another user's rights.
    pub fn impersonating(&self, user: &str, groups: &[String]) -> Result<Self> {
        let groups = groups.iter().map(|group| ("impersonate-group", group.as_str()));
        let mut headers = HeaderMap::new();
        for (header, name) in groups.chain([("impersonate-user", user)]) {
            let value =
                HeaderValue::from_bytes(name.as_bytes()).map_err(|_| Error::Name(name.into()))?;
            headers.append(header, value);
        }
        Ok(Self { impersonation: Some(Arc::new(headers)), ..self.clone() })
    }

    /// A client whose replies count towards `limit`.
    pub fn within(self, limit: &Arc<ByteLimit>) -> Self {
        Self { byte_limit: Some(limit.clone()), ..self }
    }

    /// The prefix of every path, which tells one cluster's proxy from another's.
    pub fn base(&self) -> &str {
        &self.base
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
        self.is_allowed(&json!({"group": "*", "resource": "*", "verb": "*"})).await
    }

    /// Whether this client's user may do something, given as an access review's `resourceAttributes`.
    pub async fn is_allowed(&self, attributes: &Value) -> Result<bool> {
        let review = json!({"spec": {"resourceAttributes": attributes}});
        Ok(self.of::<SelfSubjectAccessReview>().create(&review).await?["status"]["allowed"] == true)
    }

    /// The name by which the apiserver knows this client's user.
    pub async fn username(&self) -> Result<String> {
        let review = self.of::<SelfSubjectReview>().create(&SelfSubjectReview::default()).await?;
        Ok(review["status"]["userInfo"]["username"].as_str().unwrap_or_default().into())
    }

    /// The body of a GET, such as `/readyz`.
    pub async fn get_text(&self, path: &str) -> Result<String> {
        self.get(path, "*/*").await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T> {
        Ok(crate::nesting::parse(&self.get(path, accept).await?)?)
    }

    /// As [`get_json`](Self::get_json), with the reply's warnings.
    pub async fn get_with_warnings<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<(T, Vec<String>)> {
        let request = self.request(Method::GET, path, (ACCEPT, "application/json"), Vec::new())?;
        let (head, body) = self.exchange(request).await?;
        let text = |header: &HeaderValue| {
            serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok()
        };
        Ok((
            crate::nesting::parse(&body)?,
            head.headers.get_all(WARNING).iter().filter_map(text).collect(),
        ))
    }

    pub async fn post_json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<T> {
        let reply = self.write(Method::POST, path, "application/json", serde_json::to_vec(body)?);
        Ok(crate::nesting::parse(&reply.await?)?)
    }

    pub async fn get(&self, path: &str, accept: &str) -> Result<String> {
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

    /// The lines of a GET that goes on for as long as the server likes.
    pub async fn get_stream(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<BoxStream<'static, Result<String>>> {
        Ok(self.open_stream(path, accept).await?.0)
    }

    /// As [`get_stream`](Self::get_stream), with the [`INSTANCE`] of the gateway that answered, if one did.
    pub(crate) async fn open_stream(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<(BoxStream<'static, Result<String>>, Option<HeaderValue>)> {
        let request = self.request(Method::GET, path, (ACCEPT, accept), Vec::new())?;
        let (head, body) = Box::pin(self.send(request)).await?.into_parts();
        // Copied, because the original would keep the connection's buffer alive.
        let instance =
            head.headers.get(INSTANCE).and_then(|value| value.as_bytes().try_into().ok());
        Ok((reply::lines(body.into_data_stream().into_async_read()), instance))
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
    fn exchange(&self, mut request: Request<Bytes>) -> BoxFuture<'_, Result<(Parts, String)>> {
        if self.accepts_gzip {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Box::pin(async {
            let (head, body) = self.send(request).await?.into_parts();
            let text = self.read(&head, body).await?;
            Ok((head, text))
        })
    }

    async fn read(&self, head: &Parts, body: Body) -> Result<String> {
        reply::read(&head.headers, body, self.silence_timeout(), self.byte_limit.as_deref()).await
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let upload = Duration::from_secs((request.body().len() / MIN_UPLOAD_RATE) as u64);
        let (mut retries, mut waited) = (0, Duration::ZERO);
        loop {
            let sent = async {
                match &self.member {
                    Some((routes, cluster)) => {
                        Box::pin(routes.send(cluster, request.clone().map(full))).await
                    }
                    None => self.link.send_as_user(request.clone().map(full)).await,
                }
            };
            let response = reply::within(self.silence_timeout() + upload, sent).await?;
            let response = response.map_err(|error| reply::unreachable(&error))?;
            let code = response.status();
            if !code.is_client_error() && !code.is_server_error() {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let text = self.read(&head, body).await?;
            // A 429 says that nothing was done, so a write can be sent again too.
            let wait = reply::retry_after(&head.headers).filter(|wait| {
                code == StatusCode::TOO_MANY_REQUESTS
                    && retries < self.max_retries
                    && waited.saturating_add(*wait) <= MAX_RETRY_WAIT
            });
            let Some(wait) = wait else {
                // A proxy or a load balancer may answer with a body that is not a Status.
                let status = serde_json::from_str(&text)
                    .unwrap_or_else(|_| Status::failure(text.trim(), "").with_code(code.as_u16()));
                return Err(kube::Error::Api(Box::new(status)).into());
            };
            (retries, waited) = (retries + 1, waited + wait);
            sleep(wait).await;
        }
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        header: (http::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<Request<Bytes>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        for (name, value) in self.impersonation.iter().flat_map(|headers| headers.iter()) {
            request = request.header(name, value);
        }
        request.header(header.0, header.1).body(body.into()).map_err(|_| Error::Name(path.into()))
    }

    fn silence_timeout(&self) -> Duration {
        SILENCE_TIMEOUT.max(self.link.timeout() * 2)
    }
}
