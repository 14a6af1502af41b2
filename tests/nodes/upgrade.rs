//! From the last release's charts and image to these.

use tokio::process::Command;

use crate::{
    cluster::{RealCluster, asset, step},
    fixtures::*,
    harness::*,
    workload,
};

const NAMESPACE: &str = "upgraded";
const PREVIOUS_IMAGE: &str = "registry.example/flotilla:previous";

#[test]
fn an_upgrade_restarts_no_members_pod_and_an_older_agent_goes_on_working() {
    let _room = room_for_a_small_hub();
    let (host, address) = (&*HOST, HOST.address());
    let members =
        [RealCluster::start("pushed", &[]), RealCluster::start("pulling", &["previous/image.tar"])];
    let [pushed, pulling] = &members;
    let previous = |chart| {
        format!(
            "{}/{chart} --set image={PREVIOUS_IMAGE}",
            asset("previous/source/deploy/charts").display()
        )
    };

    step("installing the last release");
    let gateway = format!(
        "--set gateway.hosts={{{address}}},gateway.service.type=NodePort,gateway.service.nodePort=30002"
    );
    host.helm(&format!(
        "install flotilla {} -n {NAMESPACE} --create-namespace {gateway}",
        previous("hub")
    ))
    .ok();
    until_rolled_out(host, NAMESPACE);
    let hub = &host.chart_hub(NAMESPACE);
    let previous_cli = |arguments: &str| {
        let mut command = Command::new(asset("previous/source/flotilla"));
        command.args(arguments.split(' ')).env("KUBECONFIG", &hub.kubeconfig);
        run(command, "").ok()
    };
    previous_cli(&format!(
        "join pushed --wait=2m --cluster-kubeconfig={}",
        pushed.kubeconfig.display()
    ));
    let values = Invitation::read(&previous_cli("token create pulling"))
        .values("pulling", &format!("{address}:30002"));
    pulling
        .helm(&format!(
            "install agent {} -n karmada-system --create-namespace {values}",
            previous("agent")
        ))
        .ok();
    hub.cluster("pulling").until_condition("Ready", "True");
    workload::deploy(hub, "bakery", &["pushed", "pulling"]);
    until(|| members.iter().all(|member| !member.pods("bakery", "web-").is_empty()));
    let containers = || members.each_ref().map(|member| member.containers("bakery", "web-"));
    let before = containers();

    step("upgrading the hub");
    // As people do, which leaves out every value that the chart has gained.
    host.helm(&format!(
        "upgrade flotilla deploy/charts/hub -n {NAMESPACE} --reuse-values --set image={IMAGE}"
    ))
    .ok();
    until_rolled_out(host, NAMESPACE);
    until(|| host.list("Pod", NAMESPACE).iter().all(|pod| !is_deleting(pod)));
    let hub = &host.chart_hub(NAMESPACE);
    for member in &members {
        workload::deliver_a_map(hub, "bakery", &format!("for-{}", member.name), member);
    }
    workload::debug(hub, "bakery", pushed);
    // The new agent's chart brings this binding.
    pulling.kubectl(
        "create clusterrolebinding admins --clusterrole=cluster-admin --group=flotilla:admins",
    );
    workload::debug(hub, "bakery", pulling);
    pulling.kubectl("delete clusterrolebinding admins");
    pulling.kubectl("-n bakery delete configmap/for-pulling");
    pulling.until_present("ConfigMap", "bakery", "for-pulling");
    hub.kubectl("-n bakery delete configmap/for-pulling");
    pulling.until_gone("ConfigMap", "bakery", "for-pulling");

    step("upgrading the agent");
    pulling.helm(&format!("upgrade agent deploy/charts/agent -n karmada-system --wait --reuse-values --set image={IMAGE}")).ok();
    workload::deliver_a_map(hub, "bakery", "for-the-new-agent", pulling);
    workload::debug(hub, "bakery", pulling);
    assert_eq!(containers(), before);
    host.helm(&format!("uninstall flotilla -n {NAMESPACE}")).ok();
}
