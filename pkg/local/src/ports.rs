//! Choosing loopback ports for programs that cannot be handed a socket.

use std::{collections::BTreeSet, io, net::TcpListener, ops::Range};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Below the ports that the kernel gives to outgoing connections, so that none of those takes a
/// port while its program is starting or restarting.
const CANDIDATES: Range<u16> = 20000..30000;
const TRIES: usize = 100;

static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A port that is free now, and that this process has not chosen before.
pub fn pick() -> Result<u16> {
    let mut failure = io::ErrorKind::AddrInUse.into();
    let candidates = std::iter::repeat_with(|| fastrand::u16(CANDIDATES)).take(TRIES);
    for port in candidates.filter(|port| HANDED_OUT.lock().insert(*port)) {
        match TcpListener::bind(("127.0.0.1", port)) {
            Ok(_) => return Ok(port),
            Err(error) => failure = error,
        }
    }
    Err(Error::Port(failure))
}
