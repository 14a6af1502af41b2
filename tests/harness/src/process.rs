//! Running the binary and other programs.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use flotilla_local::process::spawn;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::timeout,
};

use super::{TIMEOUT, assert_contains, bin_dir, block_on, folder, source, take_seat, until_it};

/// The binary, at its most talkative. `arguments` are split at spaces.
pub fn flotilla(arguments: &str) -> Command {
    take_seat();
    let mut command = Command::new(crate::binary());
    command.args(arguments.split_whitespace()).env("FLOTILLA_LOG", "debug");
    command
}

/// The same, with a path as its last argument.
pub fn flotilla_with(arguments: &str, path: &Path) -> Command {
    let mut command = flotilla(arguments);
    command.arg(path);
    command
}

/// The same, on a data directory and with the pinned programs.
pub fn flotilla_in(data_dir: &Path, arguments: &str) -> Command {
    let mut command = flotilla(arguments);
    command.arg("--data-dir").arg(data_dir).arg("--bin-dir").arg(bin_dir());
    command
}

/// Helm, in the repository's root. `arguments` are split at spaces.
pub fn helm(arguments: &str) -> Command {
    let mut command = Command::new(which::which("helm").expect("the tests need Helm 4 on PATH"));
    command.args(arguments.split_whitespace()).current_dir(source(""));
    for variable in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"] {
        command.env(variable, folder("helm"));
    }
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(mut command: Command, input: &str) -> Outcome {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = block_on(async {
        let mut child = spawn(command).await.unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // A program that fails early does not read its input.
        let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
        tokio::join!(feed, timeout(TIMEOUT, child.wait_with_output())).1.unwrap().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Runs a command again until it succeeds.
#[track_caller]
pub fn until_success(command: impl FnMut() -> Outcome) {
    until_it(command, |outcome| outcome.status.success());
}

#[track_caller]
pub fn assert_contains_all(text: &str, expected: &[&str]) {
    for part in expected {
        assert_contains(text, part);
    }
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the command succeeded and printed `expected`.
    #[track_caller]
    pub fn says(self, expected: &str) {
        assert_contains(&self.ok(), expected);
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that the command failed and said `expected`.
    #[track_caller]
    pub fn refused(self, expected: &str) -> String {
        assert!(!self.status.success(), "expected {expected:?}, but it succeeded: {}", self.stdout);
        assert_contains(&self.stderr, expected);
        self.stderr
    }

    /// As [`refused`](Self::refused), in a single line.
    #[track_caller]
    pub fn refused_in_one_line(self, expected: &str) -> String {
        let line = self.refused(expected);
        assert_eq!(line.lines().count(), 1, "{line}");
        line
    }
}

/// A long-running program, with its output in a file. Dropping it kills it.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(mut command: Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: block_on(spawn(command)).unwrap(), log: log.into() }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn until_it_says(&mut self, expected: &str) -> String {
        // The end is looked for first, so that the output is whole if it has come.
        let look = || (self.has_ended(), self.output());
        let (_, output) =
            until_it(look, |(has_ended, output)| *has_ended || output.contains(expected));
        assert_contains(&output, expected);
        output
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        block_on(async { timeout(TIMEOUT, self.child.wait()).await.unwrap().unwrap() })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap()
    }

    /// One figure of `/proc/PID/status`.
    pub fn memory_kib(&self, figure: &str) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.pid().as_raw_nonzero())).unwrap();
        let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid().as_raw_nonzero())).unwrap().count()
    }

    /// Each running child, with its command line.
    pub fn children(&self) -> Vec<(Pid, String)> {
        let parent = format!("\nPPid:\t{}\n", self.pid().as_raw_nonzero());
        let child = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            status.contains(&parent).then(|| Some((pid, Self::command_line(pid)?)))?
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
    }

    /// `None` once the process has ended, even if nobody has reaped it.
    pub fn command_line(pid: Pid) -> Option<String> {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).ok()?;
        (!line.is_empty()).then(|| line.replace('\0', " "))
    }
}
