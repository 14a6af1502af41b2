//! Choosing loopback ports for programs that cannot be handed a socket.

use std::{
    io,
    net::{TcpListener, UdpSocket},
    ops::Range,
};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Below the ports that the kernel gives to outgoing connections, so that none of those takes a
/// port while its program is starting or restarting.
const CANDIDATES: Range<u16> = 20000..30000;
const TRIES: usize = 100;

/// The UDP port of the same number reserves each one, also while its program is not listening.
static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A port that is free now, and that no running Flotilla process has chosen.
pub fn pick() -> Result<u16> {
    let mut failure = io::ErrorKind::AddrInUse.into();
    let candidates = std::iter::repeat_with(|| fastrand::u16(CANDIDATES)).take(TRIES);
    for address in candidates.map(|port| ("127.0.0.1", port)) {
        // In this order, because even a brief listener could keep another process's program from starting.
        match UdpSocket::bind(address).and_then(|udp| TcpListener::bind(address).map(|_| udp)) {
            Ok(reservation) => {
                RESERVED.lock().push(reservation);
                return Ok(address.1);
            }
            Err(error) => failure = error,
        }
    }
    Err(Error::Port(failure))
}
