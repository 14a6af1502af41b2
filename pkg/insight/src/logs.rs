//! The end of a container's log, followed through the cluster proxy.

use std::{collections::VecDeque, time::Duration};

use flotilla_control::{Client, Resource, Result, path_segment};
use flotilla_link::message::abridge;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use tokio::{
    sync::watch::Sender,
    time::{sleep, timeout},
};

use crate::subscriptions::{Subscriptions, fail};

pub const MAX_LINES: usize = 200;
const MAX_LINE_CHARS: usize = 2000;
/// A log ends with its container, which may be started again.
const REOPEN_DELAY: Duration = Duration::from_secs(5);
/// A stream is authorized only as it opens, and a dead one looks like a quiet one.
const STREAM_LIFETIME: Duration = Duration::from_secs(30);

type Lines = VecDeque<String>;

/// The last lines so far. Each new one is a change.
pub async fn tail(
    subscriptions: &Subscriptions,
    member: Client,
    namespace: &str,
    pod: &str,
    container: &str,
) -> Result<Lines> {
    let (pod, container) =
        (Resource::of::<Pod>().object_path(namespace, pod)?, path_segment(container)?);
    let path = format!("{pod}/log?follow=true&tailLines={MAX_LINES}&container={container}");
    let key = format!("{}{path}", member.base());
    let produce = |sender| async move {
        loop {
            match timeout(STREAM_LIFETIME, follow(&member, &path, &sender)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => fail(&sender, error),
                Err(_) => continue,
            }
            sleep(REOPEN_DELAY).await;
        }
    };
    subscriptions.get(key, REOPEN_DELAY, produce).await
}

async fn follow(member: &Client, path: &str, sender: &Sender<Option<Result<Lines>>>) -> Result<()> {
    let mut chunks = member.get_stream(path, "*/*").await?.ready_chunks(MAX_LINES);
    let mut lines = Lines::new();
    if !matches!(*sender.borrow(), Some(Ok(_))) {
        sender.send_replace(Some(Ok(Lines::new())));
    }
    while let Some(chunk) = chunks.next().await {
        for line in chunk {
            lines.push_back(abridge(line?.trim_end(), MAX_LINE_CHARS));
        }
        lines.drain(..lines.len().saturating_sub(MAX_LINES));
        sender.send_replace(Some(Ok(lines.clone())));
    }
    Ok(())
}
