//! One watch that is made of a watch in each member.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_control::{Error, nesting};
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Scope, streamed,
    table::Columns,
    token::{self, Versions},
};
use crate::{
    PARALLEL_MEMBERS, Refusal, Reply, ResourcePath, ResourceRequest, Result, Search, User,
    bad_request,
    members::{Fleet, Target},
    omissions::{Omissions, first_few},
    request::is_true,
    within_timeout,
};

/// A line of the watch at that index or, at its end, `None`.
type Line = (usize, Option<String>);

struct MergedWatch {
    fleet: Arc<Fleet>,
    changes: watch::Receiver<()>,
    scope: Scope,
    path: ResourcePath,
    /// The keys of all targets at the start, even those that refused.
    asked: BTreeSet<String>,
    /// Each with the columns of its Table.
    open: Vec<(Target, Vec<Value>)>,
    lines: SelectAll<BoxStream<'static, Line>>,
    versions: Versions,
    columns: Columns,
}

impl Search {
    pub(super) async fn watch(
        &self,
        scope: Scope,
        user: &User,
        request: ResourceRequest,
    ) -> Result<Reply> {
        if is_true(&request.options.send_initial_events) {
            // Clients then fall back to a list and a watch.
            return Err(bad_request("sendInitialEvents is not supported across clusters"));
        }
        let (fleet, mut omissions) = (self.fleet().await?.clone(), Omissions::default());
        let changes = fleet.changes.subscribe();
        let targets = fleet.targets(scope, &request.path, &mut omissions);
        let versions: Versions =
            token::decode(&request.options.resource_version).unwrap_or_default();
        let asked = targets.iter().map(|target| target.key.clone()).collect();
        let opening = stream::iter(&targets)
            .map(|target| self.open(user, &request, target, versions.get(&target.key)));
        let opened: Vec<_> = opening.boxed().buffered(PARALLEL_MEMBERS).collect().await;
        let (mut open, mut lines) = (Vec::new(), SelectAll::new());
        for (target, stream) in targets.into_iter().zip(opened) {
            // A new list would have this member again, so a 410 would only hide the cause.
            if let Some(error) =
                stream.as_ref().err().filter(|_| versions.contains_key(&target.key))
                && let Some(code @ (403 | 405)) = error.code()
            {
                let status = StatusCode::from_u16(code).unwrap_or(StatusCode::FORBIDDEN);
                return Err(Refusal(status, format!("{}: {error}", target.cluster())));
            }
            let Some(stream) = omissions.take(target.cluster(), stream) else { continue };
            let index = open.len();
            lines.push(
                stream.map(Some).chain(stream::iter([None])).map(move |line| (index, line)).boxed(),
            );
            open.push((target, Vec::new()));
        }
        // The client still holds those members' objects, and only a new list takes them away.
        let lost = Vec::from_iter(
            versions.keys().filter(|key| open.iter().all(|(own, _)| own.key != **key)),
        );
        if !lost.is_empty() {
            return Err(Refusal(StatusCode::GONE, dropped_out(lost)));
        }
        let (path, columns) = (request.path, Columns::default());
        let merged =
            MergedWatch { fleet, changes, scope, path, asked, open, lines, versions, columns };
        let events = stream::unfold(Some(merged), |merged| async {
            let mut merged = merged?;
            let event = merged.next().await?;
            Some((format!("{event}\n"), (event["type"] != "ERROR").then_some(merged)))
        });
        let seconds = request.options.timeout_seconds.parse().ok().filter(|seconds| *seconds > 0);
        // With no member to end it, it must still end.
        let end =
            tokio::time::sleep(std::time::Duration::from_secs(seconds.unwrap_or(3600u32).into()));
        omissions.reply(streamed(events.take_until(end)))
    }

    async fn open(
        &self,
        user: &User,
        request: &ResourceRequest,
        target: &Target,
        version: Option<&String>,
    ) -> Result<BoxStream<'static, String>, Error> {
        let parameters = [
            ("watch", "true"),
            ("resourceVersion", version.map_or("", String::as_str)),
            ("allowWatchBookmarks", &request.options.allow_watch_bookmarks),
            ("timeoutSeconds", &request.options.timeout_seconds),
        ];
        let member = self.clients.member(target.cluster(), user)?;
        let path = request.collection(&target.namespace, &parameters)?;
        let lines = within_timeout(member.get_stream(&path, &request.accept)).await?;
        Ok(lines.scan((), |(), line| std::future::ready(line.ok())).boxed())
    }
}

fn dropped_out(keys: Vec<&String>) -> String {
    format!(
        "the watch has lost {}, so list again",
        first_few(keys.iter().map(|key| token::cluster_of(key)))
    )
}

impl MergedWatch {
    /// `None` ends the watch. The client resumes it, and so gets a member that is new or was cut off.
    async fn next(&mut self) -> Option<Value> {
        loop {
            tokio::select! {
                Some((index, line)) = self.lines.next() => return self.event(index, &line?),
                changed = self.changes.changed() => changed.ok()?,
            }
            let targets = self.fleet.targets(self.scope, &self.path, &mut Omissions::default());
            let current = BTreeSet::from_iter(targets.into_iter().map(|target| target.key));
            let lost = Vec::from_iter(
                self.open.iter().map(|(own, _)| &own.key).filter(|key| !current.contains(*key)),
            );
            if !lost.is_empty() {
                let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": dropped_out(lost)});
                return Some(json!({"type": "ERROR", "object": status}));
            }
            current.is_subset(&self.asked).then_some(())?;
        }
    }

    fn event(&mut self, index: usize, line: &str) -> Option<Value> {
        let mut event = nesting::parse_value(line).ok()?;
        let (target, own_columns) = self.open.get_mut(index)?;
        if event["type"] == "ERROR" {
            return Some(event);
        }
        let is_bookmark = event["type"] == "BOOKMARK";
        let object = event.get_mut("object")?;
        let version = object.pointer_mut("/metadata/resourceVersion")?;
        self.versions.insert(target.key.clone(), version.as_str()?.into());
        *version = token::encode(&self.versions).into();
        if !is_bookmark {
            self.columns.adopt(object, own_columns, target.cluster());
        }
        Some(event)
    }
}
