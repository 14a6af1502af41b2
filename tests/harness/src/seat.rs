//! How many tests work at once.
//!
//! Every test has a thread, so that one that waits for the exclusive federation does not delay one
//! that needs the connectivity hub. A test with exclusive use of a fixture runs at once. All others
//! share a few seats.

use std::{cell::RefCell, thread};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::block_on;

static FLEET_SEATS: Semaphore = Semaphore::const_new(3);
/// For the tests that start a hub of their own.
static OTHER_SEATS: Semaphore = Semaphore::const_new(1);

enum Seat {
    NotTaken,
    NotNeeded,
    InFleet { _held: SemaphorePermit<'static> },
    Other { _held: SemaphorePermit<'static> },
}

thread_local! {
    static SEAT: RefCell<Seat> = const { RefCell::new(Seat::NotTaken) };
}

/// Waits until this test may work. It keeps its seat until it ends or calls `give_way`.
pub fn take_seat() {
    take(|| Seat::Other { _held: block_on(OTHER_SEATS.acquire()).unwrap() });
}

pub fn take_seat_in_fleet() {
    take(|| Seat::InFleet { _held: block_on(FLEET_SEATS.acquire()).unwrap() });
}

fn take(wait: fn() -> Seat) {
    // Only a test's own thread has a name. Those that it starts share its seat.
    if thread::current().name().is_some() && SEAT.with_borrow(|seat| matches!(seat, Seat::NotTaken))
    {
        SEAT.set(wait());
    }
}

/// Before the wait for a sandbox, which may last minutes.
pub fn give_way() {
    if SEAT.with_borrow(|seat| matches!(seat, Seat::Other { .. })) {
        SEAT.set(Seat::NotTaken);
    }
}

pub fn need_no_seat() {
    SEAT.set(Seat::NotNeeded);
}
