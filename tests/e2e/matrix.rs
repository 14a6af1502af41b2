//! Every kind of proxy, on every path. The far end has a name that only its proxy resolves.

use flotilla_local::sandbox::proxy::Demand;

use crate::{harness::*, paths};

fn cli(row: Row) {
    let site = site_behind(row);
    let Way { proxy, flags } = site.way();
    let before = proxy.tunnels();
    assert_contains(&site.run("join", &proxy.endpoint(), flags).ok(), "is Ready");
    let rehearsal = [flags.as_slice(), &["--dry-run".into()]].concat();
    assert_contains(&site.run("unjoin", &proxy.endpoint(), &rehearsal).ok(), "site can leave");
    assert!(proxy.tunnels() >= before + 2);
    let cluster = shore().hub.get("Cluster", "", "site").to_string();
    assert!(!cluster.contains("same") && !cluster.contains("northwest"), "{cluster}");
}

fn agent(row: Row) {
    let mut ship = ship();
    let _proxy = ship.launch(row, "");
    paths::ALL.iter().for_each(|path| path(&ship.member));
}

macro_rules! cells {
    ($row:expr, $($path:ident)*) => {
        $(#[test]
        fn $path() {
            paths::$path(&site_behind($row).member);
        })*
    };
}

macro_rules! rows {
    ($($name:ident: $row:expr,)*) => {
        $(mod $name {
            use super::*;

            cells!($row, probe watch apply cluster_proxy logs exec port_forward);

            #[test]
            fn cli() {
                super::cli($row);
            }

            #[test]
            fn every_path_of_an_agent() {
                agent($row);
            }
        })*
    };
}

rows! {
    http_open: Row("http", Demand::Nothing),
    http_password: Row("http", Demand::Password),
    http_header: Row("http", Demand::Header),
    https_open: Row("https", Demand::Nothing),
    https_password: Row("https", Demand::Password),
    https_header: Row("https", Demand::Header),
    socks5_open: Row("socks5", Demand::Nothing),
    socks5_password: Row("socks5", Demand::Password),
}
