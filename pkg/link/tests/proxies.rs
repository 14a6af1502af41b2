//! The handshake with each kind of proxy, against scripted peers on loopback.

#![allow(clippy::unwrap_used)]

use flotilla_api::cluster::ClusterSpec;
use flotilla_link::{MemberAccess, describe};
use k8s_openapi::ByteString;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

const MEMBER_REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// Asks a member that only a proxy can name for `/readyz`. The proxy answers each message with the
/// next of `replies`. Returns the outcome and all that the proxy was sent.
async fn ask_through(scheme: &str, replies: &[&[u8]]) -> (Result<String, String>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec = ClusterSpec {
        api_endpoint: Some("http://member.invalid:6443/prefix".into()),
        proxy_url: Some(format!("{scheme}://ada:hunter2@{}", listener.local_addr().unwrap())),
        proxy_header: [("X-Site".into(), "north,south".into())].into(),
        ..ClusterSpec::default()
    };
    let access = MemberAccess::new(&spec, [("token".into(), ByteString("abc".into()))].into());
    let client = access.route().unwrap().client().unwrap();
    let proxy = async {
        let (mut stream, mut heard) =
            (listener.accept().await.unwrap().0, Vec::with_capacity(1 << 16));
        for reply in replies {
            stream.read_buf(&mut heard).await.unwrap();
            stream.write_all(reply).await.unwrap();
        }
        String::from_utf8_lossy(&heard).into_owned()
    };
    let (outcome, heard) = tokio::join!(
        client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap()),
        proxy
    );
    (outcome.map_err(|error| describe(&error)), heard)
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
    assert!(
        request.starts_with("GET /prefix/readyz ")
            && request.contains("Bearer abc")
            && !request.contains("Basic"),
        "{request}"
    );
}

#[tokio::test]
async fn socks5_carries_the_name_and_the_credentials() {
    let (outcome, heard) =
        ask_through("socks5", &[&[5, 2], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], MEMBER_REPLY])
            .await;
    assert_eq!(outcome.unwrap(), "ok");
    assert!(
        heard.contains("\x03ada\x07hunter2") && heard.contains("\x03\x0emember.invalid"),
        "{heard:?}"
    );
}

#[tokio::test]
async fn a_failure_names_the_proxy_and_not_its_password() {
    let cases: [(_, &[&[u8]], _); 4] = [
        (
            "http",
            &[b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"],
            "answered 403 Forbidden to CONNECT member.invalid:6443",
        ),
        ("http", &[b"SSH-2.0-OpenSSH\r\n"], "opened no tunnel"),
        ("socks5", &[&[5, 2], &[1, 1]], "opened no tunnel"),
        ("https", &[MEMBER_REPLY], "TLS with the proxy"),
    ];
    for (scheme, replies, expected) in cases {
        let message = ask_through(scheme, replies).await.0.unwrap_err();
        assert!(
            message.contains(expected) && message.contains(&format!("proxy {scheme}://127.0.0.1:")),
            "{message}"
        );
        assert!(!message.contains("hunter2"), "{message}");
    }
}
