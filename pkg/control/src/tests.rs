//! Requests and watches against a scripted server on loopback.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::ready,
    io::{self, Write},
    sync::Arc,
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use flotilla_link::{Body, INSTANCE, Route, full};
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use crate::{Client, Fence, Partial, Query, Store, Watch, token, typed};

/// What a request must contain, and its reply.
type Step = (&'static str, Response<Body>);

/// A request that the script does not expect gets a 400.
async fn serve(script: Vec<Step>) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let script = Arc::new(Mutex::new(VecDeque::from(script)));
    let service = service_fn(move |request: Request<_>| {
        let text = format!("{} {} {:?}", request.method(), request.uri(), request.headers());
        let step = script.lock().pop_front_if(|(expected, _)| text.contains(*expected));
        ready(Ok::<_, Infallible>(step.map_or_else(|| failure(400, &text), |(_, reply)| reply)))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    Client::new(&Route::new(kube::Config::new(url.parse().unwrap()))).unwrap()
}

fn ok(body: Value) -> Response<Body> {
    Response::new(full(body.to_string()))
}

fn failure(code: u16, text: &str) -> Response<Body> {
    Response::builder().status(code).body(full(text.to_owned())).unwrap()
}

fn with(name: &'static str, value: &str, mut reply: Response<Body>) -> Response<Body> {
    reply.headers_mut().insert(name, value.parse().unwrap());
    reply
}

fn object(version: u64) -> Value {
    json!({"metadata": {"name": "a", "resourceVersion": version.to_string()}})
}

fn list(version: u64, next: &str) -> Response<Body> {
    let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
    ok(json!({"metadata": metadata, "items": [object(version)]}))
}

/// A watch that breaks after these versions.
fn events(versions: &[u64], instance: &str) -> Response<Body> {
    let line = |version| format!("{}\n", json!({"type": "MODIFIED", "object": object(version)}));
    let lines = Frame::data(String::from_iter(versions.iter().copied().map(line)).into());
    let broken = stream::once(async {
        // Lets the lines leave first.
        tokio::task::yield_now().await;
        Err(io::ErrorKind::ConnectionReset.into())
    });
    let body = StreamBody::new(stream::iter([Ok(lines)]).chain(broken)).boxed_unsync();
    Response::builder().header(INSTANCE, instance).body(body).unwrap()
}

async fn assert_store_sees(expected: &[u64], script: Vec<Step>) {
    let store = Store::new(serve(script).await.of::<ConfigMap>(), Query::default(), typed);
    let (sender, mut seen) = mpsc::unbounded_channel();
    store.on_change(move |change| drop(sender.send(change.new.clone())));
    let _watch = Watch::<Partial>::start(store);
    for version in expected {
        let new = timeout(Duration::from_secs(30), seen.recv()).await.unwrap().flatten().unwrap();
        assert_eq!(new.metadata.resource_version, Some(version.to_string()));
    }
}

#[tokio::test]
async fn a_write_waits_as_long_as_a_429_asks() {
    let busy = |seconds| ("POST", with("retry-after", seconds, failure(429, "busy")));
    let api = serve(vec![busy("1"), ("POST", ok(object(1))), busy("3600")]).await.of::<ConfigMap>();
    let started = Instant::now();
    assert_eq!(api.create(&object(0)).await.unwrap(), object(1));
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(api.create(&object(0)).await.unwrap_err().code(), Some(429));
}

#[tokio::test]
async fn a_list_comes_compressed() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    write!(gzip, "{}", json!({"metadata": {}, "items": [object(1)]})).unwrap();
    let whole = gzip.finish().unwrap();
    let script = [whole.clone(), whole[..whole.len() - 4].into()].map(|bytes| {
        (
            r#""accept-encoding": "gzip""#,
            with("content-encoding", "gzip", Response::new(full(bytes))),
        )
    });
    let api = serve(script.into()).await.of::<ConfigMap>();
    assert_eq!(api.list::<Value>(&Query::default()).await.unwrap(), [object(1)]);
    assert!(api.list::<Value>(&Query::default()).await.is_err());
}

#[tokio::test]
async fn a_list_that_expires_between_pages_is_read_in_one() {
    let script = || {
        vec![
            ("limit=500", list(1, "more")),
            ("continue=more", failure(410, "")),
            ("configmaps? ", list(2, "")),
        ]
    };
    let api = serve(script()).await.of::<ConfigMap>();
    assert_eq!(api.list::<Value>(&Query::default()).await.unwrap(), [object(2)]);
    assert_store_sees(&[2], script()).await;
}

fn broken_at_11_and_then(rest: Vec<Step>) -> Vec<Step> {
    let start = [("limit=500", list(10, "")), ("resourceVersion=10", events(&[11], "first"))];
    start.into_iter().chain(rest).collect()
}

#[tokio::test]
async fn a_broken_watch_goes_on_without_a_list_and_skips_what_has_passed() {
    let rest = vec![
        ("limit=1 ", failure(503, "")),
        ("limit=1 ", list(14, "")),
        ("resourceVersion=11", events(&[12, 13, 14, 15], "first")),
    ];
    assert_store_sees(&[10, 11, 14, 15], broken_at_11_and_then(rest)).await;
}

#[tokio::test]
async fn a_server_that_may_have_been_restored_is_listed_again() {
    let went_back = vec![("limit=1 ", list(5, "")), ("limit=500", list(6, ""))];
    assert_store_sees(&[10, 11, 6], broken_at_11_and_then(went_back)).await;
    let started_again = vec![
        ("limit=1 ", list(12, "")),
        ("resourceVersion=11", events(&[12], "second")),
        ("limit=500", list(20, "")),
    ];
    assert_store_sees(&[10, 11, 20], broken_at_11_and_then(started_again)).await;
}

/// A watch that stays open after these events.
fn open_watch(events: &[(&str, u64)]) -> Response<Body> {
    let line = |(kind, version): &(&str, u64)| {
        format!("{}\n", json!({"type": kind, "object": object(*version)}))
    };
    let lines = Frame::data(String::from_iter(events.iter().map(line)).into());
    Response::new(
        StreamBody::new(stream::iter([Ok(lines)]).chain(stream::pending())).boxed_unsync(),
    )
}

/// The version of `a` that a standby's listeners first hear of. It had `others` too, and had watched up to 11.
async fn first_heard_after_takeover(others: usize, takeover: Vec<Step>) -> String {
    let other =
        |number| json!({"metadata": {"name": format!("b{number}"), "resourceVersion": "1"}});
    let items = Vec::from_iter((0..others).map(other).chain([object(10)]));
    let mut script = vec![
        ("limit=500", ok(json!({"metadata": {"resourceVersion": "10"}, "items": items}))),
        ("resourceVersion=10", open_watch(&[("MODIFIED", 11)])),
    ];
    script.extend(takeover);
    let (fence, (sender, mut seen)) = (Fence::default(), mpsc::unbounded_channel());
    let api = serve(script).await.behind(&fence).of::<ConfigMap>();
    let store = Store::<Partial>::new(api, Query::default(), typed);
    store.on_change(move |change| drop(sender.send((change.old.is_some(), change.new.clone()))));
    let watch = Watch::start(store);
    let version = |object: Option<Arc<Partial>>| object?.metadata.resource_version.clone();
    while version(watch.store.get(&crate::Key::new("", "a"))).as_deref() != Some("11") {
        tokio::task::yield_now().await;
    }
    assert!(!watch.store.is_synced() && seen.is_empty());

    fence.open_until(tokio::time::Instant::now() + Duration::from_secs(60));
    let (has_old, new) = timeout(Duration::from_secs(30), seen.recv()).await.unwrap().unwrap();
    assert!(watch.store.is_synced() && !has_old);
    version(new).unwrap()
}

#[tokio::test]
async fn a_standbys_store_syncs_only_once_it_has_reached_the_servers_version() {
    let at = |version| ("limit=1 ", list(version, ""));
    let relisted = || ("limit=500", list(30, ""));
    let watched = |events| ("resourceVersion=11&timeoutSeconds=3 ", open_watch(events));
    let ended = ("timeoutSeconds=3 ", Response::new(full("")));
    for (others, takeover, expected) in [
        (0, vec![relisted()], "30"),
        (2000, vec![at(11)], "11"),
        (
            2000,
            vec![at(20), watched(&[("MODIFIED", 12), ("BOOKMARK", 19), ("MODIFIED", 20)])],
            "20",
        ),
        (2000, vec![at(20), watched(&[("MODIFIED", 12), ("BOOKMARK", 21)])], "12"),
        (2000, vec![at(20), ended, relisted()], "30"),
        (2000, vec![at(5), relisted()], "30"),
    ] {
        assert_eq!(first_heard_after_takeover(others, takeover).await, expected);
    }
}

fn granted(hours: u64) -> Step {
    let reply = json!({"spec": {"expirationSeconds": hours * 3600}, "status": {"token": "bound"}});
    ("serviceaccounts/robot/token", ok(reply))
}

async fn issued(script: Vec<Step>) -> (String, u64) {
    let token = token::issue(&serve(script).await, "ns", "robot", "hub").await.unwrap();
    let hours = token.until_renewal().as_secs().div_ceil(3600);
    (token.value, hours)
}

#[tokio::test]
async fn a_token_is_renewed_after_a_twelfth_of_its_life() {
    assert_eq!(issued(vec![granted(8760)]).await, ("bound".into(), 730));
    let forbidden = ("POST /api/v1/namespaces/ns/secrets", failure(403, ""));
    assert_eq!(issued(vec![granted(24), forbidden]).await, ("bound".into(), 2));
}

#[tokio::test]
async fn a_member_that_grants_only_a_day_gets_a_secret_and_loses_our_year_old_ones() {
    let secret = |name, hub, date| {
        let annotations = json!({token::ACCOUNT_NAME: "robot", "flotilla.io/hub": hub});
        let time = format!("{date}T00:00:00Z");
        json!({"metadata": {"namespace": "ns", "name": name, "generateName": "robot-token-", "annotations": annotations, "creationTimestamp": time}})
    };
    let all = [
        secret("new", "hub", "2030-06-01"),
        secret("in-use", "hub", "2030-05-01"),
        secret("in-a-backup", "hub", "2029-07-01"),
        secret("old", "hub", "2029-05-01"),
        secret("theirs", "other", "2020-01-01"),
    ];
    let script = |deleted| {
        vec![
            granted(24),
            ("POST /api/v1/namespaces/ns/secrets", ok(all[0].clone())),
            ("secrets/new", ok(json!({"metadata": {}, "data": {"token": "a2VwdA=="}}))),
            ("fieldSelector", ok(json!({"metadata": {}, "items": all}))),
            ("DELETE /api/v1/namespaces/ns/secrets/old ", deleted),
        ]
    };
    assert_eq!(issued(script(ok(json!({})))).await, ("kept".into(), 730));
    let member = serve(script(failure(500, "the deletion was tried"))).await;
    let error = token::issue(&member, "ns", "robot", "hub").await.err().unwrap();
    assert_eq!(error.to_string(), "the deletion was tried");
}
