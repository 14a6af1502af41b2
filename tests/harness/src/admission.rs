//! An admission webhook that a test answers.

use flotilla_link::relay;
use flotilla_local::pki::Authority;
use http::StatusCode;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    manifests::{merged, object},
    serve, tls,
};

/// It listens on loopback until it is dropped.
pub struct AdmissionWebhook {
    client_config: Value,
    _server: AbortOnDropHandle<()>,
}

impl AdmissionWebhook {
    /// `answer` turns a review's `request` into its `response`, apart from the UID.
    pub fn start<F: Future<Output = Value> + Send>(
        authority: &Authority,
        answer: impl Fn(Value) -> F + Clone + Send + 'static,
    ) -> Self {
        let (port, server) = serve(Some(tls(authority, &[])), move |request| {
            let answer = answer.clone();
            async move {
                let body = relay::onward(request).0.into_body();
                // The apiserver hangs up if its own client has.
                let Some(mut review) = relay::read_json::<Value>(body).await else {
                    return relay::failure(StatusCode::BAD_REQUEST, "the review was cut short");
                };
                let request = review["request"].take();
                review["response"] = merged(json!({"uid": request["uid"]}), answer(request).await);
                relay::json(StatusCode::OK, review.to_string())
            }
        });
        let ca = ByteString(authority.certificate.clone().into());
        let client_config = json!({"url": format!("https://127.0.0.1:{port}"), "caBundle": ca});
        Self { client_config, _server: server }
    }

    /// An object of `kind` with this one webhook. `fields` are its rules and selectors.
    pub fn configuration(&self, kind: &str, name: &str, fields: Value) -> Value {
        let webhook = json!({
            "name": format!("{name}.example.com"), "clientConfig": self.client_config,
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
        });
        let webhooks = json!({"webhooks": [merged(webhook, fields)]});
        object("admissionregistration.k8s.io/v1", kind, name, webhooks)
    }
}
