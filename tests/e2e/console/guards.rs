//! What the console refuses.

use flotilla_link::Route;
use http::Response;

use super::{console_fleet, latest_link, sign_in};
use crate::harness::*;

fn header<'a, B>(response: &'a Response<B>, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

#[test]
fn a_link_works_once_and_only_the_consoles_own_pages_can_write() {
    let fleet = console_fleet();
    let origin = fleet.local_url.trim_end_matches("/console/");
    let local = Route::new(kube::Config::new(origin.parse().unwrap()));
    let status =
        |path: &str, headers: &[(&str, &str)], body| send(&local, path, headers, body).status();
    let link = latest_link(&fleet.console);
    let link = link.strip_prefix(origin).unwrap();
    for path in ["/console/", "/console/?code=", "/console/?code=0", "/console/teams"] {
        assert_eq!(status(path, &[], None), 401, "{path}");
    }
    let signed_in = send(&local, link, &[], None);
    assert_contains_all(
        header(&signed_in, "set-cookie"),
        &["HttpOnly", "SameSite=Lax", "Path=/console"],
    );
    assert_eq!(status(link, &[], None), 401);
    assert!(!latest_link(&fleet.console).ends_with(link));

    let cookie = ("Cookie", header(&signed_in, "set-cookie").split(';').next().unwrap());
    let page = send(&local, "/console/", &[cookie], None);
    assert_contains_all(
        header(&page, "content-security-policy"),
        &["default-src 'none'", "frame-ancestors 'none'"],
    );
    assert_eq!(page.status(), 200);
    for foreign in
        [&[cookie][..], &[cookie, ("Origin", "null")], &[cookie, ("Origin", "http://127.0.0.1:1")]]
    {
        assert_eq!(status("/console/clusters/paris/drain", foreign, Some("")), 403, "{foreign:?}");
    }
    assert!(fleet.hub.get("Cluster", "", "paris")["spec"]["taints"].is_null());

    let mut stream = std::net::TcpStream::connect(origin.trim_start_matches("http://")).unwrap();
    let request = format!(
        "GET /console/ HTTP/1.1\r\nHost: rebound.example\r\nCookie: {}\r\nConnection: close\r\n\r\n",
        cookie.1
    );
    std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
    assert!(std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 421"));
    fleet.hub.run_cli("console --listen=0.0.0.0:0").refused("it must be on loopback");
}

#[test]
fn the_gateway_takes_only_a_sign_in_that_began_there_and_runs_nothing_from_a_member() {
    let fleet = console_fleet();
    // This has the administrator's certificate, which means nothing to the console.
    let ask = |path: &str, headers: &[(&str, &str)]| send(&fleet.hub.route, path, headers, None);
    for headers in [&[][..], &[("Cookie", "__Secure-flotilla-token-0=forged")]] {
        let response = ask("/console/teams", headers);
        assert_contains_all(
            header(&response, "location"),
            &["/api/oidc/auth?", "code_challenge_method=S256"],
        );
    }
    let (status, page) = read(ask("/console/callback?state=theirs&code=theirs", &[]));
    assert!(status == 401 && page.contains("began in another browser"), "{page}");
    let proxied = ask(&flotilla_api::names::cluster_path("paris", "proxy/version"), &[]);
    assert_eq!(
        (proxied.status().as_u16(), header(&proxied, "content-security-policy")),
        (200, "sandbox")
    );

    let tab = fleet.viewer("teams");
    assert!(!text(&tab.run("return document.cookie", serde_json::json!([]))).contains("flotilla"));
    tab.click("Sign out").sees("main", &["You have signed out"]);
    sign_in(tab, &fleet.gateway_url, "vera");
}
