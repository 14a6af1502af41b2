//! `flotilla backup` and `restore`, and a restored hub whose members are ahead of it.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use flate2::{Compression, write::GzEncoder};
use flotilla_local::ports;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{manifests::*, *};

fn command(verb: &str, file: &Path, data_dir: &Path) -> Outcome {
    let mut command = flotilla_in(data_dir, verb);
    command.arg(file).env("FLOTILLA_LOG", "off");
    run(command, "")
}

/// A `.tar.gz` with one file.
pub fn archive(name: &str, text: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_restored_hub_undoes_nothing_that_its_members_got_since_the_backup() {
    let (root, fleet, ns) = (folder("backup"), shared_federation(), "from-backup");
    let (listen, file) =
        (format!("--listen=127.0.0.1:{}", ports::pick().unwrap()), root.join("hub.tar.gz"));
    let [first, second, third] = ["first", "second", "third"].map(|name| root.join(name));
    let mut hub = Hub::up(&first, &listen);
    let members @ [pushed, pulling] = [&fleet.member2, &fleet.member1];
    hub.join(pushed, "--cluster-namespace=backup-test");
    hub.register(pulling, "--namespace=backup-test");
    let _agent = hub.start_agent(pulling, "member1", "--namespace=backup-test");
    hub.create_namespace(ns);
    let put = |hub: &Hub, name: &str, version: &str| {
        hub.propagate(ns, secret(name, version), json!({}));
        for member in members {
            until(|| {
                member.has("Secret", ns, name) && member.secret(ns, name, "password") == version
            });
        }
        hub.until_fully_applied(ns, &format!("{name}-secret"));
    };
    ["same", "grown", "reapplied", "rolled-back", "deleted", "replaced"]
        .iter()
        .for_each(|name| put(&hub, name, "old"));
    command("backup", &file, &first).ok();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    command("backup", &file, &first).refused_in_one_line("already exists");

    hub.kubectl("-n from-backup delete secret/deleted secret/replaced");
    members.iter().for_each(|member| member.until_gone("Secret", ns, "deleted"));
    ["reapplied", "rolled-back", "replaced", "unknown"]
        .iter()
        .for_each(|name| put(&hub, name, "new"));
    hub.patch("-n from-backup secret/grown", json!({"stringData": {"more": "x"}}));
    for member in members {
        member.object("Secret", ns, "grown").until_set("/data/more");
    }
    let held = || members.map(|member| member.list("Secret", ns));
    let ahead = held();
    hub.daemon.stop(Signal::KILL);
    // A hub that died can be backed up too.
    command("backup", &root.join("cold.tar.gz"), &first).ok();

    command("restore", &file, &first).refused_in_one_line("is not empty");
    command("restore", &file, &second).says("flotilla up --data-dir");
    let hub = Hub::up(&second, &listen);
    assert!(!hub.has("Secret", ns, "unknown"));
    assert_eq!(hub.secret(ns, "reapplied", "password"), "old");
    until_it(|| hub.run_cli("drift").ok(), |listed| listed.matches(" Restored ").count() == 10);
    hub.binding(ns, "rolled-back-secret").until(|binding| {
        text(&condition(binding, "InSync")["message"])
            .ends_with("(in cluster member1; see also member2)")
    });
    hub.kubectl("-n from-backup delete secret/replaced");
    for member in ["member1", "member2"] {
        hub.work(member, "Secret", ns, "replaced").until_gone();
    }
    assert_eq!(held(), ahead);

    // One that agreed is looked after as before.
    hub.work("member2", "Secret", ns, "same").until_no_condition("InSync");
    pushed.patch("-n from-backup secret/same", json!({"stringData": {"password": "by hand"}}));
    until(|| pushed.secret(ns, "same", "password") == "old");
    put(&hub, "reapplied", "newer");
    hub.run_cli("drift --repair")
        .says("Secret from-backup/rolled-back will be repaired in member1");
    put(&hub, "rolled-back", "old");
    hub.kubectl("delete namespace/from-backup --wait=false");
    for member in members {
        member.until("Namespace", "", ns, |namespace| !is_managed(namespace));
        assert_eq!(member.secret(ns, "unknown", "password"), "new");
    }
    hub.unjoin(pushed, "");

    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 4]).unwrap();
    command("restore", &file, &third).refused_in_one_line("is not a whole backup");
    // What a restore leaves if it is killed.
    for folder in [".restoring/pki", "pki"] {
        fs::create_dir_all(third.join(folder)).unwrap();
        fs::write(third.join(folder).join("ca.key"), "left").unwrap();
    }
    let up = flotilla_in(&third, "up --listen=127.0.0.1:0");
    run(up, "").refused("has not finished; if it was killed, run it again");
    command("restore", &root.join("cold.tar.gz"), &third).ok();
    assert!(!third.join(".restoring").exists());
    assert_ne!(fs::read_to_string(third.join("pki/ca.key")).unwrap(), "left");
}

#[test]
fn what_is_no_backup_or_no_hub_is_refused_and_nothing_is_left() {
    let root = folder("backup/refused");
    let (file, dir) = (root.join("file"), root.join("hub"));
    command("backup", &file, &dir).refused_in_one_line("holds no hub's data");
    command("restore", &file, &dir).refused_in_one_line("cannot read");
    assert_eq!(root.read_dir().unwrap().count(), 0);
    let cases = [
        (Vec::new(), "another kind of file"),
        (b"apiVersion: v1".to_vec(), "another kind of file"),
        (archive("backup.json", r#"{"format": 99}"#), "has format 99"),
        (archive("backup.json", r#"{"format": 1}"#), "it has no etcd-version"),
    ];
    for (bytes, expected) in cases {
        fs::write(&file, bytes).unwrap();
        command("restore", &file, &dir).refused_in_one_line(expected);
        assert!(!dir.exists());
    }
}
