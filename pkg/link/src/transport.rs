use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::body::Body;
use hyper_util::{
    client::legacy::{self, Client},
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use tower::BoxError;

use crate::dial::Dialer;

/// An apiserver allows 100 streams on a connection by default, and hyper queues the rest for
/// ever behind open watches. So another connection is opened before that.
const STREAMS_PER_CONNECTION: usize = 90;
/// A connection's window covers all its streams' windows, so an unread stream stalls no other.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * 100;
/// A silent connection is pinged after this long, and dropped after as long again.
const PING_AFTER: Duration = Duration::from_secs(10);

pub type ResponseBody = BoxBody<Bytes, hyper::Error>;

/// Sends requests to one apiserver over as few connections as its protocol allows.
pub struct Transport<B> {
    dialer: Dialer,
    /// Each open request holds a reference to its lane, so the reference count is the load.
    lanes: Mutex<Vec<Arc<Client<Dialer, B>>>>,
}

impl<B> Transport<B>
where
    B: Body<Data = Bytes> + Send + Unpin + 'static,
    B::Error: Into<BoxError>,
{
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self { dialer, lanes: Mutex::default() }
    }

    /// Sends a request, whose URI must be absolute.
    pub async fn send(&self, request: Request<B>) -> Result<Response<ResponseBody>, legacy::Error> {
        let lane = self.lane();
        let response = lane.request(request).await?;
        Ok(response.map(|body| {
            body.map_frame(move |frame| {
                let _held_until_the_body_ends = &lane;
                frame
            })
            .boxed()
        }))
    }

    fn lane(&self) -> Arc<Client<Dialer, B>> {
        let mut lanes = self.lanes.lock();
        if let Some(lane) =
            lanes.iter().find(|lane| Arc::strong_count(lane) <= STREAMS_PER_CONNECTION)
        {
            return lane.clone();
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_AFTER)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(self.dialer.clone());
        lanes.push_mut(Arc::new(client)).clone()
    }
}
