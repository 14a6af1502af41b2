//! A front end for an apiserver that can stop a client at an exact write, or make one watch trail.

use std::{collections::HashSet, future::pending, path::PathBuf, sync::Arc};

use flotilla_link::{Body, Link, full, relay};
use futures::StreamExt;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, folder, serve};

/// One tripwire, which may lie before several apiservers.
#[derive(Default)]
pub struct Wire {
    state: Arc<State>,
    servers: Vec<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    /// What the path or body of a write must contain to trip it.
    armed: Mutex<Option<String>>,
    /// The write that tripped it. Its reply never comes, and nothing else gets through.
    tripped: Mutex<Option<String>>,
    /// Each object's versions so far, since a write that changes nothing is no new state to crash in.
    versions: Mutex<HashSet<String>>,
    /// The method and the end of the path of the requests that are not passed on for now.
    stalled: watch::Sender<Option<(Method, &'static str)>>,
    /// The resource whose watches are held back.
    trailing: watch::Sender<Option<&'static str>>,
}

impl Wire {
    /// Returns an administrator's kubeconfig that leads to `cluster` through the wire.
    pub fn before(&mut self, cluster: &Cluster, context: &str) -> PathBuf {
        let (state, link) = (self.state.clone(), Link::new(&cluster.route).unwrap());
        let (port, server) = serve(None, move |request| state.clone().pass(link.clone(), request));
        self.servers.push(server);
        let config = json!({
            "current-context": context,
            "clusters": [{"name": context, "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
            "contexts": [{"name": context, "context": {"cluster": context}}],
        });
        let file = folder("wires").join(port.to_string());
        std::fs::write(&file, config.to_string()).unwrap();
        file
    }

    pub fn arm(&self, about: &str) {
        (*self.state.armed.lock(), *self.state.tripped.lock()) = (Some(about.into()), None);
    }

    pub fn disarm(&self) {
        (*self.state.armed.lock(), *self.state.tripped.lock()) = (None, None);
    }

    pub fn tripped_by(&self) -> Option<String> {
        self.state.tripped.lock().clone()
    }

    pub fn stall(&self, requests: Option<(Method, &'static str)>) {
        self.state.stalled.send_replace(requests);
    }

    pub fn hold_back(&self, resource: Option<&'static str>) {
        self.state.trailing.send_replace(resource);
    }
}

impl State {
    async fn pass(self: Arc<Self>, link: Link, request: Request<Incoming>) -> Response<Body> {
        let is_stalled = |(method, end): &(Method, &str)| {
            request.method() == method && request.uri().path().ends_with(end)
        };
        let _ =
            self.stalled.subscribe().wait_for(|kind| !kind.as_ref().is_some_and(is_stalled)).await;
        if self.tripped.lock().is_some() {
            return pending().await;
        }
        let (request, _) = relay::onward(request);
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let Ok(response) = link.send_as_is(request).await else {
            return relay::failure(StatusCode::BAD_GATEWAY, "the apiserver is away");
        };
        if uri.query().is_some_and(|query| query.contains("watch=true")) {
            return response.map(|events| self.trail(events, uri.path().into()));
        }
        if method == Method::GET || !response.status().is_success() {
            return response;
        }
        let (head, body) = response.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let metadata = &reply["metadata"];
        let is_stored = metadata["resourceVersion"].is_string()
            && !["Lease", "Event"].contains(&super::text(&reply["kind"]));
        let state = match method {
            Method::DELETE => {
                Some(format!("deleted {} {}", metadata["uid"], reply["details"]["uid"]))
            }
            _ => is_stored.then(|| format!("{} {}", metadata["uid"], metadata["resourceVersion"])),
        };
        let is_news = state.is_some_and(|state| self.versions.lock().insert(state));
        let is_meant = |about: &String| format!("{uri} {reply}").contains(about);
        if is_news && self.armed.lock().as_ref().is_some_and(is_meant) {
            self.tripped.lock().get_or_insert(format!("{method} {}", uri.path()));
            return pending().await;
        }
        Response::from_parts(head, full(body))
    }

    fn trail(&self, events: Body, path: String) -> Body {
        let trailing = self.trailing.subscribe();
        let delayed = BodyStream::new(events).then(move |frame| {
            let (mut trailing, path) = (trailing.clone(), path.clone());
            async move {
                let _ = trailing
                    .wait_for(|held| held.is_none_or(|suffix| !path.ends_with(suffix)))
                    .await;
                frame
            }
        });
        StreamBody::new(delayed).boxed_unsync()
    }
}
