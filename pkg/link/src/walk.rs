//! Tries each step of the route to an apiserver in order, to find the one that fails.

use std::time::{Duration, Instant};

use http::{Request, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{Link, LinkError, dial::HttpVersion, relay::read_failure, wire::full};

/// An object that every cluster has, and that only an authorized account may read.
pub const GUARDED_PATH: &str = "/api/v1/namespaces/kube-system";

/// The steps that were tried. Only the last can have failed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Walk {
    pub steps: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub milliseconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub problem: String,
    pub advice: String,
}

impl Failure {
    pub fn new(problem: impl ToString, advice: &str) -> Self {
        Self { problem: problem.to_string(), advice: advice.into() }
    }
}

impl From<LinkError> for Failure {
    fn from(error: LinkError) -> Self {
        let advice =
            "check the server's health and load, or allow a slow link more time (--link-timeout)";
        match error {
            LinkError::Dial(error) => Self::new(error.problem(), error.advice()),
            other => Self::new(other, advice),
        }
    }
}

impl Walk {
    pub fn push(&mut self, name: &str, took: Duration, failure: Option<Failure>) {
        let milliseconds = took.as_millis().try_into().unwrap_or(u64::MAX);
        self.steps.push(Step { name: name.into(), milliseconds, failure });
    }

    /// Times and records one more step, unless an earlier one has failed.
    pub async fn step(&mut self, name: &str, attempt: impl Future<Output = Result<(), Failure>>) {
        if self.failed().is_none() {
            let started = Instant::now();
            let failure = attempt.await.err();
            self.push(name, started.elapsed(), failure);
        }
    }

    pub fn failed(&self) -> Option<(&str, &Failure)> {
        self.steps.iter().find_map(|step| Some((step.name.as_str(), step.failure.as_ref()?)))
    }

    /// The failure in one line, with the time of each step.
    pub fn summary(&self) -> Option<String> {
        let (name, Failure { problem, advice }) = self.failed()?;
        let time = |step: &Step| format!("{} {}ms", step.name, step.milliseconds);
        let times = Vec::from_iter(self.steps.iter().map(time)).join(", ");
        Some(format!("{name} failed: {problem}; {advice} [{times}]"))
    }
}

impl Link {
    /// Opens a connection of its own, hop by hop. `peer` is what to call the far end.
    pub async fn walk_hops(&self, peer: &str) -> Walk {
        let (mut walk, mut timings) = (Walk::default(), Vec::new());
        let failure = self.pool().dialer.dial(HttpVersion::Http2, &mut timings).await.err();
        timings.into_iter().for_each(|(hop, took)| walk.push(&hop.name(peer), took, None));
        if let (Some(last), Some(error)) = (walk.steps.last_mut(), failure) {
            last.failure = Some(Failure::new(error.problem(), error.advice()));
        }
        walk
    }

    /// Walks the hops to a member, and then asks it what a probe does.
    pub async fn walk_to_member(&self) -> Walk {
        let mut walk = self.walk_hops("member").await;
        if walk.failed().is_none() {
            self.pool().end_outage();
        }
        let authentication = self.ask("/version", |status| match status.as_u16() {
            // An anonymous caller is forbidden, which the next step reports.
            200 | 403 => None,
            401 => Some("the token has expired, was revoked or is another cluster's: join the cluster again"),
            _ => Some("check that the endpoint, with its path, leads to an apiserver"),
        });
        walk.step("authentication", authentication).await;
        let authorization = self.ask(GUARDED_PATH, |status| {
            (status == StatusCode::FORBIDDEN).then_some(
                "the account has lost its role in the member: join or register the cluster again",
            )
        });
        walk.step("authorization", authorization).await;
        let readiness = self.ask("/readyz", |status| {
            (!matches!(status.as_u16(), 200 | 404))
                .then_some("ask the member which check fails: kubectl get --raw '/readyz?verbose'")
        });
        walk.step("readiness", readiness).await;
        walk
    }

    /// `advice_for` tells a status that is a failure from one that is not.
    async fn ask(
        &self,
        path: &str,
        advice_for: impl Fn(StatusCode) -> Option<&'static str>,
    ) -> Result<(), Failure> {
        let exchange = async {
            let request = Request::get(path).body(full("")).map_err(|_| LinkError::Path)?;
            let response = self.send(request).await?;
            let Some(advice) = advice_for(response.status()) else { return Ok(()) };
            let problem = match response.status() {
                StatusCode::FORBIDDEN => read_failure(response).await,
                status => format!("the member answered {status} to GET {path}"),
            };
            Err(Failure::new(problem, advice))
        };
        let limit = self.timeout();
        timeout(limit, exchange).await.map_err(|_| LinkError::Silence(limit))?
    }
}
