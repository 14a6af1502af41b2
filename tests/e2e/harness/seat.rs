//! How many tests work at once.
//!
//! Every test has a thread, so that one that waits for the yard holds up none that needs the
//! shore. A test with sole use of such a place is at work. All others share a few seats.

use std::{cell::OnceCell, thread};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::block_on;

static FLEET_SEATS: Semaphore = Semaphore::const_new(3);
/// For the tests that start a hub of their own.
static OTHER_SEATS: Semaphore = Semaphore::const_new(1);

thread_local! {
    static SEAT: OnceCell<Option<SemaphorePermit<'static>>> = const { OnceCell::new() };
}

/// Waits until this test may work. It keeps its seat until it ends.
pub fn take_seat() {
    take(&OTHER_SEATS);
}

pub fn take_seat_in_fleet() {
    take(&FLEET_SEATS);
}

fn take(seats: &'static Semaphore) {
    // Only a test's own thread has a name. Those that it starts share its seat.
    if thread::current().name().is_none() {
        return;
    }
    SEAT.with(|seat| _ = seat.get_or_init(|| block_on(seats.acquire()).ok()));
}

pub fn need_no_seat() {
    SEAT.with(|seat| _ = seat.set(None));
}
