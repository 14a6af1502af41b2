//! Finding and installing the stock programs, from a local stand-in for the official releases.

use std::{
    collections::HashMap, fs, future::ready, os::unix::fs::PermissionsExt, path::Path, sync::Arc,
};

use flotilla_link::full;
use flotilla_local::programs::{
    APISERVER, CONTROLLER_MANAGER, ETCD, ETCD_RELEASES, ETCD_VERSION, HELM, HELM_VERSION,
    KUBERNETES_VERSION, Releases, SERVERS, Sources,
};
use http::Response;
use ring::digest::{SHA256, digest};
use rustix::process::Signal;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::{backup::archive, harness::*};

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
    for version in &ETCD_RELEASES[1..] {
        let release = format!("etcd-v{version}-linux-{ARCHITECTURE}");
        let archive = archive(&format!("{release}/etcd"), &etcd_posing_as(version));
        let (other, own) = (sum(b""), sum(&archive));
        let sums = format!("{other}  etcd-v{version}-darwin-amd64.zip\n{own}  {release}.tar.gz\n");
        files.insert(format!("/v{version}/SHA256SUMS"), sums.into());
        files.insert(format!("/v{version}/{release}.tar.gz"), archive);
    }
    files
}

/// The tests have one real etcd. This one notes each start in its working directory, and fails if told to.
fn etcd_posing_as(version: &str) -> String {
    let real = PROGRAMS.path(ETCD).unwrap().display();
    format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && echo etcd Version: {version} && exit\n\
         [ -e fail-{version} ] && exit 1\necho {version} >>started\nexec '{real}' \"$@\"\n"
    )
}

/// Serves each file after a redirect, as the real hosts do. Returns the base URL.
fn mirror(files: Files) -> (String, AbortOnDropHandle<()>) {
    let files = Arc::new(files);
    let (port, server) = serve(None, move |request| {
        let (path, reply) = (request.uri().path(), Response::builder());
        let reply = match path.strip_prefix("/storage").map(|path| files.get(path)) {
            None => reply.status(302).header("Location", format!("/storage{path}")).body(full("")),
            Some(None) => reply.status(404).body(full("")),
            Some(Some(file)) => reply.body(full(file.clone())),
        };
        ready(reply.unwrap())
    });
    (format!("http://127.0.0.1:{port}"), server)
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
fn the_programs_are_installed_and_old_data_is_upgraded_one_minor_version_at_a_time() {
    let (home, (mirror, _server)) = (folder("programs/official"), mirror(releases()));
    let (dir, [_, middle, latest]) = (home.join(".local/share/flotilla"), ETCD_RELEASES);
    let read = |name: &str| fs::read_to_string(dir.join(name)).unwrap();
    let start = |arguments: &[&str]| {
        let mut command = up(&home, &mirror);
        command.args(arguments);
        let mut hub = Daemon::start(command, &home.join("log"));
        (hub.until_it_says("Flotilla is ready"), hub, Cluster::new(&dir.join("kubeconfig")))
    };
    write_script(&home.join("bin/mamba"), r#"echo "cannot solve: $*" >&2; exit 1"#);
    std::os::unix::fs::symlink(PROGRAMS.path(ETCD).unwrap(), home.join("bin/etcd")).unwrap();
    let (output, mut hub, cluster) = start(&["--bin-dir", home.join("bin").to_str().unwrap()]);
    let failure = "cannot solve: create --yes --quiet --override-channels --channel conda-forge";
    assert_contains(&output, failure);
    assert!(cached(&home, APISERVER) && cached(&home, CONTROLLER_MANAGER));
    cluster.kubectl("create secret generic kept --from-literal=key=value");
    assert!(hub.stop(Signal::INT).success());

    let (database, failure) = ("member/snap/db", dir.join(format!("etcd/fail-{latest}")));
    let bytes = |folder: &str| fs::read(dir.join(folder).join(database)).unwrap();
    let original = bytes("etcd");
    fs::write(&failure, "").unwrap();
    run(up(&home, &mirror), "")
        .refused("it is unchanged, and etcd 3.4 in --bin-dir still opens it");
    assert!(bytes("etcd") == original && read("etcd-version") == "3.4\n");

    fs::remove_file(failure).unwrap();
    let (_, _hub, cluster) = start(&[]);
    assert_eq!(cluster.secret("default", "kept", "key"), "value");
    assert_eq!(Vec::from_iter(read("etcd/started").lines()), [middle, middle, latest, latest]);
    assert!(bytes("etcd/backup-3.4") == original && read("etcd-version") == "3.6\n");
}

#[test]
fn a_download_with_the_wrong_checksum_installs_nothing() {
    let home = folder("programs/tampered");
    let mut files = releases();
    files.insert(kubernetes_path(CONTROLLER_MANAGER), b"something else".into());
    let (mirror, _server) = mirror(files);
    run(up(&home, &mirror), "").refused(
        "downloading kube-controller-manager failed: its checksum is not the published one",
    );
    assert!(!SERVERS.iter().any(|name| cached(&home, name)));
}

#[test]
fn helm_is_downloaded_where_there_is_no_conda() {
    let (path, home) =
        (format!("/helm-v{HELM_VERSION}-linux-{ARCHITECTURE}.tar.gz"), folder("programs/helm"));
    let packed = archive(&format!("linux-{ARCHITECTURE}/helm"), "the program");
    let sum = format!("{}  {}\n", hex::encode(digest(&SHA256, &packed)), &path[1..]);
    let (helm, _server) =
        mirror([(format!("{path}.sha256sum"), sum.into()), (path, packed)].into());
    let releases = Releases { helm, ..Releases::default() };
    let sources = Sources { bin_dir: None, search_path: "".into(), cache: Some(home), releases };
    let installed = sources.ensure(&[HELM]).unwrap();
    assert_eq!(fs::read_to_string(installed.path(HELM).unwrap()).unwrap(), "the program");
}

#[test]
fn a_program_that_cannot_start_is_named_with_its_last_words() {
    let home = folder("programs/broken");
    for name in SERVERS {
        write_script(&home.join("bin").join(name), "echo disk on fire; exit 3");
    }
    let (mirror, _server) = mirror(Files::new());
    run(up(&home, &mirror), "")
        .refused("error: etcd did not start: exit status: 3; its last words: disk on fire");
}
