//! Implements the gateway's metrics APIs with the hub's links to its members.

use flotilla_gateway::MetricsApi;
use flotilla_hub::FleetMetrics;
use flotilla_link::{Body, MetricsPath};
use futures::future::BoxFuture;
use http::Response;

pub struct HubMetrics(pub FleetMetrics);

impl MetricsApi for HubMetrics {
    fn answer<'a>(
        &'a self,
        path: &'a MetricsPath,
        query: &'a str,
    ) -> BoxFuture<'a, (Response<Body>, Vec<String>)> {
        Box::pin(self.0.answer(path, query))
    }
}
