//! Who may use each command and each route of the gateway.

use std::{collections::BTreeSet, fs};

use flotilla_api::names::{
    CA_BUNDLE_PATH, CONSOLE_PATH, CONVERSION_PATH, REPORTS_PATH, cluster_path,
};
use flotilla_api::search::{CACHE_PATH, PROXYING_PATH, TEXT_PATH};
use flotilla_gateway::{ADMISSION_PATH, ROUTES, VERSION_PATH};
use serde_json::{Value, json};

use super::{TeamFleet, team_fleet};
use crate::harness::{manifests::*, *};

/// One letter for each caller who may: the Administrator, the Tenant `shop`'s Lead, Editor and Viewer,
/// the Other Tenant's admin, the aGent of `ship`, and Nobody.
const CALLERS: &str = "ALEVOGN";
const SIGNED_IN: &str = "ALEVOG";
const TEAM: &str = "ALEV";

/// These use the machine or another cluster, and no sign-in at the hub.
const WITHOUT_SIGN_IN: [&str; 13] = [
    "agent",
    "backup",
    "certificates",
    "completion",
    "deinit",
    "demo",
    "init",
    "interpret",
    "register",
    "restore",
    "rotate-ca",
    "serve",
    "up",
];

/// It runs until it is stopped, so `console::` tests who may see and do what there.
const CONSOLE: &str = "console";

/// Each command, its arguments, and who may. None of them changes what another depends on.
const COMMANDS: &[(&str, &str, &str)] = &[
    ("annotate", "-n shop deploy/web a=b --dry-run=server", "ALE"),
    ("api-resources", "", SIGNED_IN),
    ("api-versions", "", SIGNED_IN),
    ("apply", "-n shop -f FILE --dry-run=server", "ALE"),
    ("attach", "-C paris -n shop deploy/web", "ALE"),
    ("cordon", "paris --dry-run", "A"),
    ("create", "-n shop configmap new --dry-run=server", "ALE"),
    ("create", "-C paris -n shop configmap new --dry-run=server", "A"),
    ("credentials", "", "A"),
    ("delete", "-n shop deploy/web --dry-run=server", "ALE"),
    ("delete", "-C paris -n shop pods --all --dry-run=server", "ALE"),
    ("describe", "-C paris -n shop pods", TEAM),
    ("doctor", "paris", "A"),
    ("drain", "paris --dry-run", "A"),
    ("drift", "-n shop", TEAM),
    ("drift", "-n shop --repair", "A"),
    ("edit", "-n shop secret/key", "ALE"),
    ("events", "-n shop deploy/web", TEAM),
    ("exec", "-C paris -n shop deploy/web -- echo", "ALE"),
    ("explain", "-n shop deploy/web", TEAM),
    ("get", "-n shop pods --operation-scope=members", TEAM),
    ("get", "-n shop secrets", "ALE"),
    ("get", "clusters", "A"),
    ("join", "paris --dry-run --cluster-kubeconfig=MEMBER", "A"),
    ("kubeconfig", "--user=new", "A"),
    ("label", "tenant/shop a=b --dry-run=server", "A"),
    ("logs", "-n shop deploy/web", TEAM),
    // It reads its source first, and that is no Karmada here. Its writes to the hub are ordinary ones.
    ("migrate", "--from-kubeconfig=MEMBER --dry-run", CALLERS),
    ("patch", "-n shop federatedresourcequota/shop --type=merge -p {} --dry-run=server", "A"),
    ("plan", "-n shop -f FILE", "ALE"),
    ("promote", "-C paris -n shop configmap local --dry-run", "ALE"),
    ("purge", "-C paris -n shop deploy/web --dry-run", "A"),
    ("rebalance", "-n shop deploy/web --dry-run", "A"),
    ("revoke", "--user=gone", "A"),
    ("rollout approve", "-n shop web", "AL"),
    ("rollout diff", "-n shop web", "ALE"),
    ("rollout history", "-n shop web", TEAM),
    ("rollout pause", "-n shop idle", "ALE"),
    ("rollout resume", "-n shop paused", "ALE"),
    ("rollout status", "-n shop web --watch=false", TEAM),
    ("rollout undo", "-n shop undone --to-revision=1", "ALE"),
    ("search", "web -n shop", "A"),
    ("status", "-n shop", TEAM),
    ("taint", "cluster paris a=b:NoSchedule --dry-run", "A"),
    ("tenant create", "new --all-clusters --dry-run", "A"),
    ("tenant delete", "shop --dry-run", "A"),
    ("tenant describe", "shop", TEAM),
    ("tenant list", "", SIGNED_IN),
    ("token create", "new", "A"),
    ("token delete", "abcdef", "A"),
    ("token list", "", "A"),
    ("top", "-C paris -n shop pods", TEAM),
    ("top", "-n shop pods", TEAM),
    ("top", "nodes", "A"),
    ("uncordon", "paris --dry-run", "A"),
    ("unjoin", "paris --dry-run", "A"),
    ("unregister", "ship --dry-run", "A"),
    ("version", "", SIGNED_IN),
];

/// How the hub, a member, kubectl and this program say that the caller lacks a right.
const REFUSALS: [&str; 8] = [
    "forbidden",
    "unauthorized",
    "you may not",
    "needs the right",
    "only a user who",
    "must be logged in",
    "provide credentials",
    "not accept",
];

/// In the order of [`CALLERS`].
fn callers(fleet: &TeamFleet) -> Vec<HubClient> {
    let agent = fleet.hub.kubeconfig.with_extension("agent");
    fs::write(
        &agent,
        flotilla_link::kubeconfig::render("agent", &fleet.ship.agent_route()).to_string(),
    )
    .unwrap();
    let mut all = vec![HubClient(Cluster::new(&fleet.hub.kubeconfig))];
    all.extend(["lead", "dev", "support", "banker"].map(|user| fleet.signed_in(user)));
    all.extend([HubClient(Cluster::new(&agent)), fleet.hub.with_token("nobody", "none")]);
    all
}

fn prepare(fleet: &TeamFleet) {
    let (hub, ns) = (&fleet.hub, "shop");
    let groups = "--group=sso:shop-leads --group=sso:shop-devs=edit --group=sso:shop-support=view";
    hub.run_cli(&format!("tenant create shop {groups} --selector=region=eu --quota=cpu=1")).ok();
    hub.run_cli("tenant create bank --group=sso:bank --clusters=ship").ok();
    hub.deliver("bank", empty_map("vault"), json!({}));
    hub.create(ns, &[secret("key", "hunter2")]);
    // Each has a second revision that waits for an approval.
    let (web, maps) = (deployment("web", 1), ["idle", "paused", "undone"].map(empty_map));
    let gated = |object| {
        with_spec(
            rollout(name_of(object), &[object], &[]),
            json!({"stages": [{"name": "all", "approval": true}]}),
        )
    };
    let objects = [&[web][..], &maps].concat();
    hub.deliver_all(ns, "all", &objects, json!({}));
    hub.kubectl("-n shop rollout status deploy/web");
    hub.create(ns, &Vec::from_iter(objects.iter().map(gated)));
    for name in ["web", "undone"] {
        hub.run_cli(&format!("rollout status -n shop {name}")).ok();
    }
    hub.kubectl("-n shop label deploy/web configmap/undone edited=yes");
    for name in ["web", "undone"] {
        hub.object("RolloutPolicy", ns, name).until_field("/status/phase", "WaitingForApproval");
    }
    hub.run_cli("rollout pause -n shop paused").ok();
    fleet.paris.create(ns, &[empty_map("local")]);
    until(|| fleet.paris.count("RoleBinding", ns) == 2);
}

#[test]
fn each_command_and_route_allows_just_the_callers_in_the_table() {
    let fleet = team_fleet();
    prepare(&fleet);
    let callers = callers(&fleet);
    let file = folder("team-matrix").join("map.json");
    fs::write(&file, documents(&[config_map("idle", json!({"new": "value"}))])).unwrap();
    let mut surprises = Vec::new();
    let mut check = |what: &str, allowed: &str, attempt: &dyn Fn(&HubClient) -> (bool, String)| {
        // The least powerful go first, since a command that has had its effect may ask for nothing more.
        for (letter, caller) in CALLERS.chars().rev().zip(callers.iter().rev()) {
            let (is_allowed, output) = attempt(caller);
            let leaks = "LEV".contains(letter)
                && is_allowed
                && (output.contains("vault") || output.contains("bank"));
            if is_allowed != allowed.contains(letter) || leaks {
                surprises.push(format!("{letter}: {what}: {}", output.trim()));
            }
        }
    };

    for (command, arguments, allowed) in COMMANDS {
        let line = format!("{command} {arguments}")
            .replace("FILE", file.to_str().unwrap())
            .replace("MEMBER", fleet.paris.kubeconfig.to_str().unwrap());
        check(&line, allowed, &|caller| {
            let mut command = caller.cli(&line);
            command.env("KUBE_EDITOR", "/bin/true");
            let Outcome { stdout, stderr, .. } = run(command, "");
            assert!(!stderr.contains("Usage:") && !stderr.contains("--help"), "{line}: {stderr}");
            let is_refused = REFUSALS
                .iter()
                .any(|words| (stdout.clone() + &stderr).to_lowercase().contains(words));
            (!is_refused, stdout + &stderr)
        });
    }

    let report = |name: &str| format!("{REPORTS_PATH}shop/reports/{name}");
    let foreign =
        json!([{"origin": "", "isEdit": true, "object": in_namespace(empty_map("x"), "cafe")}])
            .to_string();
    let routes = [
        ("Admission", ADMISSION_PATH.to_owned(), Some("{}"), CALLERS),
        ("AllClustersProxy", cluster_path("*", "proxy/api/v1/namespaces/shop/pods"), None, "A"),
        ("GlobalProxy", format!("{PROXYING_PATH}karmada/proxy/version"), None, "A"),
        ("SearchCache", format!("{CACHE_PATH}/api/v1/namespaces/shop/pods"), None, "A"),
        ("SearchText", format!("{TEXT_PATH}?text=web"), None, "A"),
        ("Apiserver", "/api/v1/namespaces/shop/configmaps".into(), None, TEAM),
        ("Apiserver", "/apis/flotilla.io/v1alpha1/tenants/bank".into(), None, "AO"),
        ("Apiserver", "/api/v1/namespaces".into(), None, "A"),
        ("CaBundle", CA_BUNDLE_PATH.into(), None, CALLERS),
        ("Console", CONSOLE_PATH.into(), None, CALLERS),
        ("Conversion", format!("{CONVERSION_PATH}unknown"), Some("{}"), CALLERS),
        ("Discovery", "/apis".into(), None, SIGNED_IN),
        ("Doctor", cluster_path("ship", "doctor"), None, "AG"),
        ("Metrics", "/apis/metrics.k8s.io/v1beta1".into(), None, SIGNED_IN),
        ("Metrics", "/apis/metrics.k8s.io/v1beta1/namespaces/shop/pods".into(), None, TEAM),
        ("Metrics", "/apis/metrics.k8s.io/v1beta1/pods".into(), None, "A"),
        ("Metrics", "/apis/metrics.k8s.io/v1beta1/nodes".into(), None, "A"),
        (
            "Metrics",
            "/apis/custom.metrics.k8s.io/v1beta2/namespaces/shop/pods/*/rps".into(),
            None,
            TEAM,
        ),
        (
            "Metrics",
            "/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/queue".into(),
            None,
            "ALE",
        ),
        ("Proxy", cluster_path("paris", "proxy/api/v1/namespaces/shop/pods"), None, TEAM),
        ("Proxy", cluster_path("paris", "proxy/api/v1/namespaces/shop/secrets"), None, "A"),
        ("Proxy", cluster_path("ship", "proxy/version"), None, "AO"),
        ("Report", report("status"), Some("null"), TEAM),
        ("Report", report("explain"), Some(r#"{"kind": "deploy", "name": "web"}"#), TEAM),
        ("Report", report("drift"), Some("{}"), TEAM),
        ("Report", report("images"), Some(r#"["web-deployment"]"#), TEAM),
        ("Report", report("overrides"), Some(r#"{"kind": "deploy", "name": "web"}"#), "ALE"),
        ("Report", report("plan"), Some("[]"), "ALE"),
        ("Report", report("plan"), Some(&foreign), ""),
        ("Report", report("explain"), Some(r#"{"kind": "namespace", "name": "default"}"#), ""),
        ("Tunnel", cluster_path("ship", "tunnel"), None, "G"),
        ("Version", VERSION_PATH.into(), None, CALLERS),
    ];
    for (_, path, body, allowed) in &routes {
        check(path, allowed, &|caller| {
            let token = caller
                .route
                .config
                .auth_info
                .token
                .as_ref()
                .map(secrecy::ExposeSecret::expose_secret);
            let bearer =
                token.filter(|token| *token != "none").map(|token| format!("Bearer {token}"));
            let headers = Vec::from_iter(bearer.as_deref().map(|bearer| ("Authorization", bearer)));
            let (status, text) = read(send(&caller.route, path, &headers, *body));
            (![401, 403, 422].contains(&status), format!("{status} {text}"))
        });
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));

    assert_eq!(
        BTreeSet::from_iter(routes.map(|(name, ..)| name)),
        BTreeSet::from_iter(ROUTES.iter().copied())
    );
    // An editor may not read Roles, so a plan that would send one does not show it.
    let role = object("rbac.authorization.k8s.io/v1", "Role", "private", json!({"rules": []}));
    let sending = in_namespace(policy("roles", &[&role], json!({})), "shop");
    fleet.hub.create("shop", &[role]);
    let question = json!([{"origin": "", "isEdit": true, "object": sending}]);
    let plan: Value = block_on(callers[2].client.post_json(&report("plan"), &question)).unwrap();
    let change = &plan["changes"][0];
    assert_eq!([&change["object"]["name"], &change["after"]], [&json!("private"), &Value::Null]);

    let reference = fs::read_to_string(source("docs/cli.md")).unwrap();
    let known = COMMANDS.iter().map(|(name, ..)| *name).chain(WITHOUT_SIGN_IN).chain([CONSOLE]);
    let documented = reference.lines().filter_map(|line| line.strip_prefix("## flotilla "));
    assert_eq!(BTreeSet::from_iter(known), BTreeSet::from_iter(documented));
}
