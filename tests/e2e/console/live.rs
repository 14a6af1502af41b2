//! An open page follows the fleet, and says when it cannot.

use flotilla_link::Route;
use rustix::process::Signal;
use serde_json::json;

use super::{console_fleet, latest_link, start_hub};
use crate::harness::{manifests::*, *};

#[test]
fn a_page_says_that_the_hub_has_stopped_and_recovers_by_itself() {
    let mut fleet = console_fleet();
    for (url, outage) in [
        (fleet.local_url.clone(), "The hub does not answer"),
        (fleet.gateway_url.clone(), "does not answer"),
    ] {
        fleet.tab.go(&format!("{url}workloads?kind=all"));
        fleet
            .tab
            .sees(".matrix", &["shop/web"])
            .is_live()
            .enter("//input[@name='text']", "half typed");
        fleet.hub.daemon.stop(Signal::TERM);
        fleet
            .tab
            .sees("#outage", &[outage])
            .sees("#connection", &["Not live"])
            .sees(".matrix", &["shop/web"]);

        fleet.hub = start_hub(&fleet.root, &fleet.arguments);
        fleet.hub.deliver("shop", empty_map("afterwards"), json!({}));
        fleet.tab.sees(".matrix", &["shop/afterwards Healthy"]).is_live().forget_errors();
        until(|| fleet.tab.text(".stale").is_empty());
        assert_eq!(
            fleet.tab.run("return document.getElementById('outage').hidden", json!([])),
            true
        );
        assert_eq!(
            fleet.tab.run("return document.activeElement.value", json!([])),
            "half typed",
            "{url}"
        );
        fleet.hub.kubectl("-n shop delete configmap,pp afterwards");
        until(|| !fleet.tab.text(".matrix").contains("afterwards"));
    }
}

#[test]
fn a_cut_link_shows_on_the_tile_and_at_its_hop() {
    let fleet = console_fleet();
    let tab = fleet.admin("");
    tab.sees(".groups", &["offshore 1 of 1 ready"]);
    fleet.edge.proxy().set_open(false);
    tab.sees(".groups", &["offshore 0 of 1 ready edge NotReady"])
        .sees("#attention", &["NotReady Cluster edge"]);
    tab.click("Reached via")
        .sees("#hops", &["The way fails at CONNECT", "To fix:", "not reached"])
        .is_accessible();
    fleet.edge.proxy().set_open(true);
    until(|| tab.text("#summary").starts_with("Ready"));
    fleet.hub.cluster("edge").until(|edge| edge["spec"]["taints"].is_null());
}

#[test]
fn twenty_pages_share_their_lists_and_a_lost_right_ends_them() {
    let fleet = console_fleet();
    let origin = fleet.local_url.trim_end_matches("/console/");
    let local = Route::new(kube::Config::new(origin.parse().unwrap()));
    let signed_in =
        send(&local, latest_link(&fleet.console).strip_prefix(origin).unwrap(), &[], None);
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let open = |number| {
        let path = format!("/console/?label=page-{number}");
        let mut events =
            send(&local, &path, &[("Cookie", cookie), ("Accept", "text/event-stream")], None);
        assert!(hears(&mut events, "Clusters ready"));
        events
    };
    let mut pages = vec![open(0)];
    let lists = || fleet.hub.requests(&["LIST"], &["clusters", "clusterpropagationpolicies"]);
    let before = lists();
    pages.extend((1..20).map(open));
    // The watches of an earlier test's viewer may be trying again meanwhile.
    assert!(lists() - before < 5);
    fleet.hub.kubectl("label cluster/paris seen-by-all=yes");
    assert!(pages.iter_mut().all(|events| hears(events, "seen-by-all")));
    fleet.hub.kubectl("label cluster/paris seen-by-all-");

    let tab = fleet.viewer("workloads/shop/deployment.apps/web");
    tab.sees("#placement", &["Why here"]).sees("#logs", &["is simulated"]);
    let set_group = |name: &str| {
        fleet
            .hub
            .patch("tenant/shop", json!({"spec": {"groups": [{"name": name, "role": "view"}]}}))
    };
    set_group("sso:others");
    for section in ["#placement", "#logs"] {
        tab.sees(section, &["You lack the right"]);
    }
    tab.lacks(&["is simulated", "Why here"]);
    set_group("sso:shop-support");
    tab.sees("#placement", &["Why here"]).sees("#logs", &["is simulated"]);
}
