//! `flotilla backup` and `restore`, and a restored hub whose members are ahead of it.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, path::Path};

use flate2::{Compression, write::GzEncoder};
use flotilla_local::ports;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{manifests::*, *};

fn command(verb: &str, file: &Path, data_dir: &Path) -> Outcome {
    let mut command = flotilla(verb);
    command
        .arg(file)
        .arg("--data-dir")
        .arg(data_dir)
        .arg("--bin-dir")
        .arg(bin_dir())
        .env("FLOTILLA_LOG", "off");
    run(command, "")
}

#[test]
fn a_restored_hub_undoes_nothing_that_its_members_got_since_the_backup() {
    let (root, fleet, ns) = (folder("backup"), shared_federation(), "from-backup");
    let (listen, file) =
        (format!("--listen=127.0.0.1:{}", ports::pick().unwrap()), root.join("hub.tar.gz"));
    let mut hub = Hub::up(&root.join("first"), &listen);
    let members @ [pushed, pulling] = [&fleet.member2, &fleet.member1];
    hub.join(pushed, "--cluster-namespace=backup-test");
    let mut register = hub.invite(pulling, "member1");
    register.args(["--no-deploy", "--namespace=backup-test"]);
    run(register, "").ok();
    let _agent = hub.start_agent(pulling, "member1", "--namespace=backup-test");
    hub.create_namespace(ns);
    let put = |hub: &Hub, name: &str, version: &str| {
        hub.apply(ns, &with_policy(secret(name, version), json!({})));
        for member in members {
            until(|| {
                member.get("Secret", ns, name).is_object()
                    && member.secret(ns, name, "password") == version
            });
        }
        hub.until_fully_applied(ns, &format!("{name}-secret"));
    };
    ["same", "grown", "reapplied", "rolled-back", "deleted", "replaced"]
        .iter()
        .for_each(|name| put(&hub, name, "old"));
    command("backup", &file, &root.join("first")).ok();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    command("backup", &file, &root.join("first")).refused_in_one_line("already exists");

    hub.kubectl("-n from-backup delete secret/deleted secret/replaced");
    members.iter().for_each(|member| member.until_gone("Secret", ns, "deleted"));
    ["reapplied", "rolled-back", "replaced", "unknown"]
        .iter()
        .for_each(|name| put(&hub, name, "new"));
    hub.patch("-n from-backup secret/grown", json!({"stringData": {"more": "x"}}));
    members.iter().for_each(|member| {
        drop(member.until("Secret", ns, "grown", |copy| copy["data"]["more"].is_string()))
    });
    let held = || members.map(|member| member.list("Secret", ns));
    let ahead = held();
    hub.daemon.stop(Signal::KILL);
    // A hub that died can be backed up too.
    command("backup", &root.join("cold.tar.gz"), &root.join("first")).ok();

    command("restore", &file, &root.join("first")).refused_in_one_line("is not empty");
    assert_contains(
        &command("restore", &file, &root.join("second")).ok(),
        "flotilla up --data-dir",
    );
    let hub = Hub::up(&root.join("second"), &listen);
    assert!(
        hub.get("Secret", ns, "unknown").is_null()
            && hub.secret(ns, "reapplied", "password") == "old"
    );
    until_it(
        || run(hub.cli("drift"), "").ok(),
        |listed| listed.matches(" Restored ").count() == 10,
    );
    hub.until("ResourceBinding", ns, "rolled-back-secret", |binding| {
        text(&condition(binding, "InSync")["message"])
            .ends_with("(in cluster member1; see also member2)")
    });
    hub.kubectl("-n from-backup delete secret/replaced");
    for member in ["member1", "member2"] {
        let (works, work) = Hub::work_key(member, "Secret", ns, "replaced");
        hub.until_gone("Work", &works, &work);
    }
    assert_eq!(held(), ahead);

    // One that agreed is looked after as before.
    let (works, work) = Hub::work_key("member2", "Secret", ns, "same");
    hub.until("Work", &works, &work, |work| condition(work, "InSync").is_null());
    pushed.patch("-n from-backup secret/same", json!({"stringData": {"password": "by hand"}}));
    until(|| pushed.secret(ns, "same", "password") == "old");
    put(&hub, "reapplied", "newer");
    assert_contains(
        &run(hub.cli("drift --repair"), "").ok(),
        "Secret from-backup/rolled-back will be repaired in member1",
    );
    put(&hub, "rolled-back", "old");
    hub.kubectl("delete namespace/from-backup --wait=false");
    for member in members {
        member.until("Namespace", "", ns, |namespace| !is_managed(namespace));
        assert_eq!(member.secret(ns, "unknown", "password"), "new");
    }
    hub.unjoin(pushed, "");

    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 4]).unwrap();
    command("restore", &file, &root.join("third")).refused_in_one_line("is not a whole backup");
    // What a restore leaves if it is killed.
    let third = root.join("third");
    for folder in [".restoring/pki", "pki"] {
        fs::create_dir_all(third.join(folder)).unwrap();
        fs::write(third.join(folder).join("ca.key"), "left").unwrap();
    }
    let mut up = flotilla("up --listen=127.0.0.1:0");
    up.arg("--data-dir").arg(&third).arg("--bin-dir").arg(bin_dir());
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
    let archive = |header: &str| {
        let (mut archive, mut entry) = (
            tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast())),
            tar::Header::new_gnu(),
        );
        entry.set_size(header.len() as u64);
        archive.append_data(&mut entry, "backup.json", header.as_bytes()).unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    };
    let cases = [
        (Vec::new(), "another kind of file"),
        (b"apiVersion: v1".to_vec(), "another kind of file"),
        (archive(r#"{"format": 99}"#), "has format 99"),
        (archive(r#"{"format": 1}"#), "it has no etcd-version"),
    ];
    for (bytes, expected) in cases {
        fs::File::create(&file).unwrap().write_all(&bytes).unwrap();
        command("restore", &file, &dir).refused_in_one_line(expected);
        assert!(!dir.exists());
    }
}
