//! Reading a socket in large pieces under TLS, which asks for 4 KiB at a time.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_util::io::poll_read_buf;

use crate::wire::Io;

const PIECE: usize = 128 << 10;

/// Buffers the reads of `stream`. Writes pass straight through.
pub fn read_ahead(stream: impl Io) -> impl Io {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(ReadAhead::new(reader), writer)
}

/// Unlike a `BufReader` it has a buffer only while data pours in, since most connections idle.
struct ReadAhead<T> {
    stream: T,
    ahead: BytesMut,
    /// Whether the last read got all that it asked for.
    is_pouring: bool,
}

impl<T> ReadAhead<T> {
    fn new(stream: T) -> Self {
        Self { stream, ahead: BytesMut::new(), is_pouring: false }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, ahead, is_pouring } = &mut *self;
        if ahead.is_empty() && std::mem::take(is_pouring) {
            let mut piece = BytesMut::with_capacity(PIECE);
            ready!(poll_read_buf(Pin::new(stream), cx, &mut piece))?;
            *ahead = piece;
        } else if ahead.is_empty() {
            ready!(Pin::new(stream).poll_read(cx, buf))?;
        }
        let count = ahead.len().min(buf.remaining());
        buf.put_slice(&ahead[..count]);
        ahead.advance(count);
        if ahead.is_empty() {
            *ahead = BytesMut::new();
        }
        *is_pouring = buf.remaining() == 0;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn all_arrives_in_order_and_no_buffer_is_left() {
        let sent = Vec::from_iter((0..PIECE * 3 + 7).map(|index| (index % 251) as u8));
        let (mut stream, mut got, mut little) = (ReadAhead::new(&sent[..]), Vec::new(), [0; 1000]);
        while let count @ 1.. = stream.read(&mut little).await.unwrap() {
            got.extend_from_slice(&little[..count]);
        }
        assert!(got == sent);
        assert_eq!(stream.ahead.capacity(), 0);
    }
}
