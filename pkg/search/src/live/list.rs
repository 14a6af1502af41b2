//! One page of a list that runs through the members in order of their names.

use std::sync::Arc;

use flotilla_control::{ByteLimit, Error, nesting};
use flotilla_link::Body;
use futures::{StreamExt, future::join_all, stream};
use http::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Scope, streamed_list,
    table::Columns,
    token::{self, Versions},
};
use crate::{
    Clients, PARALLEL_MEMBERS, Refusal, Reply, ResourceRequest, Result, Search, User, bad_request,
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
    versions: Versions,
    /// The target at which the next page starts, and that member's own token.
    next: Option<(String, String)>,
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
            self.items.push(format!("{}{item}", if self.items.is_empty() { "" } else { "," }));
        }
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.next = token.map(|token| (target.key.clone(), token));
    }

    fn note(&mut self, target: &Target, page: &MemberPage) {
        self.types.get_or_insert_with(|| (page.api_version.clone(), page.kind.clone()));
        let version = || page.metadata.resource_version.clone().unwrap_or_default();
        self.versions.entry(target.key.clone()).or_insert_with(version);
    }

    fn continue_at(&mut self, target: Option<&Target>) {
        self.next = target.map(|target| (target.key.clone(), String::new()));
    }

    /// `unasked` gives the apiVersion and the kind of a list to which no member has contributed.
    fn into_response(self, unasked: impl FnOnce() -> (String, String)) -> Response<Body> {
        let Self { types, columns, items, versions, next } = self;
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
        streamed_list(&head, list, stream::iter(items).ready_chunks(100).map(|some| some.concat()))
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
        let lister = Lister {
            clients: &self.clients,
            user,
            request,
            bytes: Arc::new(ByteLimit::new(MAX_PAGE_BYTES)),
        };
        let mut page = Page::default();
        if let Some(Continue { rv, cluster, next }) = token::decode_continue(&request.options.next)?
        {
            targets.retain(|target| rv.contains_key(&target.key));
            let start = targets.iter().position(|target| target.key == cluster);
            let start = start.filter(|_| targets.len() == rv.len());
            let start = start.ok_or_else(|| expired("a cluster has dropped out"))?;
            // The first page has named those that the list lacks.
            omissions = Omissions::default();
            page.versions = rv;
            lister.fill(&mut page, &targets[start..], next, &mut omissions).await?;
        } else {
            let asked = lister.fill(&mut page, &targets, String::new(), &mut omissions).await?;
            if page.next.is_some() {
                lister.add_versions(&mut page, &targets[asked..], &mut omissions).await;
            }
        }
        omissions.reply(page.into_response(|| {
            let kind = fleet.registered_kind(&request.path).unwrap_or_default();
            (request.path.api_version.clone(), format!("{kind}List"))
        }))
    }
}

/// Fetches the members' pages for one request.
struct Lister<'a> {
    clients: &'a Clients,
    user: &'a User,
    request: &'a ResourceRequest,
    bytes: Arc<ByteLimit>,
}

impl Lister<'_> {
    /// `token` is the first target's own. Returns how many targets the page covers.
    async fn fill(
        &self,
        page: &mut Page,
        targets: &[Target],
        mut token: String,
        omissions: &mut Omissions,
    ) -> Result<usize> {
        let limit = usize::try_from(self.request.options.limit).ok().filter(|limit| *limit > 0);
        let room = |page: &Page| limit.map(|limit| limit.saturating_sub(page.items.len()));
        let is_full = |page: &Page| page.next.is_some() || room(page) == Some(0);
        // What is fetched beyond the page's end is wasted, so it asks more members only as they prove small.
        let mut width = if limit.is_some() || !token.is_empty() { 1 } else { PARALLEL_MEMBERS };
        let mut done = 0;
        while !is_full(page) && done < targets.len() {
            let batch = &targets[done..targets.len().min(done + width)];
            let fetches = batch.iter().map(|target| self.fetch(target, room(page), &token));
            for (target, mut fetched) in batch.iter().zip(join_all(fetches).await) {
                if is_full(page) {
                    break;
                }
                if fetched.as_ref().is_ok_and(|own| room(page).is_some_and(|room| own.len() > room))
                {
                    fetched = self.fetch(target, room(page), &token).await;
                }
                if self.bytes.is_exceeded() {
                    let size = MAX_PAGE_BYTES >> 20;
                    return Err(bad_request(format!(
                        "the list has over {size} MiB; ask for it in pages, with limit"
                    )));
                }
                if let Some(error) =
                    fetched.as_ref().err().filter(|_| page.versions.contains_key(&target.key))
                {
                    return Err(expired(&format!("{}: {error}", target.cluster())));
                }
                if let Some(fetched) = omissions.take(target.cluster(), fetched) {
                    page.add(target, fetched);
                }
                done += 1;
            }
            token.clear();
            width = PARALLEL_MEMBERS.min(width * 4);
        }
        if page.next.is_none() {
            page.continue_at(targets.get(done));
        }
        Ok(done)
    }

    /// A client watches from the first page's version, so that must cover the members still to come.
    async fn add_versions(&self, page: &mut Page, rest: &[Target], omissions: &mut Omissions) {
        let fetches = stream::iter(rest).map(|target| self.fetch(target, Some(1), ""));
        let fetched: Vec<_> = fetches.boxed().buffered(PARALLEL_MEMBERS).collect().await;
        for (target, fetched) in rest.iter().zip(fetched) {
            omissions.take(target.cluster(), fetched).inspect(|own| page.note(target, own));
        }
        if page.next.as_ref().is_some_and(|(key, _)| !page.versions.contains_key(key)) {
            page.continue_at(rest.iter().find(|own| page.versions.contains_key(&own.key)));
        }
    }

    async fn fetch(
        &self,
        target: &Target,
        limit: Option<usize>,
        token: &str,
    ) -> Result<MemberPage, Error> {
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        let path = self
            .request
            .collection(&target.namespace, &[("limit", &limit), ("continue", token)])?;
        let member = self.clients.member(target.cluster(), self.user)?.within(&self.bytes);
        Ok(serde_json::from_str(&within_timeout(member.get(&path, &self.request.accept)).await?)?)
    }
}

/// Clients start their list again after this.
fn expired(why: &str) -> Refusal {
    Refusal(StatusCode::GONE, format!("the list cannot be continued, so start it again: {why}"))
}
