//! Child processes that are restarted when they die, and that never outlive this one.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{LazyLock, mpsc},
    thread,
    time::Duration,
};

use flotilla_control::Backoff;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::warn;

use crate::{Error, Result};

const RESTART: Backoff =
    Backoff { first: Duration::from_millis(250), limit: Duration::from_secs(15) };
/// A program that ran this long before it died starts again promptly.
const STEADY: Duration = Duration::from_secs(30);
const START_TIMEOUT: Duration = Duration::from_secs(180);
const START_POLL: Duration = Duration::from_millis(50);
const STOP_GRACE: Duration = Duration::from_secs(10);
/// A program that dies this often while we wait for it is not going to start. It gets more than
/// one try because its predecessor may still hold a lock.
const START_TRIES: u32 = 4;
const LOG_CHECK: Duration = Duration::from_secs(60);
const MAX_LOG_BYTES: u64 = 32 << 20;

/// Has the kernel kill the child when the thread that spawns it ends, even by SIGKILL.
#[allow(unsafe_code)]
pub(crate) fn die_with_parent(command: &mut std::process::Command) {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::process::CommandExt;

        use rustix::process::{getpid, getppid, set_parent_process_death_signal};
        let parent = getpid();
        let arm = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The parent may have died before that took hold.
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        };
        // SAFETY: only the child can ask for this, between fork and exec, and `pre_exec` is the one
        // way to run code there. The closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(arm) };
    }
}

/// Spawns a child that ends when it is dropped or when this process does. It has a process group
/// of its own, so that Ctrl-C reaches only us and children stop in order.
pub async fn spawn(mut command: Command) -> io::Result<Child> {
    type Job = Box<dyn FnOnce() + Send>;
    // A runtime's threads come and go, and each would take its children with it.
    static IMMORTAL_THREAD: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        sender
    });
    die_with_parent(command.as_std_mut());
    command.process_group(0).kill_on_drop(true);
    let (runtime, (reply, spawned)) = (Handle::current(), oneshot::channel());
    let job = move || {
        let _entered = runtime.enter();
        let _ = reply.send(command.spawn());
    };
    IMMORTAL_THREAD.send(Box::new(job)).map_err(|_| io::ErrorKind::BrokenPipe)?;
    spawned.await.map_err(io::Error::other)?
}

/// Asks a child to stop, and kills it if it does not.
async fn terminate(child: &mut Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(pid, Signal::TERM);
    }
    if timeout(STOP_GRACE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

#[derive(Clone)]
pub(crate) struct Program {
    pub name: &'static str,
    pub path: PathBuf,
    /// Its working directory.
    pub folder: PathBuf,
    /// A socket that the program listens on in that folder. One left by a killed run blocks a restart.
    pub socket: Option<&'static str>,
    pub arguments: Vec<String>,
    pub environment: Vec<(&'static str, OsString)>,
    pub log: PathBuf,
}

impl Program {
    async fn start(&self) -> io::Result<Child> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        if let Some(socket) = self.socket {
            let _ = fs::remove_file(self.folder.join(socket));
        }
        let mut command = Command::new(&self.path);
        // The caller's ETCD_* or proxy variables would reconfigure the program.
        command.env_clear().envs(self.environment.iter().cloned());
        command.current_dir(&self.folder).args(&self.arguments);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        spawn(command).await
    }

    /// Runs once. Returns how it died, or `None` if it was stopped.
    async fn run(&self, stop: &CancellationToken, state: &watch::Sender<State>) -> Option<String> {
        let mut child = match self.start().await {
            Ok(child) => child,
            Err(error) => return Some(format!("cannot run {}: {error}", self.path.display())),
        };
        state.send_modify(|state| state.pid = child.id());
        loop {
            tokio::select! {
                status = child.wait() => {
                    state.send_modify(|state| state.pid = None);
                    let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
                    return Some(format!("{status}; its last words: {}", last_line(&self.log)));
                }
                () = sleep(LOG_CHECK) => rotate(&self.log),
                () = stop.cancelled() => {
                    terminate(&mut child).await;
                    return None;
                }
            }
        }
    }
}

#[derive(Default)]
struct State {
    pid: Option<u32>,
    deaths: u32,
    last_death: String,
}

pub(crate) struct Supervised {
    program: Program,
    state: watch::Receiver<State>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Supervised {
    pub fn start(program: Program) -> Self {
        let (record, state) = watch::channel(State::default());
        let stop = CancellationToken::new();
        let task = tokio::spawn(supervise(program.clone(), stop.clone(), record));
        Self { program, state, stop, task: AbortOnDropHandle::new(task) }
    }

    pub fn name(&self) -> &'static str {
        self.program.name
    }

    pub fn pid(&self) -> Option<u32> {
        self.state.borrow().pid
    }

    /// Polls `is_ready` until it holds, unless the program keeps dying or takes too long.
    pub async fn until<F: Future<Output = bool>>(&self, is_ready: impl Fn() -> F) -> Result<()> {
        let ready = async {
            while !is_ready().await {
                sleep(START_POLL).await;
            }
        };
        let mut state = self.state.clone();
        let given_up = async {
            let failed = state.wait_for(|state| state.deaths >= START_TRIES).await;
            failed.map(|state| state.last_death.clone())
        };
        let reason = tokio::select! {
            () = ready => return Ok(()),
            Ok(death) = given_up => death,
            () = sleep(START_TIMEOUT) => format!("it was not ready after {}s", START_TIMEOUT.as_secs()),
        };
        Err(Error::Start { program: self.program.name, reason, log: self.program.log.clone() })
    }

    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

async fn supervise(program: Program, stop: CancellationToken, state: watch::Sender<State>) {
    let mut quick_deaths = 0;
    loop {
        let started = Instant::now();
        let Some(how) = program.run(&stop, &state).await else { return };
        warn!(program = program.name, how, "died; starting it again");
        state.send_modify(|state| {
            state.deaths = state.deaths.saturating_add(1);
            state.last_death = how;
        });
        if started.elapsed() > STEADY {
            quick_deaths = 0;
        }
        if timeout(RESTART.delay(quick_deaths), stop.cancelled()).await.is_ok() {
            return;
        }
        quick_deaths += 1;
        rotate(&program.log);
    }
}

/// The program appends, so its log can be emptied under it.
fn rotate(log: &Path) {
    if fs::metadata(log).is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
        let _ = fs::copy(log, log.with_extension("log.1"));
        let _ = File::create(log);
    }
}

fn last_line(log: &Path) -> String {
    let text = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("none").chars().take(300).collect()
}
