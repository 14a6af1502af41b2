//! The console, in Chromium: an administrator by `flotilla console`, and a team's viewer by single sign-on.

mod actions;
mod guards;
mod live;
mod markup;
mod pages;
mod tab;

use std::{fs, path::PathBuf, sync::Arc};

use flotilla_local::{Role, ports, sandbox};
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use serde_json::{Value, json};

use self::tab::Tab;
use crate::harness::{manifests::*, *};

/// The viewer's team has the namespace `shop` and the cluster `paris`. `bank` and `edge` are another's.
struct ConsoleFleet {
    hub: Hub,
    root: PathBuf,
    arguments: String,
    paris: Member,
    edge: Member,
    /// `flotilla console`, and its address.
    console: Daemon,
    local_url: String,
    gateway_url: String,
    /// One browser, which has signed in at both consoles.
    tab: Tab,
    _provider: OpenIdProvider,
}

/// In a Secret of `shop`. No page may hold it, or its base64.
const PASSWORD: &str = "hunter2";

static FLEET: Shared<Arc<Mutex<ConsoleFleet>>> =
    Shared::new("console", |root| Arc::new(Mutex::new(ConsoleFleet::start(root))));

/// One test at a time. Each leaves `shop` and `bank` as it found them.
fn console_fleet() -> ArcMutexGuard<RawMutex, ConsoleFleet> {
    let fleet = FLEET.get().lock_arc();
    need_no_seat();
    fleet.tab.reset();
    fleet
}

fn start_hub(root: &std::path::Path, arguments: &str) -> Hub {
    Hub::up_with(
        &root.join("hub"),
        arguments,
        &[("FLOTILLA_CONSOLE_CLIENT_SECRET", "password".into())],
    )
}

/// The link that `flotilla console` has printed last.
fn latest_link(console: &Daemon) -> String {
    console.output().split_whitespace().rfind(|word| word.contains("?code=")).unwrap().into()
}

impl ConsoleFleet {
    fn start(root: PathBuf) -> Self {
        let provider = OpenIdProvider::start(
            &root.join("openid"),
            "127.0.0.1",
            &[("vera", &["shop-support", "staff"])],
        );
        let new = |name| sandbox::Member::new(&root, name, PROGRAMS.clone(), Role::Member).unwrap();
        let [paris, edge] =
            Member::start_all([new("paris"), block_on(new("edge").behind_proxy()).unwrap()]);
        let (config, authority) = (root.join("authentication.yaml"), root.join("openid.crt"));
        fs::write(&config, provider.authentication_config().to_string()).unwrap();
        fs::write(&authority, &provider.authority).unwrap();
        let address = format!("127.0.0.1:{}", ports::pick().unwrap());
        let gateway_url = format!("https://{address}/console/");
        provider.allow_redirect(&format!("{gateway_url}callback"));
        let arguments = format!(
            "--listen={address} --authentication-config={} --console-url=https://{address} --console-oidc-issuer={} \
             --console-oidc-client-id=flotilla --console-oidc-ca-file={}",
            config.display(),
            provider.issuer,
            authority.display()
        );
        let hub = start_hub(&root, &arguments);
        hub.join(&paris, "--cluster-region=eu");
        hub.join(&edge, "--cluster-region=offshore");
        fill(&hub);

        let mut console = Daemon::start(hub.cli("console"), &root.join("console.log"));
        console.until_it_says("?code=");
        let (link, tab) = (latest_link(&console), Tab::open());
        tab.go(&link);
        let local_url = link.split('?').next().unwrap().to_owned();
        assert_eq!(tab.url(), local_url);
        sign_in(&tab, &gateway_url, "vera");
        Self {
            hub,
            root,
            arguments,
            paris,
            edge,
            console,
            local_url,
            gateway_url,
            tab,
            _provider: provider,
        }
    }

    /// Opens a page as the administrator.
    fn admin(&self, page: &str) -> &Tab {
        self.tab.go(&format!("{}{page}", self.local_url));
        &self.tab
    }

    fn viewer(&self, page: &str) -> &Tab {
        self.tab.go(&format!("{}{page}", self.gateway_url));
        &self.tab
    }
}

/// Does what Glewlwyd's own login page would, and ends on the page that was first asked for.
fn sign_in(tab: &Tab, console: &str, user: &str) {
    let page = format!("{console}workloads?text=web");
    tab.go(&page);
    let script = r#"
        const send = (method, path, body) => fetch(path, {method, headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)});
        await send("POST", "/api/auth/", {username: arguments[0], password: "password"});
        await send("PUT", "/api/auth/grant/flotilla", {scope: "openid"});
        return new URLSearchParams(location.search).get("callback_url");"#;
    tab.go(&format!("{}&g_continue", text(&tab.run(script, json!([user])))));
    assert_eq!(tab.url(), page, "{}", tab.text("body"));
}

/// A rollout policy whose last stage, `paris`, waits for an approval.
fn gate(object: &Value, first: &[&str]) -> Value {
    let mut stages = Vec::from_iter(first.iter().map(|name| (*name, json!({}))));
    stages.push(("paris", json!({"approval": true})));
    rollout(name_of(object), &[object], &stages)
}

/// Gives a workload such a policy, and a second revision that waits for its approval.
fn stage(hub: &Hub, namespace: &str, workload: &Value, first: &[&str]) {
    let name = name_of(workload);
    hub.kubectl(&format!("-n {namespace} rollout status deploy/{name}"));
    hub.create(namespace, &[gate(workload, first)]);
    hub.run_cli(&format!("rollout status -n {namespace} {name}")).ok();
    hub.kubectl(&format!("-n {namespace} set image deploy/{name} app=nginx:2"));
    hub.object("RolloutPolicy", namespace, name).until_field("/status/phase", "WaitingForApproval");
}

fn fill(hub: &Hub) {
    hub.kubectl("label cluster/paris tier=gold");
    hub.run_cli("tenant create shop --group=sso:shop-support=view --clusters=paris --quota=cpu=1")
        .ok();
    hub.run_cli("tenant create bank --group=sso:bank --clusters=edge --quota=cpu=2").ok();
    let only_web = |policy| {
        selecting(policy, json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}))
    };
    hub.apply_override("shop", only_web(overriding("local", adding_label("city", "paris"))));
    let web = reading_secret(deployment("web", 2), "key");
    hub.create("shop", &[secret("key", PASSWORD)]);
    hub.deliver("shop", web.clone(), json!({"propagateDeps": true}));
    hub.deliver("bank", with_image(deployment("vault", 1), "broken:1"), json!({}));
    stage(hub, "shop", &web, &[]);
}
