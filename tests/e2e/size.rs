//! Whatever was delivered can be reported on and deleted. Past a limit, the user is told at once.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

#[test]
fn large_objects_arrive_and_leave_and_large_statuses_keep_their_health() {
    const GROUP: &str = "large.test";
    const KIND: &str = "Widget.large.test";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("large"));
    fleet.define(&[widget_crd(GROUP)], &["member1", "member2", "edge"]);
    let xml = config_map("xml", json!({"file": "<a><b/></a>".repeat(54_000)}));
    let blob = json!({"spec": {"blob": "x".repeat((1536 << 10) - 3000)}});
    let (huge, wordy) = (merged(widget(GROUP, "huge"), blob), widget(GROUP, "wordy"));
    let policies =
        [policy("edge", &[&xml, &huge], on(&["edge"])), policy("all", &[&wordy], json!({}))];
    hub.pipe("create -n large", &[&[xml.clone(), huge, wordy], &policies[..]].concat()).ok();
    assert!(edge.until_present("ConfigMap", ns, "xml")["data"] == xml["data"]);
    // It is too large for client-side apply, and its unchanged value for a diff's context.
    let edited = merged(xml.clone(), json!({"data": {"name": "new"}}));
    let shown = hub.pipe_cli("plan -n large", &[edited]).stdout;
    assert_contains_all(&shown, &["update in edge", "+  name: new"]);
    assert!(shown.len() < 1000, "{} bytes", shown.len());
    hub.until_fully_applied(ns, "huge-widget");
    hub.kubectl("-n large delete widgets.large.test/huge");
    edge.until_gone(KIND, ns, "huge");
    hub.until_gone("ResourceBinding", ns, "huge-widget");

    let failed = json!({"type": "Ready", "status": "False"});
    for member in fleet.members() {
        let status = json!({"conditions": [failed], "log": "x".repeat(600_000)});
        member.set_status(KIND, ns, "wordy", status);
    }
    let summary = || {
        let binding = hub.get("ResourceBinding", ns, "wordy-widget");
        let reports = binding["status"]["aggregatedStatus"].as_array().into_iter().flatten();
        let unhealthy = reports.filter(|report| report["health"] == "Unhealthy").count();
        (unhealthy, condition(&binding, "Interpreted")["reason"].clone())
    };
    until_it(summary, |seen| *seen == (3, "StatusTrimmed".into()));
    hub.kubectl("-n large delete widgets.large.test/wordy cm/xml");
}

#[test]
fn what_is_too_deep_or_too_annotated_is_listed_and_spoils_nothing_else() {
    const GROUP: &str = "deep.test";
    const KIND: &str = "Widget.deep.test";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("deep"));
    fleet.define(&[widget_crd(GROUP)], &["edge"]);
    let deep = with_spec(widget(GROUP, "deep"), nested(122));
    let annotations = json!({"metadata": {"annotations": {"a": "x".repeat((256 << 10) - 21)}}});
    let objects = [deep, merged(widget(GROUP, "annotated"), annotations), widget(GROUP, "plain")];
    let policy = policy_for_all(&objects[0], on(&["edge"]));
    hub.pipe("create -n deep", &[&objects[..], &[policy]].concat()).ok();
    hub.until_warning(ns, "deep", "ApplyPolicyFailed", "more than 100 levels deep");
    let problems = ["levels deep", "own annotations take 262124"];
    let status = || hub.run_cli("status -n deep").stdout;
    until_it(status, |status| problems.iter().all(|problem| status.contains(problem)));
    hub.run_cli("get widgets.deep.test -n deep -o yaml").says("name: plain");
    let plan = hub.pipe_cli("plan", &[empty_map("unrelated")]);
    assert_contains(&plan.stderr, "warning: Widget deep/deep is skipped");
    assert_ne!(plan.status.code(), Some(2), "{}", plan.stderr);

    edge.set_status(KIND, ns, "plain", json!({"phase": "Ready", "tree": nested(130)}));
    let trimmed = hub.binding(ns, "plain-widget").until_condition("Interpreted", "False");
    assert_eq!(trimmed["reason"], "StatusTrimmed");
    hub.kubectl("-n deep delete widgets.deep.test --all");
    edge.until_gone(KIND, ns, "plain");
}
