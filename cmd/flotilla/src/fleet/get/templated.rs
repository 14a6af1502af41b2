//! The formats that take one of kubectl's template languages: kubectl runs once for each cluster.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::Command,
};

use super::{Args, Source};
use crate::{
    fleet::{Hub, kubectl::Kubectl},
    terminal::{AlreadyReported, note, try_say},
};

/// Each kubectl process takes tens of MiB.
const CONCURRENT_PROCESSES: usize = 16;

pub fn is_format(output: &str) -> bool {
    let languages = ["jsonpath", "custom-columns", "go-template", "template"];
    languages.iter().any(|language| output.starts_with(language))
}

pub async fn run(args: &Args, hub: &Hub, sources: &[Source]) -> Result<()> {
    let kubectl = Kubectl::find(hub).await?;
    let command = |source: &Source| {
        let mut command = Command::from(kubectl.command(source.cluster.as_deref(), "get"));
        command.args(flags(args)).arg("--").args(&args.targets).kill_on_drop(true);
        command
    };
    if let [only] = sources {
        ensure!(
            command(only).status().await.context("cannot run kubectl")?.success(),
            AlreadyReported
        );
        return Ok(());
    }
    let width = sources.iter().map(|source| source.name().len()).max().unwrap_or_default();
    let ask = async |source: &Source| -> Result<bool> {
        let (mut command, name) = (command(source), source.name());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot run kubectl")?;
        let output =
            each_line(child.stdout.take(), |line| try_say(format_args!("{name:width$}   {line}")));
        let errors = each_line(child.stderr.take(), |line| {
            note(format_args!("{name}: {line}"));
            Ok(())
        });
        tokio::try_join!(output, errors).map_err(|_| AlreadyReported)?;
        Ok(child.wait().await?.success())
    };
    let limit = if args.is_watching() { sources.len() } else { CONCURRENT_PROCESSES };
    let outcomes: Vec<_> = stream::iter(sources).map(ask).buffer_unordered(limit).collect().await;
    let successes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
    ensure!(!successes.contains(&false), AlreadyReported);
    Ok(())
}

fn flags(args: &Args) -> Vec<String> {
    let timeout = (!args.is_watching()).then(|| format!("{}ms", args.request_timeout.as_millis()));
    let values = [
        ("output", &args.output),
        ("namespace", &args.namespace),
        ("selector", &args.labels),
        ("field-selector", &args.field_selector),
        ("request-timeout", &timeout),
    ];
    let switches = [
        ("all-namespaces", args.all_namespaces),
        ("watch", args.watch),
        ("watch-only", args.watch_only),
        ("output-watch-events", args.output_watch_events),
        ("ignore-not-found", args.ignore_not_found),
        ("no-headers", args.no_headers),
    ];
    let values =
        values.iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
    let switches = switches.iter().filter(|(_, is_on)| *is_on);
    values.chain(switches.map(|(flag, _)| format!("--{flag}"))).collect()
}

async fn each_line(
    pipe: Option<impl AsyncRead + Unpin>,
    take: impl Fn(&str) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let Some(mut lines) = pipe.map(|pipe| BufReader::new(pipe).split(b'\n')) else { return Ok(()) };
    while let Some(line) = lines.next_segment().await? {
        take(&String::from_utf8_lossy(&line))?;
    }
    Ok(())
}
