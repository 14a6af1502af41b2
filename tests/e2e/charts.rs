//! The Helm charts: installed into a real apiserver, with their command lines run as processes.

use std::{fs, net::Ipv4Addr};

use flotilla_local::sandbox::proxy::{PROXY_HEADER, Proxy, ProxyAuth, Scheme, Settings};
use rustix::process::Signal;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{manifests::*, pods::Pods, *};

const HUB: &str = "deploy/charts/hub --set image=flotilla";
const AGENT: &str = "deploy/charts/agent --set image=flotilla,cluster.name=ship";
const REGISTERED: &str = "--set hub.address=hub.test:5443,token=abcdef.0123456789abcdef";

#[test]
fn the_charts_lint_and_name_a_wrong_value() {
    take_seat();
    let (serve_only, agent) =
        ("--set mode=serve-only,external.secretName=own", &format!("{AGENT} {REGISTERED}"));
    for chart in [HUB, &format!("{HUB} --set mode=ha"), &format!("{HUB} {serve_only}"), agent] {
        run(helm(&format!("lint --strict {chart}")), "").ok();
    }
    for (chart, value, named) in [
        (HUB, "image=", "image: none is published"),
        (HUB, "mode=three", "/mode"),
        (HUB, "serve.replica=2", "'replica' not allowed"),
        (HUB, "serve.replicas=-1", "/serve/replicas"),
        (HUB, "gateway.hosts={hub.test:5443}", "/gateway/hosts/0"),
        (HUB, "gateway.hosts={*.test}", "gateway.hosts: "),
        (HUB, "etcd.storage.size=10", "/etcd/storage/size"),
        (HUB, "renewalSchedule=@yearly", "/renewalSchedule"),
        (
            HUB,
            "gateway.hosts={hub.test},gateway.service.type=NodePort",
            "gateway.service.nodePort: ",
        ),
        (HUB, "mode=serve-only", "external.secretName: "),
        (HUB, "external.frontProxy=true", "external.frontProxy: "),
        (agent, "cluster.name=Ship", "/cluster/name"),
        (agent, "hub.address=", "hub.address: "),
        (agent, "hub.caHashes={sha256:00}", "/hub/caHashes/0"),
        (agent, "hub.address=http://hub.test", "/hub/address"),
        (agent, "hub.address=hub.test:99999", "hub.address: "),
        (agent, "hub.linkTimeout=9h", "/hub/linkTimeout"),
        (agent, "token=hunter2", "token: "),
        (agent, "proxy.url=ftp://ada:hunter2@proxy", "proxy.url: "),
        (agent, "proxy.headers.X-Key=hunter2", "proxy.headers: "),
        (agent, "existingSecret=own", "existingSecret: "),
    ] {
        let error =
            run(helm(&format!("template flotilla {chart} --set {value}")), "").refused(named);
        assert!(!error.contains("hunter2"), "{error}");
    }
    for chart in ["hub", "agent"] {
        let about =
            fs::read_to_string(source(&format!("deploy/charts/{chart}/Chart.yaml"))).unwrap();
        assert_contains(&about, concat!("appVersion: ", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn each_charts_command_lines_certificates_and_rights_fit_together() {
    let host = Member::bare(&folder("charts"), "host");
    for name in ["ha", "single", "alone", "agent"] {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        host.apply("", &[labelled(namespace(name), labels)]);
    }
    {
        let mut ha = ChartHub::install(&host, "ha");
        assert_eq!(ha.daemons.iter().map(Vec::len).collect::<Vec<_>>(), [3, 2, 2, 2]);
        // A quorum is left.
        ha.daemons[0][2].stop(Signal::KILL);
        agent_delivers(&host, &ha);
    }
    host.helm(&format!("upgrade flotilla {HUB} -n ha --set mode=single"))
        .refused("mode: etcd cannot");

    let mut single = ChartHub::install(&host, "single");
    certificates_are_renewed_under_the_same_keys(&host, &single);
    assert!(single.daemons[3][0].stop(Signal::TERM).success());
    serve_runs_alone(&host, &single);
}

struct ChartHub {
    /// Those of etcd, the apiserver, the controller manager and `serve`.
    daemons: [Vec<Daemon>; 4],
    apiserver: Ipv4Addr,
    /// Through a balancer on loopback, which has this port.
    entrance: HubClient,
    port: u16,
    _balancer: AbortOnDropHandle<()>,
}

impl ChartHub {
    /// In the namespace that is named after `mode`.
    fn install(host: &Member, mode: &str) -> Self {
        let values = format!("--set mode={mode},gateway.hosts={{hub.test}}");
        host.helm(&format!("install flotilla {HUB} -n {mode} {values}")).ok();
        assert_eq!(host.count("PodDisruptionBudget", mode), 4);
        // No process can show this: the apiserver's image does not start without it.
        let apiserver = host.get("Deployment", mode, "flotilla-apiserver");
        assert_contains(&apiserver.to_string(), "NET_BIND_SERVICE");
        let pods = Pods::of(host, mode);
        pods.complete("certificates");
        let daemons =
            ["etcd", "apiserver", "controller-manager", "-serve-"].map(|part| pods.start(part));

        let gateway = pods.named("-serve-").pop().unwrap().ip;
        let (port, _balancer) = balance(0, vec![(gateway, 5443).into()]);
        let kubeconfig = host.secret(mode, "flotilla-certificates", "kubeconfig");
        assert_contains(&kubeconfig, "https://hub.test:5443");
        let file = folder("charts").join(mode);
        fs::write(&file, kubeconfig.replace("hub.test:5443", &format!("127.0.0.1:{port}")))
            .unwrap();
        let entrance = HubClient(Cluster::new(&file));
        Self { daemons, apiserver: pods.named("apiserver")[0].ip, entrance, port, _balancer }
    }
}

/// The host is its own hub's member, with an agent that may place ConfigMaps and nothing else.
fn agent_delivers(host: &Member, ChartHub { entrance: hub, port, .. }: &ChartHub) {
    let authority = &host.sandbox.plane.ca;
    let proxy = |scheme, auth| {
        let (advertised, plain) = ("hub.test:5443".into(), Settings::leading_to(*port).unwrap());
        block_on(Proxy::start(Settings { scheme, auth, advertised, ..plain })).unwrap()
    };
    let first = proxy(Scheme::Https(tls(authority, &[])), ProxyAuth::Header);
    let second = proxy(Scheme::Http, ProxyAuth::Password);
    let printed = hub.run_cli("token create ship").ok();
    let after = |flag| printed.split_whitespace().skip_while(|word| *word != flag).nth(1).unwrap();
    let deploy = |more| {
        let values = json!({
            "hub": {"address": "hub.test:5443", "caHashes": [after("--discovery-token-ca-cert-hash")]},
            "cluster": {"region": "offshore"},
            "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}],
        });
        let file = folder("charts").join("agent.json");
        fs::write(&file, merged(values, more).to_string()).unwrap();
        host.helm(&format!("upgrade --install agent {AGENT} -n agent -f {}", file.display())).ok();
        Pods::of(host, "agent").start("agent")
    };

    let through_first = json!({"url": first.url(), "ca": authority.certificate, "headers": {PROXY_HEADER.0: PROXY_HEADER.1}});
    let agent = deploy(json!({"token": after("--token"), "proxy": through_first}));
    hub.cluster("ship").until_condition("Ready", "True");
    assert_eq!(hub.get("Cluster", "", "ship")["spec"]["region"], "offshore");
    let [map, policy] = with_policy(empty_map("hello"), json!({}));
    hub.pipe("create -o yaml", &[policy]).says("permanent-id");
    hub.apply("default", &[map]);
    host.until_present("ConfigMap", "default", "hello");

    // The spent token now only moves the agent to another proxy.
    let certificate = host.secret("agent", "flotilla-agent", "tls.crt");
    drop(agent);
    let own = json!({"stringData": {"token": after("--token"), "proxyURL": second.url()}});
    host.apply("agent", &[merged(secret("own", ""), own)]);
    drop(deploy(json!({"existingSecret": "own"})));
    // A token that the hub refuses changes nothing, and does not keep the agent from starting.
    let through_second = json!({"url": second.url()});
    let _agent = deploy(json!({"token": "abcdef.0123456789abcdef", "proxy": through_second}));
    hub.kubectl("delete configmap/hello");
    host.until_gone("ConfigMap", "default", "hello");
    assert_eq!(host.secret("agent", "flotilla-agent", "tls.crt"), certificate);
    assert!(second.tunnels() > 0);
}

fn certificates_are_renewed_under_the_same_keys(host: &Member, hub: &ChartHub) {
    let read = || {
        [("keys", "ca.key"), ("certificates", "gateway.crt")]
            .map(|(name, key)| host.secret("single", &format!("flotilla-{name}"), key))
    };
    let before = read();
    Pods::of(host, "single").complete("certificates");
    let after = read();
    assert!(after[0] == before[0] && after[1] != before[1]);

    // Each controller works with the rights of its own account.
    hub.entrance.create_namespace("brief");
    hub.entrance.kubectl("delete namespace/brief");
    hub.entrance.until("ClusterRole", "", "view", |role| {
        role["rules"].to_string().contains("propagationpolicies")
    });

    let mut lost = host.get("Secret", "ha", "flotilla-certificates");
    lost["metadata"] = json!({"name": "lost-certificates"});
    host.apply("ha", &[lost]);
    let mut renew = flotilla("certificates lost -n ha --url=https://hub.test");
    renew.env("KUBECONFIG", &host.kubeconfig).env_remove("FLOTILLA_LOG");
    run(renew, "").refused_in_one_line("the Secret lost-keys is gone");
}

fn serve_runs_alone(host: &Member, hub: &ChartHub) {
    let [key, issued] = ["keys", "certificates"]
        .map(|name| move |file| host.secret("single", &format!("flotilla-{name}"), file));
    let name = "flotilla-apiserver.single.svc";
    let server = format!("https://{}:6443\n      tls-server-name: {name}", hub.apiserver);
    let kubeconfig =
        host.get("ConfigMap", "single", "flotilla-kubeconfigs")["data"]["serve"].take();
    let files = json!({
        "kubeconfig": text(&kubeconfig).replace(&format!("https://{name}:6443"), &server),
        "serve.crt": issued("serve.crt"), "serve.key": issued("serve.key"),
        "tls.crt": issued("gateway.crt"), "tls.key": issued("gateway.key"),
        "front-proxy.crt": issued("front-proxy.crt"), "front-proxy.key": issued("front-proxy.key"),
        "client-ca.crt": key("ca.crt"), "ca.crt": key("ca.crt"),
    });
    host.apply("alone", &[merged(secret("own", ""), json!({"stringData": files}))]);
    let external = "external.secretName=own,external.frontProxy=true,external.webhookURL=https://flotilla.single.svc:5443";
    host.helm(&format!("install flotilla {HUB} -n alone --set mode=serve-only,{external}")).ok();
    let pods = Pods::of(host, "alone");
    assert_eq!(pods.named("").len(), 1);
    let _serve = pods.start("-serve-");

    let (port, _balancer) = balance(0, vec![(pods.named("")[0].ip, 5443).into()]);
    let seen = hub.entrance.kubectl(&format!("auth whoami --server=https://127.0.0.1:{port}"));
    assert_contains(&seen, "system:admin");
}
