//! What an earlier commit stored, as `hack/upgrade-fixture.sh` keeps it, opened by this one.

use std::{collections::BTreeMap, fs, path::Path};

use flate2::read::GzDecoder;
use flotilla_local::{Role, flags::ETCD_SOCKET, programs::ETCDCTL, sandbox};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{manifests::*, *};

const FIXTURE: &str = "tests/e2e/upgrade/7edfa7e";
/// Where the stored Cluster has its member. No other test picks a port this low.
const MEMBER_PORT: u16 = 16443;
const NS: &str = "shop";
/// The templates that an annotation may change nothing else in.
const EDITED: [(&str, &str); 10] = [
    ("ConfigMap", "settings"),
    ("Secret", "login"),
    ("Deployment", "web"),
    ("StatefulSet", "database"),
    ("DaemonSet", "logs"),
    ("Pod", "solo"),
    ("CronJob", "nightly"),
    ("Service", "web"),
    ("PersistentVolumeClaim", "uploads"),
    ("Widget", "one"),
];

#[test]
fn an_earlier_data_directory_and_backup_open_whole_and_no_pod_restarts() {
    take_seat();
    let dir = folder("upgrade/directory/hub");
    let archive = fs::File::open(source(FIXTURE).join("data-dir.tar.gz")).unwrap();
    tar::Archive::new(GzDecoder::new(archive)).unpack(&dir).unwrap();
    opens_whole(&dir);

    let dir = folder("upgrade/backup").join("hub");
    restore("backup.tar.gz", &dir);
    opens_whole(&dir);
}

fn restore(name: &str, dir: &Path) {
    let mut command = flotilla_in(dir, "restore");
    command.arg(source(FIXTURE).join(name));
    run(command, "").ok();
}

fn start_member(root: &Path) -> Member {
    // Its node is named after it, and a new one would get Pods of its own.
    restore("member.tar.gz", &root.join("member2"));
    let mut member = sandbox::Member::new(root, "member2", PROGRAMS.clone(), Role::Member).unwrap();
    member.plane.port = MEMBER_PORT;
    block_on(member.plane.renew()).unwrap();
    let [member] = Member::start_all([member]);
    member
}

/// What each object in the member is, without its marks and status.
fn contents(member: &Member) -> BTreeMap<String, Value> {
    let kinds = EDITED.map(|(kind, _)| kind).into_iter().chain(["Job", "ReplicaSet"]);
    let listed = kinds.flat_map(|kind| member.list(kind, NS).into_iter().map(move |o| (kind, o)));
    let essence = |(kind, object): (&str, Value)| {
        let (metadata, content) = (&object["metadata"], [&object["spec"], &object["data"]]);
        let name = format!("{kind} {}", text(&metadata["name"]));
        (name, json!([metadata["uid"], metadata["deletionTimestamp"], content]))
    };
    listed.map(essence).collect()
}

fn opens_whole(dir: &Path) {
    let mut member = start_member(dir.parent().unwrap());
    let before = contents(&member);
    assert_eq!(before.keys().filter(|name| name.starts_with("Pod ")).count(), 7);
    let mut hub = Hub::up(dir, "--listen=127.0.0.1:0");

    // Each edit that arrives was rendered and applied anew.
    for (kind, name) in EDITED {
        let metadata = serde_json::from_value(hub.get(kind, NS, name)["metadata"].take()).unwrap();
        let metadata = ObjectMeta { resource_version: None, ..metadata };
        let patch = json!({"metadata": {"annotations": {"example.org/edited": "true"}}});
        block_on(hub.api(kind).unwrap().patch(&metadata, patch)).unwrap();
    }
    for (kind, name) in EDITED {
        member.until(kind, NS, name, |copy| {
            copy["metadata"]["annotations"]["example.org/edited"] == "true"
        });
    }
    let is_applied = |work: &Value| {
        let applied = condition(work, "Applied");
        applied["status"] == "True"
            && applied["observedGeneration"] == work["metadata"]["generation"]
    };
    let works = || hub.list("Work", "karmada-es-member").into_iter();
    until_it(|| works().find(|work| !is_applied(work)), Option::is_none);
    let after = contents(&member);
    before.iter().for_each(|(name, content)| assert_eq!(after.get(name), Some(content), "{name}"));
    assert_eq!(Vec::from_iter(after.keys()), Vec::from_iter(before.keys()));

    for line in fs::read_to_string(source(FIXTURE).join("objects.txt")).unwrap().lines() {
        let [kind, namespace, name, id] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert_eq!(hub.get(kind, namespace, name)["metadata"]["uid"], id, "{line}");
    }
    for key in ["overridepolicies/shop/password", "clusteroverridepolicies/mirror"] {
        until(|| {
            stored(dir, &format!("policy.karmada.io/{key}")).starts_with("k8s:enc:secretbox:")
        });
    }
    let both = with_spec(service("both"), json!({"ipFamilyPolicy": "RequireDualStack"}));
    hub.until_created("default", &both);
    hub.daemon.stop(Signal::KILL);
    block_on(member.sandbox.stop());
}

/// An object as etcd holds it.
fn stored(dir: &Path, key: &str) -> String {
    let mut command = Command::new(PROGRAMS.path(ETCDCTL).unwrap());
    command.current_dir(dir.join("etcd")).arg(format!("--endpoints=unix://{ETCD_SOCKET}"));
    command.args(["get", "--print-value-only", &format!("/registry/{key}")]);
    run(command, "").ok()
}
