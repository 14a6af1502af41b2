//! What the end-to-end tests and the controllers' tests share.

#![allow(clippy::unwrap_used)]

mod admission;
mod cluster;
mod connectivity_hub;
mod federation;
mod ha_hub;
mod handle;
mod http;
mod hub;
pub mod manifests;
mod openid;
mod process;
mod proxies;
mod rbac;
mod seat;
mod service;
mod shared;
mod wire;

use std::{
    env,
    fmt::Debug,
    fs,
    ops::RangeInclusive,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use flotilla_local::programs::{self, Programs, Sources};
use serde_json::Value;
use tokio::runtime::Runtime;

pub use admission::AdmissionWebhook;
pub use cluster::Cluster;
pub use connectivity_hub::{
    ConnectivityHub, PLAIN, ProxyKind, ProxySetup, Site, connectivity_hub, ship, site,
};
pub use federation::{Federation, Member, exclusive_federation, shared_federation};
pub use ha_hub::{HaHub, Replica, ha_hub};
pub use handle::{ObjectHandle, claimant, container, is_deleting, name_of};
pub use http::{balance, hears, metric, monitor, read, send, serve, tls};
pub use hub::{Hub, HubClient, QUICK_PROBES};
pub use openid::OpenIdProvider;
pub use process::{
    Daemon, Outcome, assert_contains_all, flotilla, flotilla_in, flotilla_with, helm, run,
    until_success,
};
pub use proxies::{Squid, proxy_program, start_proxy};
pub use seat::{need_no_seat, take_seat};
pub use service::{Instance, Service};
pub use shared::Shared;
pub use wire::Wire;

/// Far longer than anything should take, because a loaded machine is not a failure.
const TIMEOUT: Duration = Duration::from_secs(240);
/// A long wait is polled less often, since the polls compete with what they wait for.
const POLL: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_millis(500);
/// A slow poll is a costly one, so the pause after it is as long as it took, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(2);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Cargo runs a test as `target/PROFILE/deps/NAME-HASH`.
static TEST_PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| env::current_exe().unwrap());

/// `target/tmp/NAME`.
static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let name = TEST_PROGRAM.file_name().unwrap().to_str().unwrap().split('-').next().unwrap();
    let root = TEST_PROGRAM.ancestors().nth(3).unwrap().join("tmp").join(name);
    let _ = fs::remove_dir_all(&root);
    root
});

/// The pinned versions or those that `hack/real-nodes.sh` gives, whatever else is on this machine's PATH.
pub static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| {
    let installers = folder("installers");
    for name in ["micromamba", "mamba", "conda"] {
        if let Ok(path) = which::which(name) {
            symlink(path, installers.join(name)).unwrap();
        }
    }
    let given = env::var_os("FLOTILLA_TEST_BIN_DIR").map(PathBuf::from);
    Sources { search_path: installers.into(), ..Sources::from_environment(given) }
        .ensure(&[&programs::ALL[..], &[programs::ETCDCTL]].concat())
        .unwrap()
});

/// The `flotilla` that Cargo built for the end-to-end tests.
pub fn binary() -> PathBuf {
    TEST_PROGRAM.ancestors().nth(2).unwrap().join("flotilla")
}

pub fn bin_dir() -> &'static Path {
    PROGRAMS.path(programs::APISERVER).unwrap().parent().unwrap()
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// Whether this is `hack/faults.sh storms`, where no other test follows in the same sandbox.
pub fn is_full_size() -> bool {
    env::var_os("FLOTILLA_TEST_FULL_SIZE").is_some()
}

/// The size for a test of scale.
pub fn scaled(full: usize) -> usize {
    if is_full_size() { full } else { full / 25 }
}

/// A path in the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The shell scripts in a page of the docs.
pub fn shell_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

/// A folder that lasts until the next run of the tests.
pub fn folder(name: &str) -> PathBuf {
    let folder = ROOT.join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Waits until what `read` returns passes `test`, and returns that.
#[track_caller]
pub fn until_it<T: Debug>(mut read: impl FnMut() -> T, test: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        let seen = read();
        if test(&seen) {
            return seen;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting; last seen: {seen:?}");
        let pause = (started.elapsed() / 5).clamp(*POLL.start(), *POLL.end());
        thread::sleep(pause.max(asked.elapsed().min(MAX_PAUSE)));
    }
}

#[track_caller]
pub fn until(check: impl FnMut() -> bool) {
    until_it(check, |holds| *holds);
}

/// Waits for a count to reach `goal`, for as long as it keeps rising.
#[track_caller]
pub fn until_count(goal: usize, count: impl Fn() -> usize) {
    let mut reached = 0;
    while reached < goal {
        reached = until_it(&count, |now| *now > reached);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in: {text}");
}

/// An object's condition of one type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

pub fn is_managed(object: &Value) -> bool {
    object["metadata"]["labels"]["karmada.io/managed"] == "true"
}

/// Orders the writes to one apiserver.
pub fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}
