//! The simulated node's kubelet endpoint: logs, exec and port-forward, for containers that do not run.
//!
//! `exec` knows `echo`, `cat` and `hostname`. Every forwarded port answers HTTP with a greeting.

mod spdy;

use std::{convert::Infallible, io};

use flotilla_link::{Body, full};
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use self::spdy::{Event, Session};

pub async fn serve(listener: TcpListener, tls: TlsAcceptor) {
    while let Ok((stream, _)) = listener.accept().await {
        let (_, handshake) = (stream.set_nodelay(true), tls.accept(stream));
        tokio::spawn(async move {
            let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request)) });
            let stream = TokioIo::new(handshake.await.ok()?);
            http1::Builder::new().serve_connection(stream, service).with_upgrades().await.ok()
        });
    }
}

fn answer(request: Request<Incoming>) -> Response<Body> {
    let query = request.uri().query().unwrap_or_default();
    let query = Query(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect());
    let path = request.uri().path().to_owned();
    let reply = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "containerLogs", _, pod, container] => {
            Response::builder().body(log(pod, container, query.has("follow")))
        }
        ["", "exec", _, pod, _] => {
            let pod = pod.to_owned();
            upgrade(request, "v4.channel.k8s.io", move |session| exec(session, pod, query))
        }
        ["", "portForward", _, pod] => {
            let pod = pod.to_owned();
            upgrade(request, "portforward.k8s.io", move |session| greet(session, pod))
        }
        _ => Response::builder().status(StatusCode::NOT_FOUND).body(full("the node is simulated")),
    };
    reply.unwrap_or_default()
}

struct Query(Vec<(String, String)>);

impl Query {
    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn has(&self, switch: &str) -> bool {
        self.all(switch).any(|value| ["1", "true"].contains(&value))
    }
}

fn log(pod: &str, container: &str, follow: bool) -> Body {
    let line =
        Frame::data(format!("{container} in {pod} is simulated, and has nothing to say\n").into());
    let silence = stream::pending().take(usize::from(follow));
    StreamBody::new(stream::iter([Ok(line)]).chain(silence)).boxed_unsync()
}

fn upgrade<F: Future<Output = io::Result<()>> + Send>(
    request: Request<Incoming>,
    protocol: &str,
    run: impl FnOnce(Session) -> F + Send + 'static,
) -> http::Result<Response<Body>> {
    let upgraded = hyper::upgrade::on(request);
    tokio::spawn(async move { run(Session::new(upgraded.await.ok()?)).await.ok() });
    Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "SPDY/3.1")
        .header("X-Stream-Protocol-Version", protocol)
        .body(full(""))
}

async fn exec(mut session: Session, pod: String, query: Query) -> io::Result<()> {
    // Every client opens the streams that it wants in this order, after the one for the result.
    let result = session.accept().await?;
    let mut streams = [None; 4];
    for (stream, name) in streams.iter_mut().zip(["input", "output", "error", "tty"]) {
        if query.has(name) {
            *stream = Some(session.accept().await?);
        }
    }
    let [input, output, errors, _sizes] = streams;
    let mut status = json!({"status": "Success"});
    match query.all("command").collect::<Vec<_>>()[..] {
        ["echo", ref words @ ..] => {
            session.send(output, format!("{}\n", words.join(" ")).as_bytes()).await?
        }
        ["hostname"] => session.send(output, format!("{pod}\n").as_bytes()).await?,
        ["cat"] => {
            let mut is_open = input.is_some();
            while is_open {
                if let Event::Data { stream, bytes, is_last } = session.next().await?
                    && Some(stream) == input
                {
                    session.send(output, &bytes).await?;
                    is_open = !is_last;
                }
            }
        }
        _ => {
            let complaint = b"this container is simulated: it knows echo, cat and hostname\n";
            session.send(errors.or(output), complaint).await?;
            let cause = json!({"reason": "ExitCode", "message": "127"});
            status = json!({"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [cause]}});
        }
    }
    session.send(Some(result), status.to_string().as_bytes()).await?;
    for stream in streams.into_iter().flatten().chain([result]) {
        session.finish(stream).await?;
    }
    // Closing first could lose the end of the output.
    loop {
        session.next().await?;
    }
}

/// A connection is two streams. The client sends nothing on the one for errors.
async fn greet(mut session: Session, pod: String) -> io::Result<()> {
    loop {
        let Event::Data { stream, bytes, is_last } = session.next().await? else { continue };
        if let Some(line) = String::from_utf8_lossy(&bytes).lines().next() {
            let body = format!("{pod} heard {line}\n");
            let head = "HTTP/1.1 200 OK\r\nConnection: close";
            let response = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            session.send(Some(stream), response.as_bytes()).await?;
        }
        if is_last || !bytes.is_empty() {
            session.finish(stream).await?;
        }
    }
}
