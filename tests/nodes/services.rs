//! Real traffic to a Service whose Pods are in other clusters.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    cluster::{RealCluster, step},
    harness::{manifests::*, *},
    workload,
};

const IMAGE: &str = "registry.example/socat:1";
/// Each Pod tells its own address, by TCP and by UDP.
const SERVER: &str = "socat TCP-LISTEN:8080,fork EXEC:'hostname -i' & exec socat UDP-RECVFROM:5353,fork SYSTEM:'read line; hostname -i'";

#[test]
fn a_client_reaches_pods_in_other_clusters_by_tcp_and_udp_while_a_provider_dies() {
    let hub = Hub::up(&folder("services").join("hub"), "--listen=127.0.0.1:0");
    let [client, lasting, doomed] =
        ["client", "lasting", "doomed"].map(|name| RealCluster::start(name, &["images/socat.tar"]));
    [&client, &lasting, &doomed].iter().for_each(|member| workload::join(&hub, member));

    step("sharing a Service");
    let server = json!({"image": IMAGE, "command": ["sh", "-c", SERVER]});
    let idle = json!({"image": IMAGE, "command": ["sleep", "3600"]});
    let ports = json!([{"name": "tcp", "port": 80, "targetPort": 8080}, {"name": "udp", "port": 53, "targetPort": 5353, "protocol": "UDP"}]);
    let objects = [
        namespace("shop"),
        with_spec(service("web"), json!({"ports": ports})),
        shared_service("web", &["lasting", "doomed"], &["client"]),
    ];
    hub.propagate_after(
        "shop",
        &objects,
        with_container(deployment("web", 1), server),
        on(&["lasting", "doomed"]),
    );
    hub.deliver("shop", with_container(deployment("caller", 1), idle), on(&["client"]));
    hub.kubectl("-n shop rollout status deploy --timeout=2m");
    let declared = hub.object("MultiClusterService", "shop", "web");
    declared.until_message("EndpointSliceDispatched", "endpoints of doomed, lasting");

    // The number of the cluster that answered, which is in its Pod's address.
    let call = |script: &str| {
        let mut command = client.command("-n shop exec deploy/caller -- sh -c");
        command.arg(script);
        let answer = run(command, "").stdout;
        answer
            .rsplit("10.201.")
            .next()
            .filter(|_| answer.contains("10.201."))?
            .split('.')
            .next()?
            .parse::<u8>()
            .ok()
    };
    let calls = ["socat -u TCP4:web:80,connect-timeout=1 -", "echo | socat -t 0.5 - UDP4:web:53"];
    for script in calls {
        let mut answering = BTreeSet::new();
        until(|| {
            answering.extend(call(script));
            answering == BTreeSet::from([lasting.number, doomed.number])
        });
    }

    step("a provider dies");
    drop(doomed);
    let has_left = || {
        client
            .list("EndpointSlice", "shop")
            .iter()
            .all(|slice| !name_of(slice).starts_with("doomed") || slice["endpoints"][0].is_null())
    };
    // Until its endpoints leave, a call has an even chance, so twenty do not all fail.
    until(|| {
        assert!(calls.iter().all(|script| (0..20).any(|_| call(script) == Some(lasting.number))));
        has_left()
    });
    step("its endpoints have left");
    // kube-proxy takes up to a second.
    until(|| calls.iter().all(|script| (0..20).all(|_| call(script) == Some(lasting.number))));
}
