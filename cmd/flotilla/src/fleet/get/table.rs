//! Tables that grow: a late cluster's rows, or a watch's, line up under those already printed.

use std::collections::HashMap;

use flotilla_api::keys::label;
use flotilla_link::one_line;
use serde_json::Value;

use super::{
    Args, Scope,
    fetch::{Batch, Row},
    targets::Target,
};

const GAP: usize = 3;
const NONE: &str = "<none>";

pub struct Tables<'a> {
    args: &'a Args,
    /// Whether names need their kind before them.
    is_mixed: bool,
    /// By headings, which can differ between kinds and between versions of Kubernetes.
    widths: HashMap<Vec<String>, Vec<usize>>,
    last_headings: Option<Vec<String>>,
}

impl<'a> Tables<'a> {
    pub fn new(args: &'a Args, targets: &[Target]) -> Self {
        let is_mixed = targets.iter().any(|target| target.kind != targets[0].kind);
        Self { args, is_mixed, widths: HashMap::new(), last_headings: None }
    }

    pub fn lines(&mut self, batches: &[Batch], is_wide: bool) -> Vec<String> {
        let label = |batch: &Batch| batch.resource.label();
        self.is_mixed |= batches.iter().any(|batch| label(batch) != label(&batches[0]));
        let rows = batches.iter().flat_map(|batch| batch.rows.iter().map(move |row| (batch, row)));
        let rows: Vec<(Vec<_>, Vec<_>)> =
            rows.map(|(batch, row)| self.fields(batch, row, is_wide).into_iter().unzip()).collect();
        for (headings, cells) in &rows {
            let widths =
                self.widths.entry(headings.clone()).or_insert_with(|| vec![0; headings.len()]);
            for ((width, heading), cell) in widths.iter_mut().zip(headings).zip(cells) {
                *width = (*width).max(heading.chars().count()).max(cell.chars().count());
            }
        }
        let mut lines = Vec::new();
        for (headings, cells) in rows {
            let widths = &self.widths[&headings];
            if self.last_headings.as_ref() != Some(&headings) && !self.args.no_headers {
                lines.extend(self.last_headings.is_some().then(String::new));
                lines.push(aligned(&headings, widths));
            }
            lines.push(aligned(&cells, widths));
            self.last_headings = Some(headings);
        }
        lines
    }

    /// Each heading with its cell. A member's text is not trusted with the terminal.
    fn fields(&self, batch: &Batch, row: &Row, is_wide: bool) -> Vec<(String, String)> {
        let (args, metadata) = (self.args, &row.object["metadata"]);
        let mut own: Vec<_> = (batch.columns.iter().zip(&row.cells))
            .filter(|(column, _)| is_wide || column.priority == 0)
            .map(|(column, cell)| (column.name.to_uppercase(), text(cell)))
            .collect();
        if own.is_empty() {
            own.push(("NAME".into(), text(&metadata["name"])));
        }
        let name = own.iter_mut().find(|(heading, _)| heading == "NAME");
        if let Some((_, name)) = name.filter(|_| self.is_mixed) {
            *name = format!("{}/{name}", batch.resource.label());
        }
        if args.scope() != Scope::Karmada {
            let adoption = match &batch.source.cluster {
                Some(_) if metadata["labels"][label::MANAGED] == "true" => "Y",
                Some(_) => "N",
                None => "-",
            };
            own.insert(1, ("CLUSTER".into(), batch.source.name().into()));
            own.push(("ADOPTION".into(), adoption.into()));
        }
        if args.all_namespaces && batch.resource.is_namespaced {
            own.insert(0, ("NAMESPACE".into(), text(&metadata["namespace"])));
        }
        if args.output_watch_events {
            own.insert(0, ("EVENT".into(), batch.change.clone()));
        }
        if args.show_labels {
            own.push(("LABELS".into(), labels(&metadata["labels"])));
        }
        own.into_iter().map(|(heading, cell)| (one_line(&heading), one_line(&cell))).collect()
    }
}

fn text(cell: &Value) -> String {
    match cell {
        Value::Null => NONE.into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn labels(labels: &Value) -> String {
    let labels = labels.as_object().into_iter().flatten();
    let pairs = labels.map(|(key, value)| format!("{key}={}", text(value)));
    pairs.reduce(|list, pair| format!("{list},{pair}")).unwrap_or(NONE.into())
}

pub fn aligned(cells: &[String], widths: &[usize]) -> String {
    let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width + GAP));
    String::from_iter(padded).trim_end().into()
}
