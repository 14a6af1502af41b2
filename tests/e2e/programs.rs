//! Finding and installing the stock programs, from a local stand-in for the official releases.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    thread,
};

use flate2::{Compression, write::GzEncoder};
use flotilla_local::programs::{
    APISERVER, CONTROLLER_MANAGER, ETCD, ETCD_VERSION, KUBERNETES_VERSION, SERVERS,
};
use ring::digest::{SHA256, digest};
use rustix::process::Signal;
use tokio::process::Command;

use crate::harness::*;

type Files = HashMap<String, Vec<u8>>;

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Small to download, and runs the real program.
fn launcher(name: &str) -> Vec<u8> {
    format!("#!/bin/sh\nexec '{}' \"$@\"\n", PROGRAMS.path(name).unwrap().display()).into()
}

fn kubernetes_path(name: &str) -> String {
    format!("/v{KUBERNETES_VERSION}/bin/linux/{ARCHITECTURE}/{name}")
}

/// The files of both projects' releases, laid out as they publish them.
fn releases() -> Files {
    let sum = |bytes: &[u8]| hex::encode(digest(&SHA256, bytes));
    let mut files = Files::new();
    for name in [APISERVER, CONTROLLER_MANAGER] {
        files.insert(format!("{}.sha256", kubernetes_path(name)), sum(&launcher(name)).into());
        files.insert(kubernetes_path(name), launcher(name));
    }
    let release = format!("etcd-v{ETCD_VERSION}-linux-{ARCHITECTURE}");
    let (mut archive, mut header) = (
        tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast())),
        tar::Header::new_gnu(),
    );
    header.set_size(launcher(ETCD).len() as u64);
    archive.append_data(&mut header, format!("{release}/etcd"), launcher(ETCD).as_slice()).unwrap();
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sums = format!(
        "{}  etcd-v{ETCD_VERSION}-darwin-amd64.zip\n{}  {release}.tar.gz\n",
        sum(b""),
        sum(&archive)
    );
    files.insert(format!("/v{ETCD_VERSION}/SHA256SUMS"), sums.into());
    files.insert(format!("/v{ETCD_VERSION}/{release}.tar.gz"), archive);
    files
}

/// Serves each file after a redirect, as the real hosts do. Returns the base URL.
fn serve(files: Files) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let (status, body) = match path.strip_prefix("/storage").map(|path| files.get(path)) {
                None => (format!("302 Found\r\nLocation: /storage{path}"), &[][..]),
                Some(None) => ("404 Not Found".into(), &[][..]),
                Some(Some(body)) => ("200 OK".into(), body.as_slice()),
            };
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            // A client may hang up as soon as it has seen a redirect.
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    url
}

/// `up` on a machine that has nothing but what is in `home/bin`.
fn up(home: &Path, mirror: &str) -> Command {
    let mut command = flotilla("up --listen=127.0.0.1:0");
    command.env_clear().env("HOME", home).env("PATH", home.join("bin"));
    command.env("FLOTILLA_KUBERNETES_MIRROR", mirror).env("FLOTILLA_ETCD_MIRROR", mirror);
    command
}

fn write_script(path: &Path, body: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn cached(home: &Path, name: &str) -> bool {
    home.join(format!(".cache/flotilla/kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}/{name}"))
        .exists()
}

#[test]
fn conda_is_asked_first_and_the_official_releases_next() {
    let home = folder("programs/official");
    write_script(&home.join("bin/mamba"), r#"echo "cannot solve: $*" >&2; exit 1"#);
    let mut hub = Daemon::start(up(&home, &serve(releases())), &home.join("log"));
    let output = hub.until_it_says("Flotilla is ready");
    assert_contains(
        &output,
        "cannot solve: create --yes --quiet --override-channels --channel conda-forge",
    );
    assert!(SERVERS.iter().all(|name| cached(&home, name)));
    Cluster::new(&home.join(".local/share/flotilla/kubeconfig")).kubectl("get clusters");
    assert!(hub.stop(Signal::INT).success());
}

#[test]
fn a_download_with_the_wrong_checksum_installs_nothing() {
    let home = folder("programs/tampered");
    let mut files = releases();
    files.insert(kubernetes_path(CONTROLLER_MANAGER), b"something else".into());
    run(up(&home, &serve(files)), "").refused(
        "downloading kube-controller-manager failed: its checksum is not the published one",
    );
    assert!(!SERVERS.iter().any(|name| cached(&home, name)));
}

#[test]
fn a_program_that_cannot_start_is_named_with_its_last_words() {
    let home = folder("programs/broken");
    for name in SERVERS {
        write_script(&home.join("bin").join(name), "echo disk on fire; exit 3");
    }
    run(up(&home, &serve(Files::new())), "")
        .refused("error: etcd did not start: exit status: 3; its last words: disk on fire");
}
