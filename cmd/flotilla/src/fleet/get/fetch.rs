//! Listing and watching in one cluster.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use flotilla_control::{Backoff, Error, Query, Resource, discovery::Catalog, nesting};
use flotilla_link::one_line;
use futures::{StreamExt, future::join_all};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::mpsc::Sender, time::sleep};

use super::{Args, Source, targets::Target};
use crate::terminal::note;

const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1,application/json";
const JSON: &str = "application/json";
const PAGE_SIZE: &str = "500";
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(15) };

pub enum FetchEvent<'a> {
    Batch(Batch<'a>),
    /// The cluster serves the target's type.
    Served(&'a Target),
    Failed(&'a Source, String),
    /// The cluster's initial list has ended or failed.
    Listed,
}

/// Objects of one kind from one cluster.
#[derive(Clone)]
pub struct Batch<'a> {
    pub source: &'a Source,
    pub target: &'a Target,
    pub resource: Resource,
    pub columns: Arc<[Column]>,
    /// As in a watch event.
    pub change: String,
    pub rows: Vec<Row>,
}

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(default)]
    pub priority: i32,
}

#[derive(Clone, Deserialize)]
pub struct Row {
    #[serde(default)]
    pub cells: Vec<Value>,
    /// In a table, just its metadata.
    #[serde(default)]
    pub object: Value,
}

pub struct Fetcher<'a> {
    pub args: &'a Args,
    pub query: &'a Query,
    pub as_table: bool,
    pub events: Sender<FetchEvent<'a>>,
}

/// One target in one cluster, and how far it has been read.
struct TargetStream<'a> {
    source: &'a Source,
    target: &'a Target,
    resource: Resource,
    columns: Arc<[Column]>,
    version: String,
}

impl<'a> Fetcher<'a> {
    /// While watching, a cluster that fails is tried again, and then listed anew.
    pub async fn run(&self, source: &'a Source, targets: &'a [Target]) {
        let (mut failures, mut last_problem) = (0, String::new());
        for attempt in 0_u64.. {
            let listed = self.list_all(source, targets).await;
            if attempt == 0 {
                self.send(FetchEvent::Listed).await;
            }
            let error = match listed {
                Ok(streams) if streams.is_empty() || !self.args.is_watching() => return,
                Ok(mut streams) => {
                    (failures, last_problem) = (0, String::new());
                    let follows = streams.iter_mut().map(|stream| Box::pin(self.follow(stream)));
                    futures::future::select_all(follows).await.0
                }
                Err(error) => error,
            };
            // 410 Gone means only that the watch fell behind.
            if code(&error) != Some(410) && last_problem != error.to_string() {
                last_problem = error.to_string();
                self.send(FetchEvent::Failed(source, last_problem.clone())).await;
            }
            if is_hopeless(&error) || !self.args.is_watching() {
                return;
            }
            sleep(RETRY.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn send(&self, event: FetchEvent<'a>) {
        // A send fails only if the printer has stopped, and then this task stops too.
        let _ = self.events.send(event).await;
    }

    fn accept(&self) -> &'static str {
        if self.as_table { TABLE } else { JSON }
    }

    async fn list_all(
        &self,
        source: &'a Source,
        targets: &'a [Target],
    ) -> Result<Vec<TargetStream<'a>>> {
        let catalog = self.args.timed(Catalog::fetch(&source.client)).await?;
        let mut streams = Vec::new();
        for target in targets {
            let resources = catalog.resolve(&target.kind);
            if let Some(version) = catalog.unreadable.first().filter(|_| resources.is_empty()) {
                let problem =
                    format!("{} cannot be read, and may hold {:?}", one_line(version), target.kind);
                note(format_args!("warning: {}: {problem}", source.name()));
            }
            for resource in resources {
                self.send(FetchEvent::Served(target)).await;
                let (resource, columns, version) =
                    (resource.clone(), Arc::default(), String::new());
                streams.push(TargetStream { source, target, resource, columns, version });
            }
        }
        let lists = join_all(streams.iter_mut().map(|stream| self.list(stream))).await;
        let mut listed = Vec::new();
        for (stream, list) in streams.into_iter().zip(lists) {
            match list {
                Ok(()) => listed.push(stream),
                // If one kind is forbidden, the others are still listed.
                Err(error) if is_hopeless(&error) => {
                    self.send(FetchEvent::Failed(source, error.to_string())).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(listed)
    }

    fn path(&self, stream: &TargetStream, parameters: &[(&str, &str)]) -> Result<String> {
        let mut query = self.query.clone();
        if let Some(name) = &stream.target.name {
            if stream.resource.is_namespaced && query.namespace.is_empty() {
                bail!(NeedsNamespace);
            }
            if !self.args.is_watching() && self.args.sort_by.is_none() {
                return Ok(stream.resource.object_path(&query.namespace, name)?);
            }
            query.fields = Query::named("", name).fields;
        }
        Ok(stream.resource.query_path(&query, parameters)?)
    }

    async fn list(&self, stream: &mut TargetStream<'a>) -> Result<()> {
        let mut next = String::new();
        loop {
            let whole = if self.as_table && self.args.sort_by.is_some() { "Object" } else { "" };
            let path = self.path(
                stream,
                &[("limit", PAGE_SIZE), ("continue", &next), ("includeObject", whole)],
            )?;
            let request = stream.source.client.get_json(&path, self.accept());
            let page: Value = match (self.args.timed(request).await, &stream.target.name) {
                (Err(error), Some(name)) if error.is_absent(name) => return Ok(()),
                (page, _) => page?,
            };
            next = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            let batch = stream.read(page, "ADDED")?;
            if !self.args.watch_only {
                self.send(FetchEvent::Batch(batch)).await;
            }
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns only when the watch fails.
    async fn follow(&self, stream: &mut TargetStream<'a>) -> anyhow::Error {
        loop {
            if let Err(error) = self.watch(stream).await {
                return error;
            }
            sleep(RETRY.first).await;
        }
    }

    async fn watch(&self, stream: &mut TargetStream<'a>) -> Result<()> {
        let path = self.path(stream, &[("watch", "true"), ("resourceVersion", &stream.version)])?;
        let request = stream.source.client.get_stream(&path, self.accept());
        let mut lines = self.args.timed(request).await?;
        while let Some(line) = lines.next().await {
            let mut event: Value = nesting::parse(&line.context("the watch was cut")?)?;
            let object = event.get_mut("object").map(Value::take).unwrap_or_default();
            match event["type"].as_str().unwrap_or_default() {
                "ERROR" => bail!(Error::from(kube::Error::Api(serde_json::from_value(object)?))),
                change => self.send(FetchEvent::Batch(stream.read(object, change)?)).await,
            }
        }
        Ok(())
    }
}

fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref().and_then(Error::code)
}

fn is_hopeless(error: &anyhow::Error) -> bool {
    matches!(code(error), Some(400..=405)) || error.is::<NeedsNamespace>()
}

#[derive(Debug, thiserror::Error)]
#[error("an object is found by name in one namespace only; replace -A with -n")]
struct NeedsNamespace;

impl<'a> TargetStream<'a> {
    /// Takes in a table, a list or one object.
    fn read(&mut self, reply: Value, change: &str) -> Result<Batch<'a>> {
        self.version = reply["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
        let is_collection = reply["metadata"]["name"].is_null();
        let Value::Object(mut reply) = reply else { bail!("the answer is not an object") };
        let mut take = |field: &str| {
            reply.remove(field).filter(|value| !value.is_null()).unwrap_or(Value::Array(Vec::new()))
        };
        let (rows, objects): (Vec<Row>, Vec<Value>) = match is_collection {
            false => (Vec::new(), vec![reply.into()]),
            true => {
                // In a watch, only the first event has the column definitions.
                let columns: Vec<Column> = serde_json::from_value(take("columnDefinitions"))?;
                if !columns.is_empty() {
                    self.columns = columns.into();
                }
                (serde_json::from_value(take("rows"))?, serde_json::from_value(take("items"))?)
            }
        };
        let objects = objects.into_iter().map(|object| Row { cells: Vec::new(), object });
        Ok(Batch {
            source: self.source,
            target: self.target,
            resource: self.resource.clone(),
            columns: self.columns.clone(),
            change: change.into(),
            rows: rows.into_iter().chain(objects).filter(|row| row.object.is_object()).collect(),
        })
    }
}
