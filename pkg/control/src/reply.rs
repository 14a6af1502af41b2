//! Reading a reply: its body, and how long it asks us to wait.

use std::{
    io::Write,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use flate2::write::GzDecoder;
use flotilla_link::{Body, describe};
use futures::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt,
    stream::{self, BoxStream},
};
use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, DATE, RETRY_AFTER},
};
use http_body_util::BodyExt;
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use tokio::time::timeout;

use crate::{Error, Result};

/// Fits a page of the largest objects, and stops a reply that streams or decompresses without end.
const MAX_BODY_BYTES: usize = 1 << 30;

/// Fits the largest object several times, and stops a line that has no end.
const MAX_LINE_BYTES: usize = 32 << 20;

/// How many bytes several replies may have together.
pub struct ByteLimit {
    max: usize,
    used: AtomicUsize,
}

impl ByteLimit {
    pub fn new(max: usize) -> Self {
        Self { max, used: AtomicUsize::new(0) }
    }

    pub fn is_exceeded(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.max
    }

    fn add(&self, bytes: usize) -> Result<()> {
        self.used.fetch_add(bytes, Ordering::Relaxed);
        let refusal = || Error::Decode(format!("it is over {} MiB", self.max >> 20));
        if self.is_exceeded() { Err(refusal()) } else { Ok(()) }
    }
}

/// A body may take any time, as long as it is never silent for `silence`.
pub async fn read(
    headers: &HeaderMap,
    mut body: Body,
    silence: Duration,
    limit: Option<&ByteLimit>,
) -> Result<String> {
    let (own_limit, mut counted) = (ByteLimit::new(MAX_BODY_BYTES), 0);
    let is_gzip = headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
    let (mut plain, mut gzip) = (Vec::new(), is_gzip.then(|| GzDecoder::new(Vec::new())));
    let damaged = |_| Error::Decode("its gzip is damaged".into());
    while let Some(frame) = within(silence, body.frame()).await? {
        // Each frame is copied, because it would keep the connection's buffer alive.
        let data = frame.map_err(|error| unreachable(&error))?.into_data().unwrap_or_default();
        match &mut gzip {
            Some(gzip) => gzip.write_all(&data).map_err(damaged)?,
            None => plain.extend_from_slice(&data),
        }
        let length = gzip.as_ref().map_or(&plain, GzDecoder::get_ref).len();
        limit.unwrap_or(&own_limit).add(length - counted)?;
        counted = length;
    }
    let bytes = gzip.map_or(Ok(plain), GzDecoder::finish).map_err(damaged)?;
    String::from_utf8(bytes).map_err(|_| Error::Decode("it is not UTF-8".into()))
}

/// The events of a watch.
pub fn lines(
    body: impl AsyncBufRead + Unpin + Send + 'static,
) -> BoxStream<'static, Result<String>> {
    let next = |mut body| async {
        let mut line = Vec::new();
        let read =
            AsyncReadExt::take(&mut body, MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).await;
        match read.map_err(|error| unreachable(&error))? {
            0 => Ok(None),
            MAX_LINE_BYTES => {
                Err(Error::Decode(format!("an event is over {} MiB", MAX_LINE_BYTES >> 20)))
            }
            // A log need not be UTF-8.
            _ => Ok(Some((String::from_utf8_lossy(&line).into_owned(), body))),
        }
    };
    stream::try_unfold(body, next).boxed()
}

/// `Retry-After` is a number of seconds, or a date by the server's clock.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| DateTimeParser::new().parse_timestamp(text(name)?).ok();
    if let Ok(seconds) = text(RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let wait = date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(Timestamp::now));
    Some(wait.try_into().unwrap_or_default())
}

pub async fn within<T>(limit: Duration, wait: impl Future<Output = T>) -> Result<T> {
    let late = |_| Error::Unreachable(format!("no reply within {}s", limit.as_secs()));
    timeout(limit, wait).await.map_err(late)
}

pub fn unreachable(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Unreachable(describe(error))
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_silence_ends_a_slow_body() {
        for (pause, expected) in [(30, Some(10)), (50, None)] {
            let frames = stream::iter(0..10).then(move |_| async move {
                sleep(Duration::from_secs(pause)).await;
                Ok(Frame::data("x".into()))
            });
            let body = StreamBody::new(frames).boxed_unsync();
            let text = read(&HeaderMap::new(), body, Duration::from_secs(40), None).await;
            assert_eq!(text.ok().map(|text| text.len()), expected);
        }
    }

    #[tokio::test]
    async fn neither_a_line_nor_several_replies_can_grow_without_end() {
        let endless = b"one\n".chain(futures::io::repeat(b'x'));
        let found: Vec<_> = lines(futures::io::BufReader::new(endless)).collect().await;
        assert!(matches!(&found[..], [Ok(first), Err(Error::Decode(_))] if first == "one\n"));
        let limit = ByteLimit::new(5);
        for fits in [true, false] {
            let body = flotilla_link::full("abc");
            let text = read(&HeaderMap::new(), body, Duration::from_secs(1), Some(&limit)).await;
            assert_eq!((text.is_ok(), limit.is_exceeded()), (fits, !fits));
        }
    }

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date() {
        for (value, expected) in [
            ("3", Some(3)),
            ("Mon, 01 Jan 2001 00:00:30 GMT", Some(20)),
            ("Mon, 01 Jan 2001 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = [(RETRY_AFTER, value), (DATE, "Mon, 01 Jan 2001 00:00:10 GMT")];
            let headers = headers.map(|(name, value)| (name, value.parse().unwrap()));
            let wait = retry_after(&headers.into_iter().collect());
            assert_eq!(wait.map(|wait| wait.as_secs()), expected, "{value}");
        }
    }
}
