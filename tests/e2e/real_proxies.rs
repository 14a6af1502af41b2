//! Proxies that we did not write. `.ci/run` installs them.

use std::{
    fs::{self, Permissions},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use flotilla_local::ports;
use tokio::process::Command;

use crate::{harness::*, paths};

/// `hunter2`, as `htpasswd -m` stores it.
const HASHED_PASSWORD: &str = "$apr1$flotilla$RnuCjgEhK.HWEKKmJ7r1B.";

fn program(name: &str) -> Command {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
    let missing =
        |_| panic!("{name} is missing; on Debian: apt install squid tinyproxy-bin microsocks");
    Command::new(which::which_in(name, Some(path), ".").unwrap_or_else(missing))
}

fn start(command: Command, port: u16) -> Daemon {
    let daemon = Daemon::start(command, &folder("real-proxies").join(port.to_string()));
    let look = || (TcpStream::connect(("127.0.0.1", port)).is_ok(), daemon.output());
    until_it(look, |(is_up, _)| *is_up);
    daemon
}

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
    // Started by root, Squid reads its files as another user.
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    let write = |name: &str, text: &str| {
        let file = dir.path().join(name);
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        file.display().to_string()
    };
    let (plain, secure) = (ports::pick().unwrap(), ports::pick().unwrap());
    let leaf = connectivity_hub().outsider.server("squid", &[]).unwrap();
    let (certificate, key) = (write("crt", &leaf.certificate), write("key", &leaf.key));
    let users = write("users", &format!("edge:{HASHED_PASSWORD}\n"));
    let config = format!(
        "http_port 127.0.0.1:{plain}
        https_port 127.0.0.1:{secure} tls-cert={certificate} tls-key={key}
        auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}
        acl known proxy_auth REQUIRED
        acl keyed req_header X-Site-Key ^north$
        http_access deny !known
        http_access allow CONNECT keyed
        http_access deny all
        visible_hostname localhost
        dns_nameservers 127.0.0.1
        pinger_enable off
        pid_filename none
        access_log none
        cache_log /dev/null
        netdb_filename none
        memory_cache_shared off
        cache deny all\n"
    );
    let mut command = program("squid");
    command.args(["-N", "-d1", &format!("-nflotilla{plain}"), "-f", &write("squid.conf", &config)]);
    let _squid = start(command, secure);
    let header = "--proxy-header=X-Site-Key=north".to_owned();
    carries_every_path("http", plain, std::slice::from_ref(&header));
    let ca = format!("--proxy-ca={}", connectivity_hub().outsider_file.display());
    carries_every_path("https", secure, &[header, ca]);
}

#[test]
fn tinyproxy() {
    let (port, config) = (ports::pick().unwrap(), &folder("real-proxies").join("tinyproxy.conf"));
    let text = format!(
        "Port {port}\nListen 127.0.0.1\nTimeout 600\nMaxClients 50\nBasicAuth edge hunter2\n"
    );
    fs::write(config, text).unwrap();
    let mut command = program("tinyproxy");
    command.args([Path::new("-d"), Path::new("-c"), config]);
    let _tinyproxy = start(command, port);
    carries_every_path("http", port, &[]);
}

#[test]
fn microsocks() {
    let (port, mut command) = (ports::pick().unwrap(), program("microsocks"));
    command.args(["-i", "127.0.0.1", "-p", &port.to_string(), "-u", "edge", "-P", "hunter2"]);
    let _microsocks = start(command, port);
    carries_every_path("socks5", port, &[]);
}
