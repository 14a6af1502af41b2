//! Each page answers its question, for both users and at both widths.

use super::{
    console_fleet,
    tab::{SCREENS, Screen},
};

const WEB: &str = "workloads/shop/deployment.apps/web";
/// What is the other team's.
const FOREIGN: [&str; 4] = ["bank", "vault", "offshore", "clusters/edge"];

#[test]
fn an_administrator_sees_the_whole_fleet() {
    let fleet = console_fleet();
    fleet.paris.kubectl("-n shop label --overwrite deploy/web city=lyon");
    for screen in SCREENS {
        fleet.tab.use_screen(screen);
        let tab = fleet.admin("");
        tab.sees(
            "#attention",
            &[
                "Unhealthy Deployment bank/vault in edge",
                "cannot pull broken:1",
                "Approval RolloutPolicy shop/web",
            ],
        );
        tab.sees(".groups", &["eu 1 of 1 ready", "offshore 1 of 1 ready", "edge 1 problem", "CPU"])
            .is_accessible();
        tab.enter("//select[@name='label']", "Label tier").enter("//button[.='Show']", "\u{e007}");
        tab.sees(".groups", &["gold 1 of 1 ready paris"]);
        assert!(tab.url().contains("label=tier"));

        tab.click("Reached via").sees("#summary", &["Ready", "offshore", "cpu", "of 64", "Drain…"]);
        tab.sees(
            "#hops",
            &["proxy TCP", "CONNECT", "member TLS", "cluster proxy", "flotilla doctor edge"],
        );
        tab.sees("#objects", &["Unhealthy Deployment bank/vault"])
            .sees("#events", &["Cluster edge"])
            .is_accessible();

        fleet
            .admin("workloads")
            .sees(".matrix", &["paris edge", "bank/vault Unhealthy 1", "shop/web 2/2 ready 1"])
            .is_accessible();
        fleet
            .admin("workloads?state=unhealthy")
            .sees(".matrix", &["bank/vault"])
            .lacks(&["deployment.apps/web"]);
        fleet.admin("workloads?text=nothing").sees("#matrix", &["Nothing matches"]);

        let graph = if screen == Screen::DarkPhone { ".outline" } else { ".picture" };
        fleet.admin(WEB).sees(
            graph,
            &[
                "PropagationPolicy",
                "RolloutPolicy",
                "Secret, sent with it",
                "paris",
                "web-",
                "Running",
            ],
        );
        tab.sees(
            "#placement",
            &[
                "Why here Healthy paris 2 replicas",
                "Why not there 1 cluster edge outside the Tenant shop",
            ],
        );
        tab.sees("#overrides", &["OverridePolicy local", "+ city: paris"]);
        tab.sees(
            "#drift",
            &["Repaired in paris", "/metadata/labels/city", r#"- "paris" + "lyon""#],
        );
        tab.sees("#logs", &["is simulated"]).sees("#events", &["paris"]).is_accessible();
        fleet
            .admin("workloads/shop/secret/key")
            .sees("#placement", &["another object needs it"])
            .is_clean();
        fleet
            .admin("workloads/shop/propagationpolicy.policy.karmada.io/web")
            .sees("#placement", &["Selected Deployment shop/web"]);
        fleet
            .admin("workloads/shop/deployment.apps/gone")
            .sees("#placement", &["Not found: the hub has no Deployment"]);

        fleet
            .admin("rollouts")
            .sees("#rollouts", &["Awaits approval RolloutPolicy shop/web"])
            .is_clean();
        tab.click("shop/web")
            .sees("#progress", &["paris Awaits approval", "paris Revision 1", "Approve…"]);
        tab.sees("#changes", &["image: nginx:1", "image: nginx:2"])
            .sees("#history", &["Revision 1 stable Complete"])
            .is_accessible();

        fleet.admin("plan").sees("#manifests", &["Paste manifests"]).is_accessible();

        // By keyboard alone.
        tab.enter("//body", "/")
            .sees("h1", &["Search"])
            .enter("//input[@name='text']", "broken\u{e007}");
        tab.sees("#members", &["edge Deployment bank vault image broken:1"])
            .sees("#hub", &["No cluster, rollout or placed"])
            .is_accessible();
        tab.enter("//body", "gt")
            .sees(
                "#teams",
                &["bank Ready", "shop Ready", "sso:shop-support · view", "cpu 0.02 of 1 · 2%"],
            )
            .is_accessible();
    }
}

#[test]
fn a_viewer_sees_only_the_teams_part_and_is_offered_no_action() {
    let fleet = console_fleet();
    let no_right = ["You lack the right to this"];
    for screen in SCREENS {
        fleet.tab.use_screen(screen);
        let tab = fleet.viewer("");
        tab.sees(
            "#fleet",
            &["Clusters ready 1 of 1", "Approval RolloutPolicy shop/web", "paris Ready"],
        );
        tab.sees("header", &["sso:vera"]).lacks(&FOREIGN).is_accessible();
        tab.click("Reached directly")
            .sees("#summary", &["Ready", "tier=gold"])
            .sees("#objects", &["shop/web"]);
        tab.sees("#hops", &no_right)
            .sees("#events", &["No recent events"])
            .lacks(&FOREIGN)
            .lacks(&["Drain…", "Cordon…"])
            .is_accessible();
        fleet
            .viewer("workloads")
            .sees(".matrix", &["shop/web 2/2 ready 1"])
            .lacks(&FOREIGN)
            .is_accessible();
        tab.click("shop/web")
            .sees("#placement", &["Why here Healthy paris", "Running"])
            .sees("#overrides", &no_right);
        tab.sees("#logs", &["is simulated"])
            .sees("#events", &["paris"])
            .lacks(&FOREIGN)
            .is_accessible();
        fleet
            .viewer("rollouts")
            .click("shop/web")
            .sees("#progress", &["paris Awaits approval"])
            .sees("#changes", &no_right);
        tab.sees("#history", &["Revision 2"])
            .lacks(&FOREIGN)
            .lacks(&["Approve…", "Pause…", "Undo…", "Return to"])
            .is_accessible();
        fleet.viewer("plan").sees("#manifests", &no_right).lacks(&["textarea"]).is_accessible();
        fleet
            .viewer("search?text=e")
            .sees("#hub", &["Deployment shop/web"])
            .sees("#members", &no_right)
            .lacks(&FOREIGN)
            .is_accessible();
        fleet
            .viewer("teams")
            .sees("#teams", &["shop Ready", "cpu 0.02 of 1"])
            .lacks(&FOREIGN)
            .is_accessible();
    }
    for (page, section, expected) in [
        ("?namespace=bank", "#fleet", no_right[0]),
        ("workloads?namespace=bank", "#matrix", no_right[0]),
        ("workloads/bank/deployment.apps/vault", "#placement", no_right[0]),
        ("workloads/shop/secret/key", "#placement", no_right[0]),
        ("clusters/edge", "#summary", "you have no cluster named edge"),
        ("clusters/paris/drain", "#preview", no_right[0]),
        ("rollouts/shop/web/approve", "#preview", no_right[0]),
    ] {
        fleet
            .viewer(page)
            .sees(section, &[expected])
            .lacks(&["broken:1", "<form class=\"actions\""])
            .is_clean();
    }
    // The hub refuses too what is not offered.
    let post = "return (await fetch('/console/clusters/paris/drain', {method: 'POST', body: new URLSearchParams()})).status";
    assert_eq!(fleet.tab.run(post, serde_json::json!([])), 403);
    assert!(fleet.hub.get("Cluster", "", "paris")["spec"]["taints"].is_null());
}
