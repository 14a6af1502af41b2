//! Every kind of proxy, for Push and Pull members. The far end has a name that only its proxy resolves.

use flotilla_local::sandbox::proxy::ProxyAuth;

use crate::{harness::*, paths};

/// Authentication ends with the handshake, so one row of each scheme tries every path.
fn check_paths(kind: ProxyKind, member: &Member) {
    match kind.1 {
        ProxyAuth::Password => paths::ALL.iter().for_each(|path| path(member)),
        _ => [paths::apply, paths::logs].iter().for_each(|path| path(member)),
    }
}

fn push(kind: ProxyKind) {
    let mut site = site();
    let setup = ProxySetup::new(kind, "site.invalid:6443", site.port());
    site.join_by(setup);
    check_paths(kind, &site.member);

    let ProxySetup { proxy, flags } = site.setup();
    let before = proxy.tunnels();
    site.run("join", &proxy.endpoint(), flags).says("is Ready");
    let dry_run = [flags.as_slice(), &["--dry-run".into()]].concat();
    site.run("unjoin", &proxy.endpoint(), &dry_run).says("site can leave");
    assert!(proxy.tunnels() >= before + 2);
    let cluster = connectivity_hub().hub.get("Cluster", "", "site").to_string();
    assert!(!cluster.contains("same") && !cluster.contains("northwest"), "{cluster}");
}

fn agent(kind: ProxyKind) {
    let mut ship = ship();
    let _proxy = ship.launch(kind, "");
    check_paths(kind, &ship.member);
}

macro_rules! rows {
    ($($name:ident: $kind:expr,)*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn carries_a_push_member_and_the_cli() {
                push($kind);
            }

            #[test]
            fn carries_an_agent() {
                agent($kind);
            }
        })*
    };
}

rows! {
    http_open: ProxyKind("http", ProxyAuth::Nothing),
    http_password: ProxyKind("http", ProxyAuth::Password),
    http_header: ProxyKind("http", ProxyAuth::Header),
    https_open: ProxyKind("https", ProxyAuth::Nothing),
    https_password: ProxyKind("https", ProxyAuth::Password),
    https_header: ProxyKind("https", ProxyAuth::Header),
    socks5_open: ProxyKind("socks5", ProxyAuth::Nothing),
    socks5_password: ProxyKind("socks5", ProxyAuth::Password),
}
