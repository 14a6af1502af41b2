//! The formats that take one of kubectl's template languages: kubectl runs once for each cluster.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Context, Result, ensure};

use super::{Args, Source, aligned};
use crate::{
    fleet::{
        Hub,
        kubectl::{Kubectl, each},
    },
    terminal::{AlreadyReported, say, try_say},
};

const CLUSTER: &str = "CLUSTER";

pub fn is_format(output: &str) -> bool {
    let languages = ["jsonpath", "custom-columns", "go-template", "template"];
    languages.iter().any(|language| output.starts_with(language))
}

pub async fn run(args: &Args, hub: &Hub, sources: &[Source]) -> Result<()> {
    let kubectl = Kubectl::find(hub).await?;
    let command = |source: &Source| {
        let mut command = kubectl.command(source.cluster.as_deref(), "get");
        command.args(flags(args)).arg("--").args(&args.targets);
        command
    };
    if let [only] = sources {
        ensure!(
            tokio::process::Command::from(command(only))
                .kill_on_drop(true)
                .status()
                .await
                .context("cannot run kubectl")?
                .success(),
            AlreadyReported
        );
        return Ok(());
    }
    let commands =
        Vec::from_iter(sources.iter().map(|source| (source.name().into(), command(source))));
    let width = sources.iter().map(|source| source.name().len()).max().unwrap_or_default();
    let has_headings =
        !args.no_headers && args.output.iter().any(|format| format.starts_with("custom-columns"));
    let table = RefCell::new(Table::default());
    let print = |cluster: &str, line: &str| match has_headings {
        true if args.is_watching() => {
            table.borrow_mut().add(cluster, line);
            table.borrow_mut().take_lines().into_iter().try_for_each(try_say)
        }
        true => {
            table.borrow_mut().add(cluster, line);
            Ok(())
        }
        false => try_say(format_args!("{cluster:width$}   {line}")),
    };
    let outcome = each(commands, args.is_watching(), print).await;
    table.borrow_mut().take_lines().into_iter().for_each(say);
    outcome
}

/// Several clusters' custom columns, under one row of headings.
#[derive(Default)]
struct Table {
    /// Where each cluster's columns start, in characters.
    starts: HashMap<String, Vec<usize>>,
    headings: Option<Vec<String>>,
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    fn add(&mut self, cluster: &str, line: &str) {
        let (line, is_first) = (Vec::from_iter(line.chars()), !self.starts.contains_key(cluster));
        // kubectl puts at least three spaces between headings.
        let begins =
            |at: &usize| *at == 0 || (line[*at] != ' ' && line[..*at].ends_with(&[' '; 3]));
        let starts = self
            .starts
            .entry(cluster.into())
            .or_insert_with(|| (0..line.len()).filter(begins).collect());
        let ends = starts.iter().skip(1).copied().chain([usize::MAX]);
        let cell = |(start, end): (&usize, usize)| {
            String::from_iter(line.iter().take(end).skip(*start)).trim_end().into()
        };
        let cells = starts.iter().zip(ends).map(cell);
        let row = Vec::from_iter(
            [if is_first { CLUSTER } else { cluster }.into()].into_iter().chain(cells),
        );
        match is_first {
            true if self.starts.len() == 1 => self.headings = Some(row),
            true => {}
            false => self.rows.push(row),
        }
    }

    fn take_lines(&mut self) -> Vec<String> {
        self.rows.sort_by(|one, other| one[0].cmp(&other[0]));
        let rows = Vec::from_iter(self.headings.take().into_iter().chain(self.rows.drain(..)));
        for row in &rows {
            self.widths.resize(row.len().max(self.widths.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().map(|row| aligned(row, &self.widths)).collect()
    }
}

fn flags(args: &Args) -> Vec<String> {
    let timeout = (!args.is_watching()).then(|| format!("{}ms", args.request_timeout.as_millis()));
    let values = [
        ("output", &args.output),
        ("namespace", &args.namespace),
        ("selector", &args.labels),
        ("field-selector", &args.field_selector),
        ("sort-by", &args.sort_by),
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
