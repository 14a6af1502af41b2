//! Teams on one hub, each signed in at a real OpenID provider.

mod matrix;

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use flotilla_local::{Role, sandbox};
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

pub struct TeamFleet {
    pub hub: Hub,
    provider: OpenIdProvider,
    /// A Push member with `region=eu`.
    pub paris: Member,
    /// A Pull member with no label, and no workload controllers.
    pub ship: Member,
    _agent: Daemon,
}

const USERS: [(&str, &[&str]); 6] = [
    ("ada", &["team-orders", "staff"]),
    ("sam", &["sailors", "staff"]),
    ("lead", &["shop-leads", "staff"]),
    ("dev", &["shop-devs", "staff"]),
    ("support", &["shop-support", "staff"]),
    ("banker", &["bank", "staff"]),
];

static FLEET: Shared<Arc<Mutex<TeamFleet>>> = Shared::new("teams", |root| {
    let provider = OpenIdProvider::start(&root.join("openid"), "127.0.0.1", &USERS);
    let new = |name, role| sandbox::Member::new(&root, name, PROGRAMS.clone(), role).unwrap();
    let [paris, ship] = Member::start_all([
        new("paris", Role::Member).with_metrics(),
        new("ship", Role::BareMember),
    ]);
    let file = root.join("authentication.yaml");
    fs::write(&file, provider.authentication_config().to_string()).unwrap();
    let hub = Hub::up(
        &root.join("hub"),
        &format!("--listen=127.0.0.1:0 --authentication-config={}", file.display()),
    );
    hub.join(&paris, "");
    hub.kubectl("label cluster/paris region=eu");
    hub.register(&ship, "");
    let _agent = hub.start_agent(&ship, "ship", "");
    Arc::new(Mutex::new(TeamFleet { hub, provider, paris, ship, _agent }))
});

/// One test at a time.
pub fn team_fleet() -> ArcMutexGuard<RawMutex, TeamFleet> {
    need_no_seat();
    FLEET.get().lock_arc()
}

impl TeamFleet {
    fn signed_in(&self, user: &str) -> HubClient {
        let client = self.hub.with_token(user, &self.provider.sign_in(user));
        until_success(|| client.try_kubectl("auth whoami"));
        client
    }

    fn audit_log(&self) -> String {
        fs::read_to_string(self.hub.kubeconfig.with_file_name("logs/audit.log")).unwrap()
    }
}

#[test]
fn the_guide_takes_a_team_from_nothing_to_a_release_that_it_debugs_and_rolls_back() {
    let (fleet, home) = (team_fleet(), folder("team-guide"));
    let guide = fs::read_to_string(source("docs/tenants.md")).unwrap();
    let mut lines = shell_blocks(&guide).flat_map(str::lines);
    // In place of the plugin, which would open a browser.
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": fleet.provider.sign_in("ada")}});
    let plugin = home.join("kubectl-oidc_login");
    fs::write(&plugin, format!("#!/bin/sh\necho '{credential}'\n")).unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o700)).unwrap();
    let oidc = format!(
        "kubeconfig --oidc-issuer={} --oidc-client-id=flotilla -n orders",
        fleet.provider.issuer
    );
    let (admin, team) = (&fleet.hub.kubeconfig, &home.join("sso.yaml"));
    fs::write(team, fleet.hub.run_cli(&oidc).ok()).unwrap();
    assert!(!fs::read_to_string(team).unwrap().contains("client-key"));

    let path = format!(
        "{}:{}:{}:/usr/bin:/bin",
        home.display(),
        bin_dir().display(),
        binary().parent().unwrap().display()
    );
    let shell = |kubeconfig, line: &str| {
        let mut bash = tokio::process::Command::new("/bin/bash");
        bash.args(["-c", line])
            .current_dir(source(""))
            .env("PATH", &path)
            .env("KUBECONFIG", kubeconfig)
            .env("HOME", &home);
        run(bash, "")
    };
    shell(admin, lines.next().unwrap())
        .says("created the Tenant orders. Namespaces: orders. Clusters: 1.");
    // Each line is repeated until it says all this, since a reader would wait too.
    let outputs: [&[&str]; 14] = [
        &["paris", "region=eu", "cpu 0/40"],
        &["create in paris", "Plan: 1 to create."],
        &["deployment.apps/api"],
        &["is complete"],
        &["paris", "Running"],
        &[""],
        &["1 of 1 ready", "ImagePullBackOff"],
        &["paris", "cannot pull broken:2", "of RolloutPolicy api"],
        &["paris", "ScalingReplicaSet"],
        &["[paris/api-"],
        &["ahoy"],
        &["the clusters return to revision"],
        &["No drift"],
        &["cpu 200m/40"],
    ];
    for expected in outputs {
        let line = lines.next().unwrap();
        if line.contains("set image") {
            // On a busy hub, the policy's first revision can come before its Deployment is claimed.
            fleet.hub.object("RolloutPolicy", "orders", "api").until(|policy| {
                let latest = policy["status"]["history"].as_array().and_then(|all| all.last());
                latest.is_some_and(|own| own["result"] == "Complete" && own["objects"] == 1)
            });
        }
        let says_all = |(_, outcome): &(&str, Outcome)| {
            expected.iter().all(|part| outcome.stdout.contains(part))
        };
        let (_, outcome) = until_it(|| (line, shell(team, line)), says_all);
        assert_eq!(outcome.stderr, "", "{line}");
        assert!(!outcome.stdout.contains(" ship"), "{line}: {}", outcome.stdout);
    }
    assert_eq!(lines.next(), None);
    fleet
        .paris
        .object("Deployment", "orders", "api")
        .until(|api| container(api)["image"] == "nginx:1.27");
    assert!(!fleet.ship.has("Namespace", "", "orders"));

    shell(team, "kubectl scale deploy/api --replicas=401").ok();
    let why =
        "FederatedResourceQuota orders: the namespace would use 40100m of cpu, and its limit is 40";
    until_it(|| shell(team, "flotilla explain deploy/api").ok(), |tree| tree.contains(why));
    shell(team, "kubectl scale deploy/api --replicas=1").ok();
    shell(team, "flotilla status").says("1 of 1 ready");
    shell(team, "flotilla logs -C ship deploy/api").refused_in_one_line("yours are: paris");
    let elsewhere = r#"kubectl patch pp/api --dry-run=server --type=merge -p '{"spec": {"placement": {"clusterAffinity": {"clusterNames": ["ship"]}}}}'"#;
    assert_contains(
        &shell(team, elsewhere).stderr,
        "the cluster ship is outside the Tenant orders",
    );
    let large = "sed 's/: api/: large/; s/100m/30/' examples/orders.yaml | kubectl apply -f -";
    shell(team, large).ok();
    fleet
        .hub
        .object("RolloutPolicy", "orders", "large")
        .until_message("Ready", "no cluster is chosen");
    shell(team, "kubectl delete deploy/large").ok();
    fleet.hub.run_cli("explain -n orders deploy/api").says("not ship: outside the Tenant orders");
    fleet
        .hub
        .run_cli("tenant create other --namespaces=orders --all-clusters")
        .refused_in_one_line("belongs to the Tenant orders");
    let deletion = fleet.hub.run_cli("tenant delete orders");
    assert_contains(&deletion.stdout, "create in ship");
    deletion.refused_in_one_line("--force");
    fleet.hub.run_cli("tenant delete orders --force").ok();
    fleet.ship.until_present("Deployment", "orders", "api");
    until(|| fleet.paris.count("RoleBinding", "orders") == 0);
    until(|| shell(team, "kubectl get deploy").stderr.contains("Forbidden"));
}

#[test]
fn a_sign_in_holds_through_the_proxy_and_the_tunnel_and_is_on_record() {
    let (fleet, ns) = (team_fleet(), "crew");
    fleet.hub.run_cli("tenant create crew --group=sso:sailors=edit --all-clusters").ok();
    let sam = fleet.signed_in("sam");
    for cluster in ["paris", "ship"] {
        let in_member = |command: &str| {
            let server = format!(
                "{}{}",
                fleet.hub.route.endpoint(),
                flotilla_api::names::cluster_path(cluster, "proxy")
            );
            sam.try_kubectl(&format!("--server={server} {command}"))
        };
        until_success(|| in_member("get pods -n crew"));
        assert_contains_all(&in_member("auth whoami").ok(), &["sso:sam", "sso:sailors"]);
        in_member("get pods -n default").refused("Forbidden");
        in_member("run direct --image=nginx -n crew").refused("Forbidden");
    }
    sam.create(
        ns,
        &[secret("key", "hunter2"), overriding("tag", adding_label("password", "hunter2"))],
    );
    sam.deliver(ns, empty_map("note"), json!({}));

    let events =
        || Vec::from_iter(fleet.audit_log().lines().filter_map(|line| line.parse::<Value>().ok()));
    let has = |events: &[Value], test: &dyn Fn(&Value) -> bool| {
        events.iter().any(|event| event["user"]["username"] == "sso:sam" && test(event))
    };
    let wrote_secret =
        |event: &Value| event["verb"] == "create" && event["objectRef"]["resource"] == "secrets";
    let reached_ship = |event: &Value| {
        let review = &event["responseObject"];
        review["spec"]["resourceAttributes"]["name"] == "ship"
            && review["status"]["allowed"] == true
            && text(&event["requestURI"]).ends_with("?path=/api/v1/namespaces/crew/pods")
    };
    let events = until_it(events, |all| has(all, &wrote_secret) && has(all, &reached_ship));
    let log = fleet.audit_log();
    assert!(!log.contains("hunter2") && !log.contains("aHVudGVyMg"));
    let is_the_hubs = |event: &&Value| {
        event["objectRef"]["apiGroup"] == "work.karmada.io"
            && event["responseStatus"]["code"] != 403
    };
    assert_eq!(events.iter().find(is_the_hubs), None);
}

#[test]
fn certificates_are_listed_and_revoked_one_at_a_time() {
    let fleet = team_fleet();
    let users = ["laptop", "pipeline"].map(|place| {
        let file = fleet.hub.kubeconfig.with_extension(place);
        fs::write(
            &file,
            fleet.hub.run_cli(&format!("kubeconfig --user=robin --group={place}")).ok(),
        )
        .unwrap();
        Cluster::new(&file)
    });
    let listed = || fleet.hub.run_cli("credentials --user=robin -o json").json();
    let all = listed();
    let laptop =
        all.as_array().unwrap().iter().find(|own| own["groups"] == json!(["laptop"])).unwrap();
    assert_eq!(
        fleet.hub.run_cli(&format!("revoke --serial={}", text(&laptop["serial"]))).stderr,
        ""
    );
    until(|| users[0].try_kubectl("auth whoami").stderr.contains("revoked"));
    users[1].try_kubectl("auth whoami").says("robin");
    for own in listed().as_array().unwrap() {
        assert_eq!(own["revoked"], own["serial"] == laptop["serial"]);
    }
    let start = &text(&laptop["serial"])[..6];
    fleet
        .hub
        .run_cli(&format!("revoke --serial={start}"))
        .refused_in_one_line("the whole serial number");
    assert_contains(&fleet.hub.run_cli("revoke --user=robyn").stderr, "check the spelling");
}
