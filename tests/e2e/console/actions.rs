//! Each action shows what it will do, asks once, and then shows its progress.

use std::fs;

use serde_json::{Value, json};

use super::{
    PASSWORD, console_fleet, stage,
    tab::{SCREENS, Screen, Tab},
};
use crate::harness::{manifests::*, *};

#[test]
fn a_rollout_is_paused_resumed_approved_and_undone() {
    let (fleet, ns, api) = (console_fleet(), "steered", deployment("api", 1));
    fleet.hub.create_namespace(ns);
    fleet.hub.deliver(ns, api.clone(), json!({}));
    stage(&fleet.hub, ns, &api, &["edge"]);
    let image = || container(&fleet.paris.get("Deployment", ns, "api"))["image"].clone();
    fleet.admin("workloads?namespace=steered").sees(".matrix", &["1/1 ready 1 1/1 ready ≠ 2"]);
    for screen in SCREENS {
        fleet.tab.use_screen(screen);
        let tab = fleet.admin("rollouts/steered/api");
        tab.click("Pause…")
            .sees("#preview", &["No further cluster", "flotilla rollout pause -n steered api"]);
        tab.click("Pause")
            .sees("#progress", &["Paused"])
            .click("Resume…")
            .sees("#preview", &["The pause ends"]);
        tab.click("Resume").sees("#progress", &["Awaits approval"]).click("Approve…");
        tab.sees(
            "#preview",
            &["Its clusters are paris", "image: nginx:2", "--stage paris --revision 2"],
        )
        .is_accessible();
    }

    // What was previewed is no longer what would be approved.
    let tab = &fleet.tab;
    fleet.hub.kubectl("-n steered set image deploy/api app=nginx:3");
    fleet.hub.object("RolloutPolicy", ns, "api").until_field("/status/revision", 3);
    tab.click("Approve").sees("main", &["revision 3 came meanwhile"]).forget_errors();
    assert_eq!(image(), "nginx:1");
    tab.click("Go back").click("Approve…").sees("#preview", &["image: nginx:3"]).click("Approve");
    tab.sees("#progress", &["Complete Revision 3", "paris Passed"])
        .sees("#history", &["system:admin approved paris"]);
    assert_eq!(image(), "nginx:3");

    tab.click("Undo…")
        .sees("#preview", &["returns to revision 1", "--to-revision 1"])
        .click("Undo");
    tab.sees("#progress", &["Rolled back", "paris Revision 1"]).is_clean();
    until(|| image() == "nginx:1");
    fleet.hub.kubectl("-n steered delete deploy,rp api");
}

#[test]
fn a_cluster_is_cordoned_drained_and_uncordoned() {
    let (fleet, ns) = (console_fleet(), "drained");
    fleet.hub.create_namespace(ns);
    fleet.hub.deliver(ns, deployment("mover", 2), divided(json!({})));
    fleet.hub.until_placed(ns, "mover-deployment", "edge=1 paris=1");
    let taints =
        || fleet.hub.get("Cluster", "", "edge")["spec"]["taints"].as_array().map_or(0, Vec::len);
    let tab = fleet.admin("clusters/edge");
    tab.click("Cordon…")
        .sees("#preview", &["Nothing new is placed in edge", "flotilla cordon edge"]);
    assert_eq!(taints(), 0);
    tab.click("Cordon edge").sees("#summary", &["Ready, Cordoned"]);

    tab.use_screen(Screen::DarkPhone);
    tab.click("Drain…")
        .sees("#preview", &["1 object cannot leave", "Cannot leave Deployment bank/vault"]);
    tab.sees("#preview", &["Leaves Deployment drained/mover It leaves for paris=2"])
        .is_accessible();
    assert_eq!(taints(), 1);
    tab.click("Drain edge")
        .sees("#drain", &["1 of 1 have left", "1 object still here"])
        .is_accessible();
    assert!(
        !fleet.edge.has("Deployment", ns, "mover") && fleet.edge.has("Deployment", "bank", "vault")
    );

    tab.click("Uncordon…")
        .sees("#preview", &["a drain ends"])
        .click("Uncordon edge")
        .sees("#summary", &["Drain…"])
        .is_clean();
    assert_eq!(taints(), 0);
    fleet.hub.kubectl("-n drained delete deploy/mover");
}

fn paste<'a>(tab: &'a Tab, text: &str) -> &'a Tab {
    tab.sees("#manifests", &["Paste manifests"]);
    let script = "const area = document.querySelector('textarea');
        area.value = arguments[0];
        area.dispatchEvent(new Event('input', {bubbles: true}))";
    tab.run(script, json!([text]));
    tab.click("Preview")
}

#[test]
fn manifests_are_previewed_and_then_applied() {
    let (fleet, ns) = (console_fleet(), "planned");
    let app = |more: Value| with_container(deployment("app", 1), more);
    let variables = |names: &[&str]| {
        Vec::from_iter(names.iter().map(|name| json!({"name": name, "value": "1"})))
    };
    let [first, second] =
        [["A", "B"], ["B", "C"]].map(|names| app(json!({"env": variables(&names)})));
    let manifests = |namespace: &str, objects: &[Value]| {
        documents(&Vec::from_iter(objects.iter().map(|own| in_namespace(own.clone(), namespace))))
    };

    // A file as Windows saves it.
    let objects = with_shared_policy("all", &[first, secret("key", PASSWORD)], on(&["paris"]));
    let yaml = format!("\u{feff}{}{}", documents(&[namespace(ns)]), manifests(ns, &objects))
        .replace('\n', "\r\n");
    let file = fleet.root.join("utf-16.yaml");
    fs::write(&file, Vec::from_iter(yaml.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    let tab = fleet.admin("plan");
    tab.enter("//input[@type='file']", file.to_str().unwrap());
    tab.sees(
        "#result",
        &[
            "Deployment planned/app",
            "Create in paris",
            "password: \"***\"",
            "kubectl apply -f FILE",
        ],
    )
    .is_accessible();
    assert!(!fleet.hub.has("Namespace", "", ns));
    tab.click("Apply 4 objects")
        .sees("main", &["has stored 4 objects", "planned/app 1/1 ready"])
        .is_accessible();

    tab.use_screen(Screen::DarkPhone);
    paste(fleet.admin("plan"), &manifests(ns, &objects))
        .sees("#result", &["No cluster would change", "already has all of this"]);
    paste(tab, &manifests(ns, &[deployment("lonely", 1)]))
        .sees("#result", &["it would run nowhere"]);
    paste(tab, "kind: [").sees("#result", &["That did not work: text:1"]);
    paste(tab, &manifests(ns, &[app(json!({"imag": "x"}))]))
        .sees("#result", &["imag"])
        .lacks(&["Apply 1"]);
    let edit = manifests(ns, &[second]);
    paste(tab, &edit).sees("#result", &["Update in paris", "- - name: A"]).is_accessible();
    fleet.hub.kubectl("-n planned label deploy/app theirs=yes");
    tab.click("Apply 1 object")
        .sees("#result", &["has changed since the preview, so nothing was applied"]);
    tab.click("Preview").click("Apply 1 object").sees("main", &["has stored 1 object"]).is_clean();

    assert_eq!(
        container(&fleet.hub.get("Deployment", ns, "app"))["env"],
        json!(variables(&["B", "C"]))
    );
    fleet.hub.kubectl("-n planned delete deploy,secret --all");
}
