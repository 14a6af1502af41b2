//! `flotilla logs` without a cluster: one kubectl for each cluster that runs the workload.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use flotilla_insight::diagnosis::pod_selector;

use super::{
    Hub,
    kubectl::{Kubectl, each},
};
use crate::terminal::try_say;

/// kubectl's own limit, 5 Pods, is too low for a whole workload.
const MAX_STREAMS: u32 = 200;

pub async fn run(hub: &Hub, mut arguments: Vec<OsString>) -> Result<()> {
    let words = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy().into_owned()));
    let is_workload = |word: &String| {
        let kind = word.split_once('/').map(|(kind, _)| kind);
        kind.is_some_and(|kind| {
            !kind.contains('=') && !kind.starts_with('-') && !["po", "pod", "pods"].contains(&kind)
        })
    };
    let position = words.iter().position(is_workload);
    let position = position.context(
        "Pods run only in members; name one with -C, or name a workload, such as deploy/web",
    )?;
    let namespace = namespace(&words).unwrap_or(&hub.route.config.default_namespace);
    let (id, template) = hub.template(&words[position], namespace).await?;
    let selector = pod_selector(&template).with_context(|| format!("{id} selects no Pods"))?;
    let clusters = hub.clusters_with(&id).await?;
    ensure!(!clusters.is_empty(), "{id} is in no cluster; `flotilla explain` says why");

    arguments[position] = format!("--selector={selector}").into();
    let kubectl = Kubectl::find(hub).await?;
    let command = |cluster: &String| {
        let mut command = kubectl.command(Some(cluster), "logs");
        // The user's own flags come later, and so win.
        command.args([
            "--prefix",
            "--tail=-1",
            "--ignore-errors",
            &format!("--max-log-requests={MAX_STREAMS}"),
        ]);
        command.args(&arguments);
        (cluster.clone(), command)
    };
    let is_following = words.iter().any(|word| word == "-f" || word.starts_with("--follow"));
    let print = |cluster: &str, line: &str| match line.strip_prefix("[pod/") {
        Some(rest) => try_say(format_args!("[{cluster}/{rest}")),
        None => try_say(format_args!("[{cluster}] {line}")),
    };
    each(clusters.iter().map(command).collect(), is_following, print).await
}

fn namespace(words: &[String]) -> Option<&str> {
    words.iter().enumerate().rev().find_map(|(index, word)| match word.as_str() {
        "-n" | "--namespace" => words.get(index + 1).map(String::as_str),
        word => word
            .strip_prefix("--namespace=")
            .or(word.strip_prefix("-n="))
            .or(word.strip_prefix("-n")),
    })
}
