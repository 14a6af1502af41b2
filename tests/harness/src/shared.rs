//! A sandbox that lasts only while some test has it or waits for it, since its processes cost
//! even when idle.
//!
//! For the same reason few run at once: the connectivity hub starts after the shared federation has
//! stopped. A test that used both would wait for itself.

use std::{
    any::Any,
    cell::RefCell,
    path::PathBuf,
    ptr,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use super::folder;

const POLL: Duration = Duration::from_millis(250);

thread_local! {
    static HELD: RefCell<Vec<Arc<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

pub struct Shared<T> {
    name: &'static str,
    build: fn(PathBuf) -> T,
    /// How many were built, and the last of them.
    standing: Mutex<(u32, Weak<T>)>,
}

impl<T: Send + Sync> Shared<T> {
    pub const fn new(name: &'static str, build: fn(PathBuf) -> T) -> Self {
        Self { name, build, standing: Mutex::new((0, Weak::new())) }
    }

    /// It stands until this test ends, whatever becomes of the result.
    pub fn get(&'static self) -> Arc<T> {
        let (builds, standing) = &mut *self.standing.lock();
        let sandbox = standing.upgrade().unwrap_or_else(|| {
            *builds += 1;
            let root = folder(&format!("{}-{builds}", self.name));
            // On a thread that needs no seat, since those who wait for it may hold them all.
            let sandbox = Arc::new(thread::spawn(|| (self.build)(root)).join().unwrap());
            let last = sandbox.clone();
            thread::spawn(move || {
                while Arc::strong_count(&last) > 1 {
                    thread::sleep(POLL);
                }
            });
            sandbox
        });
        *standing = Arc::downgrade(&sandbox);
        HELD.with_borrow_mut(|held| held.push(sandbox.clone()));
        sandbox
    }

    #[track_caller]
    pub fn until_gone(&self) {
        // The first pause lets the tests that want it ask for it.
        thread::sleep(POLL);
        let standing = || self.standing.lock().1.upgrade();
        while let Some(sandbox) = standing().map(|sandbox| Arc::as_ptr(&sandbox)) {
            let is_ours = |other: &Arc<dyn Any>| ptr::addr_eq(Arc::as_ptr(other), sandbox);
            assert!(!HELD.with_borrow(|held| held.iter().any(is_ours)), "it has the {}", self.name);
            thread::sleep(POLL);
        }
    }
}
