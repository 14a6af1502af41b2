//! A sandbox that lasts only while some test has it or waits for it, since its processes cost
//! even when idle.

use std::{
    any::Any,
    cell::RefCell,
    path::PathBuf,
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

    pub fn until_gone(&self) {
        while self.standing.lock().1.strong_count() > 0 {
            thread::sleep(POLL);
        }
    }
}
