//! A connection to a loopback port that is as slow as a remote site's line.

use std::time::Duration;

use anyhow::Result;
use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

pub const DESCRIPTION: &str = "100 Mbit/s and 40 ms";
const BYTES_PER_SECOND: f64 = 100e6 / 8.0;
const ONE_WAY: Duration = Duration::from_millis(20);
const PIECE: usize = 16 << 10;

pub struct Wan {
    pub address: String,
    _task: AbortOnDropHandle<()>,
}

impl Wan {
    /// `far_end` is `host:port`.
    pub async fn to(far_end: String) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let task = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(&far_end).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let (near, far) = (near.into_split(), far.into_split());
                tokio::spawn(carry(near.0, far.1));
                tokio::spawn(carry(far.0, near.1));
            }
        });
        Ok(Self { address, _task: AbortOnDropHandle::new(task) })
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (line, mut in_flight) = mpsc::unbounded_channel();
    let send = async move {
        let (mut piece, mut busy_until) = (BytesMut::with_capacity(PIECE), Instant::now());
        while let Ok(count @ 1..) = from.read_buf(&mut piece).await {
            busy_until = busy_until.max(Instant::now())
                + Duration::from_secs_f64(count as f64 / BYTES_PER_SECOND);
            if line.send((busy_until + ONE_WAY, piece.split())).is_err() {
                return;
            }
            piece.reserve(PIECE);
        }
    };
    let receive = async move {
        while let Some((arrival, piece)) = in_flight.recv().await {
            sleep_until(arrival).await;
            if to.write_all(&piece).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(send, receive);
}
