//! One page of a list that runs through the members in order of their names.

use flotilla_control::{Error, nesting};
use futures::{StreamExt, future::join_all, stream};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Scope, streamed,
    table::Columns,
    token::{self, Versions},
};
use crate::{
    PARALLEL_MEMBERS, Refusal, Reply, ResourceRequest, Result, Search, User, bad_request,
    entry::annotate, members::Target, omissions::Omissions, within_timeout,
};

/// A page is held in memory until it is complete, since its warnings go first.
const MAX_PAGE_BYTES: usize = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Continue {
    /// Those of the first page. A member that is not among them has no part in this list.
    rv: Versions,
    cluster: String,
    #[serde(rename = "continue")]
    next: String,
}

/// One member's page.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MemberPage {
    api_version: String,
    kind: String,
    metadata: kube::core::ListMeta,
    column_definitions: Option<Vec<Value>>,
    #[serde(alias = "rows")]
    items: Option<Vec<Box<RawValue>>>,
}

impl MemberPage {
    fn len(&self) -> usize {
        self.items.as_ref().map_or(0, Vec::len)
    }
}

#[derive(Default)]
struct Page {
    /// The apiVersion and the kind, as the first member gave them.
    types: Option<(String, String)>,
    columns: Columns,
    items: Vec<String>,
    bytes: usize,
    versions: Versions,
}

impl Page {
    fn add(&mut self, target: &Target, page: MemberPage) {
        self.note(target, &page);
        let items =
            page.items.iter().flatten().filter_map(|item| nesting::parse_value(item.get()).ok());
        let mut items = Vec::from_iter(items);
        match &page.column_definitions {
            Some(columns) => self.columns.join(columns, &mut items, target.cluster()),
            None => items.iter_mut().for_each(|item| annotate(item, target.cluster())),
        }
        for item in items {
            let text = format!("{}{item}", if self.items.is_empty() { "" } else { "," });
            self.bytes += text.len();
            self.items.push(text);
        }
    }

    fn note(&mut self, target: &Target, page: &MemberPage) {
        self.types.get_or_insert_with(|| (page.api_version.clone(), page.kind.clone()));
        let version = || page.metadata.resource_version.clone().unwrap_or_default();
        self.versions.entry(target.key.clone()).or_insert_with(version);
    }
}

impl Search {
    pub(super) async fn list(
        &self,
        scope: Scope,
        user: &User,
        request: &ResourceRequest,
    ) -> Result<Reply> {
        let (fleet, mut omissions) = (self.fleet().await?, Omissions::default());
        let mut targets = fleet.targets(scope, &request.path, &mut omissions);
        let resumed: Option<Continue> = token::decode_continue(&request.options.next)?;
        let is_first = resumed.is_none();
        let Continue { rv, cluster: start, next: mut member_token } = resumed.unwrap_or_default();
        if !is_first {
            targets.retain(|target| rv.contains_key(&target.key));
            let position = targets.iter().position(|target| target.key == start);
            let position = position.filter(|_| targets.len() == rv.len());
            targets.drain(..position.ok_or_else(|| expired("a cluster has dropped out"))?);
            omissions = Omissions::default();
        }
        let limit = usize::try_from(request.options.limit).ok().filter(|limit| *limit > 0);
        let (mut page, mut next) = (Page { versions: rv, ..Page::default() }, None);
        // What is fetched beyond the page's end is wasted, so it asks more members only as they prove small.
        let (mut done, mut width) = (0, if limit.is_some() { 1 } else { PARALLEL_MEMBERS });
        let room = |page: &Page| limit.map(|limit| limit.saturating_sub(page.items.len()));
        while next.is_none() && done < targets.len() {
            let (batch, first_token) = (
                &targets[done..targets.len().min(done + width)],
                std::mem::take(&mut member_token),
            );
            // Only a batch of one follows a member's token.
            let fetches = batch
                .iter()
                .map(|target| self.fetch(user, request, target, room(&page), &first_token));
            for (target, mut fetched) in batch.iter().zip(join_all(fetches).await) {
                if room(&page) == Some(0) {
                    next = Some((target.key.clone(), String::new()));
                    break;
                }
                if fetched
                    .as_ref()
                    .is_ok_and(|own| room(&page).is_some_and(|room| own.len() > room))
                {
                    fetched = self.fetch(user, request, target, room(&page), &first_token).await;
                }
                done += 1;
                if let Some(error) = fetched.as_ref().err().filter(|_| !is_first) {
                    return Err(expired(&format!("{}: {error}", target.cluster())));
                }
                let Some(fetched) = omissions.take(target.cluster(), fetched) else { continue };
                next = fetched
                    .metadata
                    .continue_
                    .clone()
                    .filter(|own| !own.is_empty())
                    .map(|own| (target.key.clone(), own));
                page.add(target, fetched);
                if page.bytes > MAX_PAGE_BYTES {
                    return Err(bad_request(format!(
                        "the list has over {} MiB; ask for it in pages, with limit",
                        MAX_PAGE_BYTES >> 20
                    )));
                }
                if next.is_some() {
                    break;
                }
            }
            if next.is_none() && room(&page) == Some(0) {
                next = targets.get(done).map(|target| (target.key.clone(), String::new()));
            }
            width = PARALLEL_MEMBERS.min(width * 4);
        }
        if is_first && next.is_some() {
            // A client watches from the first page's version, so that must cover the members still to come.
            let rest = stream::iter(&targets[done..])
                .map(|target| self.fetch(user, request, target, Some(1), ""));
            let rest: Vec<_> = rest.boxed().buffered(PARALLEL_MEMBERS).collect().await;
            for (target, fetched) in targets[done..].iter().zip(rest) {
                omissions.take(target.cluster(), fetched).inspect(|own| page.note(target, own));
            }
            next = next.filter(|(key, _)| page.versions.contains_key(key)).or_else(|| {
                let answering =
                    targets[done..].iter().find(|own| page.versions.contains_key(&own.key));
                answering.map(|target| (target.key.clone(), String::new()))
            });
        }

        let Page { types, columns, items, versions, .. } = page;
        let unasked = || {
            (
                request.path.api_version.clone(),
                format!("{}List", fleet.registered_kind(&request.path).unwrap_or_default()),
            )
        };
        let (api_version, kind) = types.unwrap_or_else(unasked);
        let mut head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"resourceVersion": token::encode(&versions)}});
        if let Some((cluster, next)) = next {
            head["metadata"]["continue"] =
                token::encode(&Continue { rv: versions, cluster, next }).into();
        }
        let list = if kind == "Table" { "rows" } else { "items" };
        if kind == "Table" {
            head["columnDefinitions"] = columns.definitions();
        }
        let head =
            format!("{},\"{list}\":[", head.to_string().strip_suffix('}').unwrap_or_default());
        let chunks = stream::iter([head].into_iter().chain(items).chain(["]}".into()]));
        omissions.reply(streamed(chunks.ready_chunks(100).map(|some| some.concat())))
    }

    async fn fetch(
        &self,
        user: &User,
        request: &ResourceRequest,
        target: &Target,
        limit: Option<usize>,
        next: &str,
    ) -> Result<MemberPage, Error> {
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        let path =
            request.collection(&target.namespace, &[("limit", &limit), ("continue", next)])?;
        let member = self.clients.member(target.cluster(), user)?;
        Ok(serde_json::from_str(&within_timeout(member.get(&path, &request.accept)).await?)?)
    }
}

/// Clients start their list again after this.
fn expired(why: &str) -> Refusal {
    Refusal(StatusCode::GONE, format!("the list cannot be continued, so start it again: {why}"))
}
