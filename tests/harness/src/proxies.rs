//! Proxies that we did not write.

use std::{
    fs::{self, Permissions},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
};

use flotilla_local::{pki::Leaf, ports};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Daemon, folder, until_it};

/// `hunter2`, as `htpasswd -m` stores it.
const HASHED_PASSWORD: &str = "$apr1$flotilla$RnuCjgEhK.HWEKKmJ7r1B.";

pub fn proxy_program(name: &str) -> Command {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
    let missing =
        |_| panic!("{name} is missing; on Debian: apt install squid tinyproxy-bin microsocks");
    Command::new(which::which_in(name, Some(path), ".").unwrap_or_else(missing))
}

pub fn start_proxy(command: Command, address: &str, port: u16) -> Daemon {
    let daemon = Daemon::start(command, &folder("real-proxies").join(port.to_string()));
    let look = || (TcpStream::connect((address, port)).is_ok(), daemon.output());
    until_it(look, |(is_up, _)| *is_up);
    daemon
}

/// It lets in the user `edge` with the password `hunter2`.
pub struct Squid {
    pub port: u16,
    /// This port also needs the header `X-Site-Key: north`.
    pub tls_port: u16,
    _daemon: Daemon,
    _files: TempDir,
}

impl Squid {
    pub fn start(address: &str, leaf: &Leaf) -> Self {
        // Started by root, Squid reads its files as another user.
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let write = |name: &str, text: &str| {
            let file = dir.path().join(name);
            fs::write(&file, text).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
            file.display().to_string()
        };
        let (port, tls_port) = (ports::pick().unwrap(), ports::pick().unwrap());
        let (certificate, key) = (write("crt", &leaf.certificate), write("key", &leaf.key));
        let users = write("users", &format!("edge:{HASHED_PASSWORD}\n"));
        let config = format!(
            "http_port {address}:{port}
            https_port {address}:{tls_port} tls-cert={certificate} tls-key={key}
            auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}
            acl known proxy_auth REQUIRED
            acl plain localport {port}
            acl keyed req_header X-Site-Key ^north$
            http_access deny !known
            http_access allow CONNECT plain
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
        let mut command = proxy_program("squid");
        command.args([
            "-N",
            "-d1",
            &format!("-nflotilla{port}"),
            "-f",
            &write("squid.conf", &config),
        ]);
        Self { port, tls_port, _daemon: start_proxy(command, address, tls_port), _files: dir }
    }
}
