//! The smallest run of the image and both charts. `.ci/run` includes it.

use std::fs;

use serde_json::{Value, json};

use crate::{
    cluster::{asset, shell, step},
    fixtures::*,
    harness::*,
    workload,
};

#[test]
fn both_charts_run_a_pod() {
    let _room = room_for_a_small_hub();
    let (host, address) = (&*HOST, HOST.address());
    step("installing the hub's chart");
    let gateway = format!(
        "gateway.hosts={{{address}}},gateway.service.type=NodePort,gateway.service.nodePort=30001"
    );
    let namespace = host.restricted("smoke");
    host.helm(&format!(
        "install flotilla deploy/charts/hub -n {namespace} --set image={IMAGE},{gateway}"
    ))
    .ok();
    until_rolled_out(host, namespace);
    let hub = host.chart_hub(namespace);

    step("installing the agent's chart, which makes the host a member");
    let values = Invitation::new(&hub, "host").values("host", &format!("{address}:30001"));
    let agents = host.restricted("smoke-agent");
    host.helm(&format!(
        "install agent deploy/charts/agent -n {agents} --set image={IMAGE} {values}"
    ))
    .ok();
    hub.cluster("host").until_condition("Ready", "True");
    workload::deploy(&hub, "smoke-shop", &["host"]);
    workload::debug(&hub, "smoke-shop", host);

    for pod in [host.pods(namespace, ""), host.pods(agents, "")].concat() {
        assert_confined(&pod);
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{}", name_of(&pod));
    }
    host.helm(&format!("uninstall agent -n {agents}")).ok();
    host.helm(&format!("uninstall flotilla -n {namespace}")).ok();
}

/// By what the kernel says of its process.
fn assert_confined(pod: &Value) {
    let id = text(&pod["status"]["containerStatuses"][0]["containerID"])
        .trim_start_matches("containerd://");
    let processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let mut own = processes.filter(|path| {
        fs::read_to_string(path.join("cgroup")).is_ok_and(|cgroups| cgroups.contains(id))
    });
    let process = own.next().unwrap();
    assert_contains(&fs::read_to_string(process.join("status")).unwrap(), "Uid:\t65532\t65532");
    assert_contains(&fs::read_to_string(process.join("mounts")).unwrap(), "overlay / overlay ro,");
}

#[test]
fn the_archive_has_the_dockerfiles_settings() {
    let read = |path: &str| -> Value {
        let archive = asset("images/flotilla.tar");
        shell(&format!("tar -xOf '{}' {path}", archive.display())).parse().unwrap()
    };
    let blob = |descriptor: &Value| {
        read(&format!("blobs/{}", text(&descriptor["digest"]).replace(':', "/")))
    };
    let config = blob(&blob(&read("index.json")["manifests"][0])["config"])["config"].take();

    let dockerfile = fs::read_to_string(source("deploy/Dockerfile")).unwrap();
    let (build, image) = dockerfile.split_once("FROM scratch\n").unwrap();
    assert_contains(build, "deploy/rootfs.sh /rootfs target/release/flotilla\n");
    let mut expected = json!({});
    for line in image.lines() {
        match line.split_once(' ').unwrap() {
            ("ENV", variable) => expected["Env"] = json!([variable]),
            ("USER", user) => expected["User"] = user.into(),
            ("ENTRYPOINT", words) => expected["Entrypoint"] = words.parse().unwrap(),
            _ => assert_eq!(line, "COPY --from=build /rootfs /"),
        }
    }
    assert_eq!(config, expected);
}
