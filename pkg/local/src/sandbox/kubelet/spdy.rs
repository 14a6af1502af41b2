//! As much of a SPDY/3.1 server as an apiserver needs of a kubelet. No crate offers one.
//!
//! It never reads a stream's headers, and Kubernetes uses no flow control.

use std::io::{self, Write};

use flate2::{Compression, write::ZlibEncoder};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The first word of a control frame, with its type in the low bits.
const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
/// In the second word, above the length.
const FIN: u32 = 1 << 24;

pub enum Event {
    Opened(u32),
    Data { stream: u32, bytes: Vec<u8>, is_last: bool },
}

pub struct Session {
    io: TokioIo<Upgraded>,
    /// All headers in one direction are a single zlib stream.
    headers: ZlibEncoder<Vec<u8>>,
}

impl Session {
    pub fn new(io: Upgraded) -> Self {
        Self { io: TokioIo::new(io), headers: ZlibEncoder::new(Vec::new(), Compression::none()) }
    }

    /// Accepts each new stream and answers each ping. Fails once the client has gone.
    pub async fn next(&mut self) -> io::Result<Event> {
        loop {
            let (kind, flags_and_length) = (self.io.read_u32().await?, self.io.read_u32().await?);
            let mut bytes = vec![0; (flags_and_length % FIN) as usize];
            self.io.read_exact(&mut bytes).await?;
            let id = bytes.first_chunk().copied().unwrap_or_default();
            match kind {
                SYN_STREAM => {
                    // A count of zero headers.
                    self.headers.write_all(&[0; 4])?;
                    self.headers.flush()?;
                    let reply = [&id[..], &std::mem::take(self.headers.get_mut())].concat();
                    self.write(SYN_REPLY, 0, &reply).await?;
                    return Ok(Event::Opened(u32::from_be_bytes(id)));
                }
                RST_STREAM => {
                    let stream = u32::from_be_bytes(id);
                    return Ok(Event::Data { stream, bytes: Vec::new(), is_last: true });
                }
                PING => self.write(PING, 0, &bytes).await?,
                CONTROL.. => {}
                stream => {
                    return Ok(Event::Data { stream, bytes, is_last: flags_and_length & FIN != 0 });
                }
            }
        }
    }

    /// The next stream that the client opens.
    pub async fn accept(&mut self) -> io::Result<u32> {
        loop {
            if let Event::Opened(stream) = self.next().await? {
                return Ok(stream);
            }
        }
    }

    /// Does nothing for a stream that the client did not open.
    pub async fn send(&mut self, stream: Option<u32>, bytes: &[u8]) -> io::Result<()> {
        match stream.filter(|_| !bytes.is_empty()) {
            Some(stream) => self.write(stream, 0, bytes).await,
            None => Ok(()),
        }
    }

    pub async fn finish(&mut self, stream: u32) -> io::Result<()> {
        self.write(stream, FIN, &[]).await
    }

    async fn write(&mut self, kind: u32, flags: u32, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).ok().filter(|length| *length < FIN);
        let second = flags | length.ok_or(io::ErrorKind::InvalidInput)?;
        self.io.write_all(&[&kind.to_be_bytes(), &second.to_be_bytes(), payload].concat()).await?;
        self.io.flush().await
    }
}
