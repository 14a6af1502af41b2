//! Implements the gateway's reports with the hub's own rights.

use flotilla_control::Client;
use flotilla_gateway::{Reports, User};
use flotilla_insight::{cache::Cache, tenant_reports};
use futures::future::BoxFuture;

pub struct HubReports(pub Client, pub Cache);

impl Reports for HubReports {
    fn answer<'a>(
        &'a self,
        caller: &'a User,
        namespace: &'a str,
        report: &'a str,
        question: &'a [u8],
    ) -> BoxFuture<'a, Result<Option<String>, String>> {
        Box::pin(async move {
            let caller = self.0.impersonating(&caller.username, &caller.groups);
            let caller = caller.map_err(|error| error.to_string())?;
            let answer =
                tenant_reports::answer(&self.0, &self.1, &caller, namespace, report, question)
                    .await;
            answer.map_err(|error| format!("{:#}", anyhow::Error::from(error)))
        })
    }
}
