//! A slow, lossy line between a cluster and all else. It carries IP packets, so TCP behaves as on a real one.
//!
//! Not every kernel has netem. So socat hands the packets of two TUN devices to this process.

use std::{
    os::{fd::OwnedFd, unix::net::UnixDatagram},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use flotilla_local::process::spawn;
use tokio::process::{Child, Command};

use crate::{
    cluster::{RealCluster, shell},
    harness::*,
};

/// The name of the device at each end.
pub const DEVICE: &str = "wan";
const BITS_PER_SECOND: f64 = 1e6;
/// Each way, for a round trip of 600 ms.
const DELAY: Duration = Duration::from_millis(300);
/// Each way.
const LOSS: f64 = 0.02;
/// A packet that would wait longer than this to be sent is dropped, as by a full buffer.
const MAX_QUEUE: Duration = Duration::from_millis(600);

#[derive(Default)]
struct State {
    is_down: AtomicBool,
    bytes: AtomicU64,
}

pub struct Wan {
    state: Arc<State>,
    _ends: [Child; 2],
}

impl Wan {
    /// The node's own network stays, for the tests' requests to its apiserver.
    pub fn connect(site: &RealCluster) -> Self {
        let end = |prefix: &[&str], address: &str| {
            let (ours, theirs) = UnixDatagram::pair().unwrap();
            let mut socat = Command::new("env");
            socat.args(prefix).args([
                "socat",
                &format!("TUN:{address}/30,tun-name={DEVICE},iff-no-pi,iff-up"),
                "STDIO",
            ]);
            socat.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
            (Arc::new(ours), block_on(spawn(socat)).unwrap())
        };
        let RealCluster { name, number, .. } = site;
        let (near, far) = (
            end(&[], "198.18.0.1"),
            end(&["nsenter", &format!("--net=/run/netns/{name}")], "198.18.0.2"),
        );
        shell(&format!(
            "until ip route replace 10.201.{number}.0/24 via 198.18.0.2; do sleep 0.1; done
            until ip -netns {name} route replace default via 198.18.0.1; do sleep 0.1; done"
        ));
        let state = Arc::<State>::default();
        carry(near.0.clone(), far.0.clone(), state.clone(), 1);
        carry(far.0, near.0, state.clone(), 2);
        Self { state, _ends: [near.1, far.1] }
    }

    /// While it is down, packets vanish and nobody is told.
    pub fn set_up(&self, is_up: bool) {
        self.state.is_down.store(!is_up, Relaxed);
    }

    /// All that was sent either way, with the IP headers and what was lost.
    pub fn bytes(&self) -> u64 {
        self.state.bytes.load(Relaxed)
    }
}

fn carry(from: Arc<UnixDatagram>, to: Arc<UnixDatagram>, state: Arc<State>, seed: u64) {
    let (sender, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let (mut buffer, mut free_at, mut random) =
            ([0; 1 << 16], Instant::now(), fastrand::Rng::with_seed(seed));
        while let Ok(length) = from.recv(&mut buffer) {
            state.bytes.fetch_add(length as u64, Relaxed);
            let now = Instant::now();
            if state.is_down.load(Relaxed) || free_at > now + MAX_QUEUE {
                continue;
            }
            free_at =
                free_at.max(now) + Duration::from_secs_f64(length as f64 * 8.0 / BITS_PER_SECOND);
            if random.f64() >= LOSS
                && sender.send((free_at + DELAY, buffer[..length].into())).is_err()
            {
                return;
            }
        }
    });
    thread::spawn(move || {
        for (arrival, packet) in in_flight {
            thread::sleep(arrival.saturating_duration_since(Instant::now()));
            if to.send(&packet).is_err() {
                return;
            }
        }
    });
}
