//! A sandbox that lasts only while some test has it or waits for it, since its processes cost
//! even when idle.
//!
//! For the same reason only two stand at once. With more, the idle ones take much of two cores, and
//! a busy one can miss a Lease.

use std::{
    any::Any,
    cell::RefCell,
    path::PathBuf,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{block_on, folder, seat};

const POLL: Duration = Duration::from_millis(250);

static ROOM: Semaphore = Semaphore::const_new(2);

thread_local! {
    /// This test's sandbox, and its name.
    static HELD: RefCell<Option<(&'static str, Arc<dyn Any>)>> = const { RefCell::new(None) };
}

pub struct Shared<T> {
    name: &'static str,
    build: fn(PathBuf) -> T,
    goes_first: bool,
    /// How many were built, and the last of them.
    standing: Mutex<(u32, Weak<T>)>,
}

impl<T: Send + Sync> Shared<T> {
    pub const fn new(name: &'static str, build: fn(PathBuf) -> T) -> Self {
        Self { name, build, goes_first: false, standing: Mutex::new((0, Weak::new())) }
    }

    /// For the sandbox whose tests take longest, which would otherwise end the run alone.
    pub const fn first(mut self) -> Self {
        self.goes_first = true;
        self
    }

    /// It stands until this test ends, whatever becomes of the result.
    pub fn get(&'static self) -> Arc<T> {
        prepare_to_wait(self.name);
        let (builds, standing) = &mut *self.standing.lock();
        let sandbox = standing.upgrade().unwrap_or_else(|| {
            if !self.goes_first {
                thread::sleep(POLL);
            }
            let room = block_on(ROOM.acquire()).unwrap();
            *builds += 1;
            let root = folder(&format!("{}-{builds}", self.name));
            // On a thread that needs no seat, since those who wait for it may hold them all.
            let sandbox = Arc::new(thread::spawn(|| (self.build)(root)).join().unwrap());
            let last = sandbox.clone();
            thread::spawn(move || {
                while Arc::strong_count(&last) > 1 {
                    thread::sleep(POLL);
                }
                drop((last, room));
            });
            sandbox
        });
        *standing = Arc::downgrade(&sandbox);
        HELD.set(Some((self.name, sandbox.clone())));
        sandbox
    }
}

/// For a sandbox that never stops, and so should be the last to start.
pub fn until_others_have_started(name: &str) {
    prepare_to_wait(name);
    // The pause lets the tests that want another one ask for it.
    thread::sleep(POLL * 4);
    block_on(ROOM.acquire()).unwrap().forget();
}

/// A test that waits must hold nothing that the tests before it need.
fn prepare_to_wait(name: &str) {
    seat::give_way();
    if let Some(held) = HELD.with_borrow(|held| held.as_ref().map(|(name, _)| *name)) {
        assert_eq!(held, name, "a test may use only one shared sandbox");
    }
}
