//! Proxies that we did not write. `.ci/run` installs them.

use std::{fs, path::Path};

use flotilla_local::ports;

use crate::{harness::*, paths};

/// Only the right password leads to the member, which shows that the connection uses the proxy.
fn carries_every_path(scheme: &str, port: u16, flags: &[String]) {
    let site = site();
    let join = |password: &str| {
        let url = format!("--proxy-url={scheme}://edge:{password}@127.0.0.1:{port}");
        site.run("join", &format!("https://localhost:{}", site.port()), &[flags, &[url]].concat())
    };
    join("wrong").refused_in_one_line("give the user and password");
    join("hunter2").says("is Ready");
    connectivity_hub().hub.run_cli("doctor site").says("✓ CONNECT");
    paths::ALL.iter().for_each(|path| path(&site.member));
}

#[test]
fn squid() {
    let hub = connectivity_hub();
    let squid = Squid::start("127.0.0.1", &hub.outsider.server("squid", &[]).unwrap());
    carries_every_path("http", squid.port, &[]);
    let ca = format!("--proxy-ca={}", hub.outsider_file.display());
    carries_every_path("https", squid.tls_port, &["--proxy-header=X-Site-Key=north".into(), ca]);
}

#[test]
fn tinyproxy() {
    let (port, config) = (ports::pick().unwrap(), &folder("real-proxies").join("tinyproxy.conf"));
    let text = format!(
        "Port {port}\nListen 127.0.0.1\nTimeout 600\nMaxClients 50\nBasicAuth edge hunter2\n"
    );
    fs::write(config, text).unwrap();
    let mut command = proxy_program("tinyproxy");
    command.args([Path::new("-d"), Path::new("-c"), config]);
    let _tinyproxy = start_proxy(command, "127.0.0.1", port);
    carries_every_path("http", port, &[]);
}

#[test]
fn microsocks() {
    let (port, mut command) = (ports::pick().unwrap(), proxy_program("microsocks"));
    command.args(["-i", "127.0.0.1", "-p", &port.to_string(), "-u", "edge", "-P", "hunter2"]);
    let _microsocks = start_proxy(command, "127.0.0.1", port);
    carries_every_path("socks5", port, &[]);
}
