//! The handshake with each kind of proxy, against scripted peers on loopback.

#![allow(clippy::unwrap_used)]

use flotilla_api::cluster::ClusterSpec;
use flotilla_link::{Access, Link, Route, describe, full};
use http_body_util::BodyExt;
use k8s_openapi::ByteString;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

const MEMBER_REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn access(scheme: &str, proxy: &TcpListener) -> Access {
    let spec = ClusterSpec {
        api_endpoint: Some("http://member.invalid:6443/prefix".into()),
        proxy_url: Some(format!("{scheme}://ada:hunter2@{}", proxy.local_addr().unwrap())),
        proxy_header: [("X-Site".into(), "north,south".into())].into(),
        ..ClusterSpec::default()
    };
    Access::to_member(&spec, [("token".into(), ByteString("abc".into()))].into())
}

async fn ask(link: &Link) -> Result<String, String> {
    let request = http::Request::get("/readyz").body(full("")).unwrap();
    let response = link.send(request).await.map_err(|error| describe(&error))?;
    let body = response.into_body().collect().await.map_err(|error| describe(&error))?;
    Ok(String::from_utf8_lossy(&body.to_bytes()).into())
}

/// Asks a member that only a proxy can name for `/readyz`. The proxy answers each message with the
/// next of `replies`. Returns the outcome and all that the proxy was sent.
async fn ask_through(scheme: &str, replies: &[&[u8]]) -> (Result<String, String>, String) {
    ask_by(scheme, replies, |_| ()).await
}

async fn ask_by(
    scheme: &str,
    replies: &[&[u8]],
    edit: impl FnOnce(&mut Route),
) -> (Result<String, String>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut route = access(scheme, &listener).route().unwrap();
    edit(&mut route);
    let link = Link::new(&route).unwrap();
    let proxy = async {
        let (mut stream, mut heard) =
            (listener.accept().await.unwrap().0, Vec::with_capacity(1 << 16));
        for reply in replies {
            stream.read_buf(&mut heard).await.unwrap();
            stream.write_all(reply).await.unwrap();
        }
        String::from_utf8_lossy(&heard).into_owned()
    };
    tokio::join!(ask(&link), proxy)
}

#[tokio::test]
async fn connect_carries_the_name_the_credentials_and_the_headers_to_the_proxy_alone() {
    let (outcome, heard) =
        ask_through("http", &[b"HTTP/1.0 200 Connection established\r\n\r\n", MEMBER_REPLY]).await;
    assert_eq!(outcome.unwrap(), "ok");
    let (connect, request) = heard.split_once("\r\n\r\n").unwrap();
    for expected in [
        "CONNECT member.invalid:6443 ",
        "X-Site: north",
        "X-Site: south",
        "Proxy-Authorization: Basic YWRhOmh1bnRlcjI=",
    ] {
        assert!(connect.contains(expected), "{connect}");
    }
    assert!(!connect.contains("Bearer"), "{connect}");
    assert!(request.starts_with("GET /prefix/readyz "), "{request}");
    assert!(request.contains("Bearer abc") && !request.contains("Basic"), "{request}");
}

#[tokio::test]
async fn socks5_carries_the_name_and_the_credentials() {
    let replies = [&[5, 2], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0][..], MEMBER_REPLY];
    let (outcome, heard) = ask_through("socks5", &replies).await;
    assert_eq!(outcome.unwrap(), "ok");
    assert!(heard.contains("\x03ada\x07hunter2"), "{heard:?}");
    assert!(heard.contains("\x03\x0emember.invalid"), "{heard:?}");
}

#[tokio::test]
async fn a_socks5_password_may_be_empty() {
    let replies = [&[5, 2], &[1, 0], &[5, 0, 0, 3, 1, b'p', 0, 0][..], MEMBER_REPLY];
    let (outcome, heard) = ask_by("socks5", &replies, |route| {
        route.proxy.as_mut().unwrap().credentials.as_mut().unwrap().password = "".into();
    })
    .await;
    assert_eq!(outcome.unwrap(), "ok");
    assert!(heard.contains("\x01\x03ada\x00\x05"), "{heard:?}");
}

#[tokio::test]
async fn any_success_opens_the_tunnel() {
    for status in ["HTTP/1.1 204 No Content", "HTTP/1.0 204 No Content", "HTTP/1.1 201 Created"] {
        let reply = format!("{status}\r\n\r\n");
        let (outcome, _) = ask_through("http", &[reply.as_bytes(), MEMBER_REPLY]).await;
        assert_eq!(outcome.as_deref(), Ok("ok"), "{status}");
    }
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "from-file\r\n").unwrap();
    let (outcome, heard) = ask_by("http", &[b"HTTP/1.1 200 OK\r\n\r\n", MEMBER_REPLY], |route| {
        *route = route.anonymous();
        route.config.auth_info.token_file = Some(file.path().display().to_string());
    })
    .await;
    assert_eq!(outcome.unwrap(), "ok");
    assert!(heard.contains("Bearer from-file\r\n"), "{heard}");
}

#[tokio::test]
async fn a_failure_names_the_proxy_and_the_remedy_and_not_the_password() {
    let endless = [b"HTTP/1.1 200 OK\r\nX: ", &[b'x'; 40_000][..]].concat();
    let cases: [(_, &[&[u8]], _); 10] = [
        (
            "http",
            &[b"HTTP/1.1 403 Forbidden\r\n\r\n"],
            "answered 403 Forbidden to CONNECT member.invalid:6443; have the proxy allow",
        ),
        (
            "http",
            &[b"HTTP/1.1 407 hunter2\r\nContent-Length: 9999\r\n\r\n"],
            "answered 407 Proxy Authentication Required",
        ),
        ("http", &[b"HTTP/1.1 502 Bad Gateway\r\n\r\n"], "that the proxy can resolve and reach it"),
        ("http", &[b"SSH-2.0-OpenSSH\r\n"], "the right port and scheme"),
        ("http", &[&endless], "too large"),
        ("socks5", &[&[5, 2], &[1, 1]], "it refused the credentials"),
        ("socks5", &[&[5, 0], &[5, 2, 0, 1, 0, 0, 0, 0, 0, 0]], "its rules forbid that"),
        ("socks5", &[&[5, 0x42]], "the right port and scheme"),
        ("socks5", &[MEMBER_REPLY], "the right port and scheme"),
        ("https", &[MEMBER_REPLY], "its URL starts with http://"),
    ];
    for (scheme, replies, expected) in cases {
        let message = ask_through(scheme, replies).await.0.unwrap_err();
        assert!(message.contains(expected), "{message}");
        assert!(message.contains(&format!("proxy {scheme}://127.0.0.1:")), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn no_socks_reply_is_a_panic() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        // Small numbers, so that many replies get some way into the handshake.
        let mut reply = vec![5];
        reply.extend((0..24).map(|_| [0, 0, 1, 2, 3, 4, 5, 255][random.usize(..8)]));
        assert!(ask_through("socks5", &[&reply]).await.0.is_err());
    }
}

#[tokio::test]
async fn a_silent_proxy_is_given_up_on_and_then_spared() {
    for scheme in ["http", "https", "socks5"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut access = access(scheme, &listener);
        access.secret.insert("linkTimeout".into(), ByteString("1s".into()));
        let link = Link::new(&access.route().unwrap()).unwrap();
        for outcome in futures::future::join_all((0..20).map(|_| ask(&link))).await {
            let message = outcome.unwrap_err();
            assert!(message.contains("no answer within 500ms"), "{message}");
        }
        let dials = listener.into_std().unwrap().incoming().map_while(Result::ok).count();
        assert_eq!(dials, 1, "twenty requests share one dial");
    }
}
