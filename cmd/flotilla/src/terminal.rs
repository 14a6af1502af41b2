//! Output.

use std::{
    ffi::OsStr,
    fmt::Display,
    io::{self, Write},
};

use comfy_table::{Table, presets};
use serde_json::Value;

/// Prints a line. Unlike `println!`, it survives a reader that has gone away.
pub fn say(line: impl Display) {
    let _ = try_say(line);
}

pub fn try_say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// Prints a line that is for people, and no part of the output.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A failure about which nothing more need be said.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
pub struct Reported;

pub fn table<const COLUMNS: usize>(headings: [&str; COLUMNS]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings);
    table
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn render(self, document: &Value) -> anyhow::Result<String> {
        // Each value stays on one line, as scripts expect.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(document)?,
            Self::Yaml => {
                serde_saphyr::to_string_with_options(document, options)?.trim_end().into()
            }
        })
    }
}

/// Text from a member or a script, made safe to print on one line.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// One word of a shell command.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let text = word.as_ref().to_string_lossy().into_owned();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
