//! `flotilla serve` on an apiserver that somebody else runs.

use std::path::Path;

use flotilla_local::{DataDir, Plane, Role, ports};
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;

use crate::harness::{manifests::*, *};

/// `serve` on the apiserver whose files are in `dir`, borrowing its serving certificate.
fn serve(dir: &Path, arguments: &str) -> Command {
    let mut command = flotilla(&format!(
        "serve --kubeconfig=pki/apiserver.kubeconfig --tls-cert-file=pki/apiserver.crt --tls-private-key-file=pki/apiserver.key {QUICK_PROBES} {arguments}"
    ));
    command.current_dir(dir);
    command
}

/// A dedicated apiserver without Flotilla.
struct Host {
    plane: Plane,
    direct: Cluster,
    port: u16,
}

impl Host {
    fn start(name: &str) -> Self {
        take_seat();
        let mut plane =
            Plane::new(DataDir::open(&folder(name)).unwrap(), PROGRAMS.clone(), Role::Hub).unwrap();
        block_on(plane.start_apiserver()).unwrap();
        let direct = Cluster::new(&plane.dir.path("pki/apiserver.kubeconfig"));
        block_on(plane.start_controllers(&direct.client)).unwrap();
        Self { plane, direct, port: ports::pick().unwrap() }
    }

    /// The hub's kubeconfig leads straight to the apiserver.
    fn serve(&self, arguments: &str) -> Hub {
        let arguments = format!("--listen=127.0.0.1:{} {arguments}", self.port);
        let command = serve(&self.plane.dir.path(""), &arguments);
        let mut daemon = Daemon::start(command, &self.plane.dir.path("logs/serve.log"));
        daemon.until_it_says("the hub is ready");
        Hub { daemon, entrance: HubClient(Cluster::new(&self.direct.kubeconfig)) }
    }

    fn gateway(&self) -> Cluster {
        let kubeconfig =
            self.plane.kubeconfig("gateway", &format!("https://127.0.0.1:{}", self.port), None);
        Cluster::new(&self.plane.dir.write("gateway", &kubeconfig).unwrap())
    }
}

/// Kubernetes' garbage collector looks for new kinds every 30 s, and orphans only those it knows.
fn until_the_collector_knows_bindings(hub: &Hub, namespace: &str) {
    let gone = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"});
    let garbage = json!({
        "apiVersion": "work.karmada.io/v1alpha2",
        "kind": "ResourceBinding",
        "metadata": {"name": "garbage", "ownerReferences": [gone]},
        "spec": {"resource": merged(gone.clone(), json!({"namespace": namespace}))},
    });
    hub.apply(namespace, &[garbage]);
    hub.until_gone("ResourceBinding", namespace, "garbage");
}

#[test]
fn an_ordinary_cluster_is_refused_and_left_untouched() {
    let member = &shared_federation().member1;
    run(serve(&member.sandbox.plane.dir.path(""), "--listen=127.0.0.1:0"), "").refused_in_one_line(
        "must be dedicated to the federation, but it has the Node member1-simulated",
    );
    assert!(!member.has("CustomResourceDefinition", "", "works.work.karmada.io"));
}

#[test]
fn crds_are_upgraded_and_certificates_need_a_front_proxy() {
    let host = Host::start("serve/credentials");
    let mut crds = flotilla_api::crds().into_iter();
    let mut older = json!(crds.find(|crd| crd.spec.names.kind == "PropagationPolicy"));
    older["spec"]["names"]["shortNames"].take();
    older["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object"});
    host.direct.pipe("create", &[older]).ok();

    let mut hub = host.serve("");
    // No webhook is configured, so the controller fills in what it would have.
    hub.apply("default", &[policy("late", &[&service("web")], json!({}))]);
    let completed =
        hub.object("PropagationPolicy", "default", "late").until_set("/metadata/finalizers");
    let labels = &completed["metadata"]["labels"];
    assert_eq!(labels["propagationpolicy.karmada.io/permanent-id"], uid(&completed));
    assert_contains(&hub.kubectl("get pp"), "Abort");

    hub.kubectl("create serviceaccount robot");
    let token = hub.kubectl("create token robot");
    let seen = host.gateway().kubectl(&format!("auth whoami --token={token}"));
    assert_contains(&seen, "system:serviceaccount:default:robot");
    host.gateway().try_kubectl("get --raw=/api/v1/secrets").refused("system:anonymous");
    assert!(hub.daemon.stop(Signal::TERM).success());

    host.plane.admin.save(&host.plane.dir, "admin").unwrap();
    let ordinary = "--proxy-client-cert-file=pki/admin.crt --proxy-client-key-file=pki/admin.key --client-ca-file=pki/ca.crt";
    run(serve(&host.plane.dir.path(""), &format!("--listen=127.0.0.1:0 {ordinary}")), "")
        .refused_in_one_line("as a front proxy's");

    let front_proxy = "--proxy-client-cert-file=pki/front-proxy.crt --proxy-client-key-file=pki/front-proxy.key --client-ca-file=pki/ca.crt";
    let webhook = format!("--webhook-url=https://127.0.0.1:{}", host.port);
    let _hub = host.serve(&format!("{front_proxy} {webhook} --webhook-ca-file=pki/ca.crt"));
    assert_contains(&host.gateway().kubectl("auth whoami"), "system:admin");
    let (gateway, prompt) = (host.gateway(), policy("prompt", &[&service("web")], json!({})));
    let create = || gateway.try_create("default", &prompt).unwrap().to_string();
    until_it(create, |reply| reply.contains("permanent-id"));
}

#[test]
fn a_restart_catches_up_and_rewrites_nothing_else() {
    let fleet = exclusive_federation(&["edge"]);
    let host = Host::start("serve/restart");
    let (mut hub, edge, ns) = (host.serve(""), &fleet.edge, "restart");
    hub.join(edge, "");
    hub.create_namespace(ns);
    hub.propagate(ns, deployment("steady", 2), json!({}));
    for name in ["edited", "deleted", "preserved", "orphaned"] {
        hub.deliver(ns, config_map(name, json!({"v": "1"})), json!({}));
    }
    hub.until_fully_applied(ns, "steady-deployment");
    let versions = |hub: &Hub| {
        let objects = [
            hub.get("Deployment", ns, "steady"),
            hub.get("ResourceBinding", ns, "steady-deployment"),
            hub.work("edge", "Deployment", ns, "steady").get(),
        ];
        objects.each_ref().map(revision)
    };
    let before = (versions(&hub), edge.writes(&["deployments"]));

    hub.daemon.stop(Signal::KILL);
    until_the_collector_knows_bindings(&hub, ns);
    hub.patch("-n restart configmap/edited", json!({"data": {"v": "2"}}));
    hub.patch("-n restart pp/preserved", json!({"spec": {"preserveResourcesOnDeletion": true}}));
    hub.kubectl("-n restart delete configmap/deleted configmap/preserved");
    hub.kubectl("-n restart delete configmap/orphaned --cascade=orphan");
    let hub = host.serve("");
    edge.object("ConfigMap", ns, "edited").until_field("/data/v", "2");
    edge.until_gone("ConfigMap", ns, "deleted");
    edge.until("ConfigMap", ns, "preserved", |map| !is_managed(map));
    hub.until_gone("ResourceBinding", ns, "deleted-configmap");
    assert!(is_managed(&edge.get("ConfigMap", ns, "orphaned")));
    hub.until_fully_applied(ns, "edited-configmap");
    assert_eq!((versions(&hub), edge.writes(&["deployments"])), before);

    // The member also belongs to the exclusive federation's hub, under the same name. Neither hub
    // harms the other.
    fleet.hub.create_namespace(ns);
    fleet.hub.propagate(ns, config_map("edited", json!({"v": "other hub"})), json!({}));
    fleet.hub.propagate(ns, config_map("neighbour", json!({"v": "1"})), json!({}));
    fleet.hub.until_rejected("edge", "ConfigMap", ns, "edited", "another hub manages it");
    let neighbour = edge.until_present("ConfigMap", ns, "neighbour");
    assert_contains(&hub.unjoin(edge, ""), "another hub may use them");
    assert!(!edge.has("Deployment", ns, "steady"));
    fleet.hub.patch("-n restart configmap/neighbour", json!({"data": {"v": "2"}}));
    let latest = edge.object("ConfigMap", ns, "neighbour").until_field("/data/v", "2");
    assert_eq!(uid(&latest), uid(&neighbour));

    // Nor with an account in a namespace of its own, whose Secrets no policy may send.
    let everything = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret"}]});
    hub.apply("", &[cluster_policy("all-secrets", &[], everything)]);
    hub.join(edge, "--cluster-namespace=apart");
    hub.kubectl("-n default create secret generic decoy");
    hub.until_fully_applied("default", "decoy-secret");
    assert!(hub.list("ResourceBinding", "apart").is_empty());
    assert!(!is_managed(&edge.get("Namespace", "", "apart")));
    hub.kubectl("delete cluster/edge");
    hub.unjoin(edge, "");
    edge.until_gone("Namespace", "", "apart");
    fleet.hub.patch("-n restart configmap/neighbour", json!({"data": {"v": "3"}}));
    edge.object("ConfigMap", ns, "neighbour").until_field("/data/v", "3");
}
