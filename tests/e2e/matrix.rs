//! Every kind of proxy, on every path. The far end has a name that only its proxy resolves.

use flotilla_local::sandbox::proxy::ProxyAuth;

use crate::{harness::*, paths};

fn push(row: Row) {
    let mut site = site();
    let way = Way::new(row, "site.invalid:6443", site.port());
    site.join_by(way);
    paths::ALL.iter().for_each(|path| path(&site.member));

    let Way { proxy, flags } = site.way();
    let before = proxy.tunnels();
    site.run("join", &proxy.endpoint(), flags).says("is Ready");
    let rehearsal = [flags.as_slice(), &["--dry-run".into()]].concat();
    site.run("unjoin", &proxy.endpoint(), &rehearsal).says("site can leave");
    assert!(proxy.tunnels() >= before + 2);
    let cluster = connectivity_hub().hub.get("Cluster", "", "site").to_string();
    assert!(!cluster.contains("same") && !cluster.contains("northwest"), "{cluster}");
}

fn agent(row: Row) {
    let mut ship = ship();
    let _proxy = ship.launch(row, "");
    paths::ALL.iter().for_each(|path| path(&ship.member));
}

macro_rules! rows {
    ($($name:ident: $row:expr,)*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn every_path_of_a_push_member_and_the_cli() {
                push($row);
            }

            #[test]
            fn every_path_of_an_agent() {
                agent($row);
            }
        })*
    };
}

rows! {
    http_open: Row("http", ProxyAuth::Nothing),
    http_password: Row("http", ProxyAuth::Password),
    http_header: Row("http", ProxyAuth::Header),
    https_open: Row("https", ProxyAuth::Nothing),
    https_password: Row("https", ProxyAuth::Password),
    https_header: Row("https", ProxyAuth::Header),
    socks5_open: Row("socks5", ProxyAuth::Nothing),
    socks5_password: Row("socks5", ProxyAuth::Password),
}
