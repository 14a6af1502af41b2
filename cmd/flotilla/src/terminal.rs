//! Output.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fmt::Display,
    io::{self, Write},
};

use comfy_table::{Table, presets};
use flotilla_link::message::{escape, is_bidi_control};
use serde::Serialize;
use serde_json::Value;

/// Prints a line. Unlike `println!`, it survives a reader that has gone away.
pub fn say(line: impl Display) {
    let _ = try_say(line);
}

pub fn try_say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape(&line.to_string(), is_bidi_control))
}

/// Prints a line that is for people, and no part of the output.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&line.to_string(), is_bidi_control));
}

/// A failure that has already been reported, so no message is printed.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
pub struct AlreadyReported;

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
    pub fn print(self, report: &impl Serialize) -> anyhow::Result<()> {
        self.render(&serde_json::to_value(report)?).map(say)
    }

    pub fn render(self, document: &Value) -> anyhow::Result<String> {
        Ok(match self {
            // serde_json leaves the control characters above ASCII as they are.
            Self::Json => escape(&serde_json::to_string_pretty(document)?, |c| {
                is_bidi_control(c) || (c.is_control() && c != '\n')
            }),
            Self::Yaml => yaml(document)?,
        })
    }
}

fn yaml(document: &Value) -> anyhow::Result<String> {
    // Each value stays on one line, as scripts expect.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let mut json = document.to_string();
    let controls = BTreeSet::from_iter(json.chars().filter(|c| is_bidi_control(*c)));
    if controls.is_empty() {
        return Ok(serde_saphyr::to_string_with_options(document, options)?.trim_end().into());
    }
    // YAML reads escapes only in double quotes. A NUL before each such character forces that style.
    for c in &controls {
        json = json.replace(*c, &format!("\\u0000{c}"));
    }
    let mut yaml = serde_saphyr::to_string_with_options(&json.parse::<Value>()?, options)?;
    for c in &controls {
        yaml = yaml.replace(&format!("\\0{c}"), &c.to_string());
    }
    Ok(escape(yaml.trim_end(), is_bidi_control))
}

/// Text from a member or a script, made safe to print on one line.
pub fn one_line(text: &str) -> String {
    escape(&text.replace(char::is_control, " "), is_bidi_control)
}

/// One word of a shell command.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    flotilla_insight::phrases::shell_word(&word.as_ref().to_string_lossy())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_output_can_reorder_a_terminals_text_and_data_reads_back_the_same() {
        assert_eq!(one_line("a\u{202e}b\u{1b}"), "a\\u202eb ");
        let document = json!({"key\u{2066}": ["a\u{202e}b", "\0\u{202e}", "\\0\u{202e}\u{9b}"]});
        for format in [Format::Json, Format::Yaml] {
            let text = format.render(&document).unwrap();
            assert!(text.is_ascii(), "{text}");
            assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), document);
        }
    }
}
