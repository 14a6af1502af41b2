//! Reading a socket in large pieces under TLS, which asks for 4 KiB at a time.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

const PIECE: usize = 128 << 10;

/// Unlike a `BufReader` it has a buffer only while data pours in, since most connections idle.
pub struct ReadAhead<T> {
    stream: T,
    ahead: BytesMut,
    /// Whether the last read got all that it asked for.
    is_pouring: bool,
}

impl<T> ReadAhead<T> {
    pub fn new(stream: T) -> Self {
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

impl<T: AsyncWrite + Unpin> AsyncWrite for ReadAhead<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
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
