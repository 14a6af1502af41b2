//! `/console`, and keeping everything else out of the console's origin.

use flotilla_link::{Body, boxed};
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS},
};
use hyper::body::Incoming;
use tower::ServiceExt;

use crate::{Gateway, authorize::Refusal};

impl Gateway {
    pub(crate) async fn console(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let Some(console) = self.console.clone() else {
            let message = "this hub has no --console-url; `flotilla console` serves the console on your own machine";
            return Err(Refusal(StatusCode::NOT_FOUND, message.into()));
        };
        let Ok(response) = console.oneshot(request.map(boxed)).await;
        Ok(response)
    }

    /// A Pod can answer through a proxy with any page or script, which would otherwise have the console's origin.
    pub(crate) fn sandbox(&self, response: &mut Response<Body>) {
        if self.console.is_some() {
            let headers = response.headers_mut();
            headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            // It would let a service worker from there answer for the console.
            headers.remove("service-worker-allowed");
        }
    }
}
