//! The requests that the hub's logic handles: its webhook, add-ons' objects, and CRD conversions.

use std::time::Duration;

use flotilla_api::names::{ADMIN_GROUP, ADMIN_USER};
use flotilla_link::{Body, full, relay};
use futures::future::BoxFuture;
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{
    Caller, Gateway,
    authorize::{Refusal, User},
    cluster_proxy::sanitize,
    forward::MAX_BODY_BYTES,
};

/// Room for an object and its old version at the apiserver's limit of 3 MiB each.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Anyone can send a review, so all the large ones together get this much memory.
pub const REVIEW_BUFFER_BYTES: usize = 8 * MAX_REVIEW_BYTES;
/// This much of each review is not counted, so that no flood can keep an ordinary one out.
const SMALL_REVIEW_BYTES: usize = 64 << 10;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(3);
/// A ConversionReview holds a whole page of a list.
const MAX_CONVERSION_BYTES: usize = 64 << 20;
/// The timeout for each member. An apiserver cancels a conversion after 30 s, which ends the tries.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(9);

/// The hub's side of those requests. An error is one line for the caller.
pub trait Admission: Send + Sync {
    /// Answers an AdmissionReview, if the body is one.
    fn review(&self, body: &[u8]) -> Option<Vec<u8>>;

    /// Whether a write must pass through [`rewrite`](Self::rewrite).
    fn concerns(&self, method: &str, path: &str, content_type: &str) -> bool;

    /// The body to send in place of this one, if it must change.
    fn rewrite<'a>(
        &'a self,
        path: &'a str,
        content_type: &'a str,
        body: &'a [u8],
    ) -> BoxFuture<'a, Result<Option<Vec<u8>>, String>>;

    /// Whether the reply to a request should carry [`warnings`](Self::warnings).
    fn may_warn(&self, method: &str, path: &str) -> bool;

    /// The likely mistakes in an object that was just stored.
    fn warnings<'a>(&'a self, stored: &'a [u8]) -> BoxFuture<'a, Vec<String>>;

    /// The webhook that a conversion path stands for, if it is one that the hub gave out.
    fn conversion_webhook<'a>(
        &'a self,
        path: &'a str,
    ) -> BoxFuture<'a, Result<Option<MemberWebhook>, String>>;
}

/// A CRD's conversion webhook that runs in members.
pub struct MemberWebhook {
    /// The members that may run it.
    pub clusters: Vec<String>,
    /// Its path in each member's apiserver.
    pub path: String,
}

impl Gateway {
    pub(crate) async fn admit(&self, request: Request<Incoming>) -> Response<Body> {
        // Open to anyone: the answer is a function of the question, and changes nothing.
        let review = async {
            let (body, _share) = read_review(request.into_body(), &self.review_buffer).await?;
            self.admission.review(&body)
        };
        match timeout(REVIEW_TIMEOUT, review).await.ok().flatten() {
            Some(answer) => relay::json(StatusCode::OK, answer),
            None => relay::failure(StatusCode::BAD_REQUEST, "expected an AdmissionReview"),
        }
    }

    /// Rewrites an add-on's object so that it has no effect on the hub itself.
    pub(crate) async fn rewrite(
        &self,
        request: Request<Body>,
        caller: &Caller,
    ) -> Result<Request<Body>, Refusal> {
        let (mut head, body) = request.into_parts();
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default();
        if !self.admission.concerns(head.method.as_str(), head.uri.path(), content_type) {
            return Ok(Request::from_parts(head, body));
        }
        // An unauthenticated caller must not make the hub buffer a body, or look anything up.
        self.upstream.authenticate(&head.headers, caller).await?;
        let body = read(body, MAX_BODY_BYTES).await?;
        let rewritten = self.admission.rewrite(head.uri.path(), content_type, &body).await;
        let body = rewritten.map_err(unavailable)?.map_or(body, Bytes::from);
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        Ok(Request::from_parts(head, full(body)))
    }

    /// Passes the apiserver's ConversionReview to a member that runs the webhook.
    pub(crate) async fn convert(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let webhook = self.admission.conversion_webhook(request.uri().path()).await;
        let unknown = || Refusal(StatusCode::NOT_FOUND, "no CRD has this webhook".into());
        let webhook = webhook.map_err(unavailable)?.ok_or_else(unknown)?;
        let review = timeout(CONVERSION_TIMEOUT, read(request.into_body(), MAX_CONVERSION_BYTES));
        let too_slow = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into());
        let review = review.await.map_err(too_slow)??;
        let mut problem = "no member has the CRD yet".to_owned();
        for cluster in &webhook.clusters {
            let attempt = self.convert_in(cluster, &webhook.path, review.clone());
            problem = match timeout(CONVERSION_TIMEOUT, attempt).await {
                Ok(Ok(answer)) => return Ok(relay::json(StatusCode::OK, answer)),
                Ok(Err(Refusal(_, why))) => format!("in {cluster}: {why}"),
                Err(_) => format!("{cluster} did not answer"),
            };
        }
        Err(unavailable(format!("the conversion webhook runs in the members, and {problem}")))
    }

    async fn convert_in(&self, cluster: &str, path: &str, review: Bytes) -> Result<Bytes, Refusal> {
        let mut request = Request::new(full(review));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, sanitize::target(path, None)?);
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let admin = User { username: ADMIN_USER.into(), groups: vec![ADMIN_GROUP.into()] };
        sanitize::impersonate(request.headers_mut(), &admin)?;
        let response = self.send_to(cluster, request).await?;
        match response.status() {
            StatusCode::OK => read(response.into_body(), MAX_CONVERSION_BYTES).await,
            status => Err(Refusal(status, relay::read_failure(response).await)),
        }
    }
}

/// Counts each part against `buffer` once it has arrived, so a slow sender holds only what it sent.
async fn read_review(
    body: impl hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync + 'static> + Unpin,
    buffer: &Semaphore,
) -> Option<(Vec<u8>, SemaphorePermit<'_>)> {
    let mut body = Limited::new(body, MAX_REVIEW_BYTES);
    let (mut bytes, mut share) = (Vec::new(), buffer.try_acquire_many(0).ok()?);
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame.ok()?.into_data().unwrap_or_default());
        let owed = bytes.len().saturating_sub(SMALL_REVIEW_BYTES) - share.num_permits();
        if owed > 0 {
            share.merge(buffer.try_acquire_many(owed.try_into().ok()?).ok()?);
        }
    }
    Some((bytes, share))
}

fn unavailable(why: String) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, why)
}

pub(crate) async fn read<B>(body: B, limit: usize) -> Result<Bytes, Refusal>
where
    B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
{
    let body = Limited::new(body, limit).collect().await;
    let message = |_| format!("the body was cut off, or has over {} MiB", limit >> 20);
    Ok(body.map_err(message).map_err(|why| Refusal(StatusCode::BAD_REQUEST, why))?.to_bytes())
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    #[tokio::test]
    async fn large_reviews_share_the_buffer_and_a_small_one_needs_none_of_it() {
        let (buffer, body) = (Semaphore::new(100), |size| Full::new(Bytes::from(vec![0; size])));
        let held = read_review(body(SMALL_REVIEW_BYTES + 100), &buffer).await;
        assert!(held.is_some());
        assert!(read_review(body(SMALL_REVIEW_BYTES + 1), &buffer).await.is_none());
        assert!(read_review(body(SMALL_REVIEW_BYTES), &buffer).await.is_some());
        drop(held);
        assert!(read_review(body(SMALL_REVIEW_BYTES + 1), &buffer).await.is_some());
    }
}
