//! `docs/cli.md`, which is generated from the commands' own help.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fmt::Write,
    fs,
    path::Path,
};

use clap::{Arg, Command, CommandFactory};

const INTRODUCTION: &str = "# Commands

This page is generated from the program's help by `hack/generate.sh`. A flag shown as `--name[=BOOL]` is a switch,
which also takes `=true` and `=false`. Each command takes `--help`, and `FLOTILLA_LOG=debug` gives a more detailed log.
";

fn leaves(command: &Command, path: String) -> Vec<(String, &Command)> {
    if !command.has_subcommands() {
        return vec![(path, command)];
    }
    let inner = command
        .get_subcommands()
        .filter(|child| child.get_name() != "help" && !child.is_hide_set());
    inner.flat_map(|child| leaves(child, format!("{path} {}", child.get_name()))).collect()
}

fn row(flag: &Arg) -> String {
    let short = flag.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let mut help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let values = flag.get_possible_values();
    let takes_values = flag.get_action().takes_values();
    if takes_values && !flag.is_hide_possible_values_set() && !values.is_empty() {
        let names = Vec::from_iter(values.iter().map(|value| value.get_name()));
        write!(help, " [one of: {}]", names.join(", ")).unwrap();
    }
    let shows_default = takes_values && !flag.is_hide_default_value_set();
    for value in flag.get_default_values().iter().filter(|_| shows_default) {
        write!(help, " [default: {}]", value.display()).unwrap();
    }
    if let Some(variable) = flag.get_env() {
        write!(help, " [env: {}]", variable.display()).unwrap();
    }
    let help = help.trim().replace('|', r"\|").replace('<', "&lt;");
    format!("| {short}`{}` | {help} |\n", flag.to_string().replace(['<', '>'], ""))
}

fn table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let shown = flags.filter(|arg| !arg.is_hide_set() && arg.get_id() != "help");
    let rows = String::from_iter(shown.map(row));
    if rows.is_empty() { rows } else { format!("| Argument | Meaning |\n|---|---|\n{rows}\n") }
}

fn page() -> String {
    let mut cli = crate::Cli::command();
    cli.build();
    let (mut index, mut sections) = (String::new(), String::new());
    // Flags that many commands share have a heading in the help, and are listed once.
    let mut shared = BTreeMap::new();
    for (path, command) in leaves(&cli, "flotilla".into()) {
        let about = command.get_about().unwrap();
        let name = &path["flotilla ".len()..];
        writeln!(index, "| [`{name}`](#{}) | {about} |", path.replace(' ', "-")).unwrap();
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
        write!(sections, "## {path}\n\n```text\n{usage}\n```\n\n").unwrap();
        let under =
            |heading| command.get_arguments().filter(move |arg| arg.get_help_heading() == heading);
        let headings = command.get_arguments().filter_map(Arg::get_help_heading);
        let (mut own, mut links) = (Vec::from_iter(under(None)), Vec::new());
        for heading in BTreeSet::from_iter(headings) {
            let (flags, name) = (table(under(Some(heading))), heading.to_lowercase());
            if *shared.entry(heading).or_insert_with(|| flags.clone()) == flags {
                links.push(format!("[{name}](#{})", name.replace(' ', "-")));
            } else {
                own.extend(under(Some(heading)));
            }
        }
        sections += &table(own.into_iter());
        if !links.is_empty() {
            write!(sections, "It takes the flags for {}.\n\n", links.join(" and ")).unwrap();
        }
        command.get_after_help().iter().for_each(|text| write!(sections, "{text}\n\n").unwrap());
    }
    let shared =
        String::from_iter(shared.iter().map(|(heading, flags)| format!("## {heading}\n\n{flags}")));
    let sections = sections.trim_end();
    format!("{INTRODUCTION}\n| Command | What it does |\n|---|---|\n{index}\n{shared}{sections}\n")
}

#[test]
fn the_reference_is_current() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/cli.md");
    if env::var_os("FLOTILLA_GENERATE").is_some() {
        fs::write(&file, page()).unwrap();
    }
    let stored = fs::read_to_string(file).unwrap();
    assert!(stored == page(), "docs/cli.md is stale: run hack/generate.sh");
}
