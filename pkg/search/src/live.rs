//! The proxies to several members. Each member is asked as the caller, and nothing is cached.

mod body;
mod list;
mod locate;
mod table;
pub mod token;
mod watch;

use bytes::Bytes;
use flotilla_link::{Body, relay};
use futures::{Stream, StreamExt, stream};
use http::{Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::Value;

pub use self::locate::Located;
use crate::{Refusal, Reply, ResourcePath, ResourceRequest, Result, Search, User};

/// Which members, and which of their objects, a proxy leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Registries,
    AllClusters,
}

impl Search {
    pub async fn is_registered(&self, path: &ResourcePath) -> Result<bool> {
        Ok(self.fleet().await?.registered_kind(path).is_some())
    }

    /// The member that answers for all, where no resource is named.
    pub async fn first_ready(&self) -> Result<String> {
        let members = self.fleet().await?.members();
        let ready =
            members.iter().find(|member| member.is_ready()).map(|member| member.name().into());
        ready.ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "no cluster is Ready".into()))
    }

    /// A get, a list or a watch.
    pub async fn read(
        &self,
        scope: Scope,
        user: &User,
        mut request: ResourceRequest,
    ) -> Result<Reply> {
        let fleet = self.fleet().await?;
        request.split_cluster(|name| fleet.has(name))?;
        if request.is_watch() {
            self.watch(scope, user, request).await
        } else if request.path.name.is_empty() {
            self.list(scope, user, &request).await
        } else {
            self.get(scope, user, &request).await
        }
    }
}

fn streamed(chunks: impl Stream<Item = String> + Send + 'static) -> Response<Body> {
    let frames = chunks.map(|chunk| Ok(Frame::data(Bytes::from(chunk))));
    relay::json(StatusCode::OK, "").map(|_| StreamBody::new(frames).boxed_unsync())
}

/// The object `head` with one more field, an array whose JSON comes in `chunks`.
pub fn streamed_list(
    head: &Value,
    field: &str,
    chunks: impl Stream<Item = String> + Send + 'static,
) -> Response<Body> {
    let head = format!("{},\"{field}\":[", head.to_string().strip_suffix('}').unwrap_or_default());
    streamed(stream::iter([head]).chain(chunks).chain(stream::iter(["]}".into()])))
}
