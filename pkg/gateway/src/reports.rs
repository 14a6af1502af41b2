//! `namespaces/NAME/reports/REPORT`: a report that the hub makes for a user who may not read its inputs.

use std::time::Duration;

use flotilla_link::{Body, relay};
use futures::future::BoxFuture;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::{
    Caller, Gateway,
    admission::read,
    authorize::{Permission, Refusal, User},
};

/// A report lists many objects, so few are made at once.
pub const PARALLEL_REPORTS: usize = 2;
const MAX_QUESTION_BYTES: usize = 16 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The hub's side of those requests.
pub trait Reports: Send + Sync {
    /// The report as JSON. `None` if there is no such report for that namespace. An error is one line for the caller.
    fn answer<'a>(
        &'a self,
        caller: &'a User,
        namespace: &'a str,
        report: &'a str,
        question: &'a [u8],
    ) -> BoxFuture<'a, Result<Option<String>, String>>;
}

impl Gateway {
    pub(crate) async fn report(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        namespace: &str,
        name: &str,
    ) -> Result<Response<Body>, Refusal> {
        let (verb, group, resource) = ("create", "flotilla.io", "reports");
        let right =
            Permission { verb, group, resource, subresource: "", namespace, name, path: None };
        let user = self.upstream.authorize(request.headers(), caller, right).await?;
        let question = timeout(READ_TIMEOUT, read(request.into_body(), MAX_QUESTION_BYTES)).await;
        let too_slow = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into());
        let question = question.map_err(too_slow)??;
        let _turn = self.report_turns.acquire().await;
        match self.reports.answer(&user, namespace, name, &question).await {
            Ok(Some(report)) => Ok(relay::json(StatusCode::OK, report)),
            Ok(None) => {
                let message = format!(
                    "no Tenant has the namespace {namespace:?}, or no report is named {name:?}"
                );
                Err(Refusal(StatusCode::NOT_FOUND, message))
            }
            Err(why) => Err(Refusal(StatusCode::UNPROCESSABLE_ENTITY, why)),
        }
    }
}
