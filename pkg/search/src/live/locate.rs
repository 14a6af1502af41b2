//! Finding the one member that has an object.

use bytes::Bytes;
use flotilla_control::{Error, nesting};
use flotilla_link::relay;
use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::Value;

use super::{Scope, body, table::Columns, token};
use crate::{
    PARALLEL_MEMBERS, Refusal, Reply, ResourceRequest, Result, Search, User, bad_request,
    members::Target,
    omissions::{Omissions, first_few},
    within_timeout,
};

const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// Where a request about one object is to go.
pub struct Located {
    pub cluster: String,
    /// The path in that member.
    pub path: String,
    /// The body, without what a proxy added when the object was read.
    pub body: Bytes,
    pub warnings: Vec<String>,
}

impl Search {
    pub(super) async fn get(
        &self,
        scope: Scope,
        user: &User,
        request: &ResourceRequest,
    ) -> Result<Reply> {
        let (target, mut object, omissions) = self.find_one(scope, user, request).await?;
        Columns::default().adopt(&mut object, &mut Vec::new(), target.cluster());
        if let Some(version) = object.pointer_mut("/metadata/resourceVersion") {
            *version = token::encode(&serde_json::json!({&target.key: version})).into();
        }
        omissions.reply(relay::json(StatusCode::OK, object.to_string()))
    }

    /// For a write, or a subresource. `body` is empty if it is not an object or a patch.
    pub async fn locate(
        &self,
        scope: Scope,
        user: &User,
        method: &Method,
        mut request: ResourceRequest,
        body: Bytes,
    ) -> Result<Located> {
        if request.path.name.is_empty() {
            let message = "a request to several clusters can neither create an object nor delete a collection; use one cluster's proxy";
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, message.into()));
        }
        request.accept = METADATA.into();
        let asked = request.path.name.clone();
        let fleet = self.fleet().await?;
        request.path.cluster = body::origin(&body);
        request.split_cluster(|name| fleet.has(name))?;
        let (target, _, omissions) = self.find_one(scope, user, &request).await?;
        let path = &request.path;
        let is_write = [Method::PUT, Method::PATCH, Method::DELETE].contains(method)
            || path.subresource == "/eviction";
        let cluster = target.cluster();
        if let Some(silent) = omissions.silent().filter(|_| is_write) {
            let message = format!(
                "{asked:?} is in {cluster}, but {silent} did not answer and may have it too; name it as {asked}@{cluster}"
            );
            return Err(Refusal(StatusCode::CONFLICT, message));
        }
        Ok(Located {
            path: target.resource.object_path(&path.namespace, &path.name).map_err(bad_request)?
                + &path.subresource,
            body: body::restored(&body, cluster).unwrap_or(body),
            cluster: cluster.into(),
            warnings: omissions.warnings(),
        })
    }

    async fn find_one(
        &self,
        scope: Scope,
        user: &User,
        request: &ResourceRequest,
    ) -> Result<(Target, Value, Omissions)> {
        let mut omissions = Omissions::default();
        let mut targets = self.fleet().await?.targets(scope, &request.path, &mut omissions);
        targets.retain(|target| target.namespace == request.path.namespace);
        let answers = stream::iter(&targets).map(|target| self.fetch_one(user, request, target));
        let answers: Vec<_> = answers.boxed().buffered(PARALLEL_MEMBERS).collect().await;
        let answered = |(target, answer): (Target, _)| {
            omissions.take(target.cluster(), answer).map(|object| (target, object))
        };
        let mut found = Vec::from_iter(targets.into_iter().zip(answers).filter_map(answered));
        let (plural, name) = (&request.path.plural, &request.path.name);
        if let [(first, _), _, ..] = &found[..] {
            let (all, first) =
                (first_few(found.iter().map(|(target, _)| target.cluster())), first.cluster());
            let message = format!(
                "{plural} {name:?} is in several clusters: {all}; name one, as in {name}@{first}, or use `flotilla kubeconfig {first}`"
            );
            return Err(Refusal(StatusCode::CONFLICT, message));
        }
        if let Some((target, object)) = found.pop() {
            return Ok((target, object, omissions));
        }
        let unasked = omissions.silent().map(|names| format!(", but {names} did not answer"));
        let unknown =
            || name.rsplit_once('@').map(|(_, own)| format!(", and no cluster is named {own:?}"));
        let unasked = unasked.or_else(unknown);
        Err(match omissions.check() {
            Err(refusal) if refusal.0 != StatusCode::NOT_FOUND => refusal,
            _ => Refusal(
                StatusCode::NOT_FOUND,
                format!("{plural} {name:?} not found{}", unasked.unwrap_or_default()),
            ),
        })
    }

    async fn fetch_one(
        &self,
        user: &User,
        request: &ResourceRequest,
        target: &Target,
    ) -> Result<Value, Error> {
        let mut path = target.resource.object_path(&request.path.namespace, &request.path.name)?;
        if let form @ ("None" | "Metadata" | "Object") = request.options.include_object.as_str() {
            path = format!("{path}?includeObject={form}");
        }
        let member = self.clients.member(target.cluster(), user)?;
        Ok(nesting::parse_value(&within_timeout(member.get(&path, &request.accept)).await?)?)
    }
}
