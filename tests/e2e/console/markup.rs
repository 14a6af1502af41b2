//! Whatever a user or a member wrote stays text.

use std::io;

use flotilla_link::relay::failure;
use futures::stream;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use serde_json::json;
use tokio::sync::watch;

use super::{console_fleet, gate, tab::Tab};
use crate::harness::{manifests::*, *};

const MARKUP: &str = r#""><img src=x id=injected></script>'&lt;"#;

#[track_caller]
fn shows_it(tab: &Tab, selectors: &[&str]) {
    for selector in selectors {
        tab.sees(selector, &["<img src=x id=injected></script>'&lt;"]);
    }
    assert_eq!(tab.run("return document.querySelectorAll('#injected').length", json!([])), 0);
    tab.is_clean();
}

#[test]
fn markup_in_a_cluster_a_label_an_event_and_a_log_shows_as_text_on_every_page() {
    let (fleet, ns) = (console_fleet(), "odd");
    let authority = &fleet.paris.sandbox.plane.ca;

    // A member that answers every request with markup. The apiserver allows none in a name or a label.
    let refuse = async |_| failure(StatusCode::FORBIDDEN, MARKUP);
    let (port, _member) = serve(Some(tls(authority, &[])), refuse);
    let token = object(
        "v1",
        "Secret",
        "odd",
        json!({"stringData": {"token": "none", "caBundle": authority.certificate}}),
    );
    fleet.hub.create("karmada-cluster", &[token]);
    let secret_ref = json!({"namespace": "karmada-cluster", "name": "odd"});
    let spec = json!({"syncMode": "Push", "apiEndpoint": format!("https://127.0.0.1:{port}"), "secretRef": secret_ref});
    fleet.hub.create(
        "",
        &[object("cluster.karmada.io/v1alpha1", "Cluster", "odd", json!({"spec": spec}))],
    );

    // A kubelet whose containers log what the test sends.
    let (log, lines) = watch::channel(Bytes::from_static(b"first \xff line\n"));
    let follow = move |_| {
        let mut lines = lines.clone();
        lines.mark_changed();
        let frames = stream::unfold(lines, async |mut lines| {
            lines.changed().await.ok()?;
            let frame = Frame::data(lines.borrow().clone());
            Some((Ok::<_, io::Error>(frame), lines))
        });
        async { Response::new(StreamBody::new(frames).boxed_unsync()) }
    };
    let (port, _kubelet) = serve(Some(tls(authority, &[])), follow);
    let node = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    fleet.paris.create("", &[object("v1", "Node", "chatty", json!({"status": node}))]);

    let mut team = tenant(ns, &["paris"]);
    team["spec"]["groups"] = json!([{"name": MARKUP, "role": "view"}]);
    fleet.hub.create_namespace(ns);
    let app = with_spec(
        with_image(deployment("app", 1), &format!("nginx:{MARKUP}")),
        json!({"template": {"spec": {"nodeName": "chatty"}}}),
    );
    let app = annotated(app, json!({"kubernetes.io/change-cause": MARKUP}));
    fleet.hub.create("", &[team]);
    fleet.hub.apply_override(
        ns,
        overriding(
            "note",
            json!({"annotationsOverrider": [{"operator": "add", "value": {"note": MARKUP}}]}),
        ),
    );
    fleet.hub.deliver(ns, app.clone(), json!({}));
    fleet.hub.create(ns, &[gate(&app, &[])]);
    let about =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": ns, "name": "app"});
    let event =
        json!({"type": "Warning", "reason": MARKUP, "message": MARKUP, "involvedObject": about});
    fleet.paris.create(ns, &[object("v1", "Event", "odd", event)]);

    let label = serde_urlencoded::to_string([("label", MARKUP)]).unwrap();
    shows_it(fleet.admin(&format!("?{label}")), &["#attention", "select[name=label]"]);
    shows_it(fleet.admin("clusters/odd"), &["#summary", "#hops"]);
    shows_it(fleet.admin("clusters/paris"), &["#events"]);
    shows_it(
        fleet.admin(&format!("workloads?{label}")).sees(".matrix", &["odd/app"]),
        &["select[name=label]"],
    );
    let tab = fleet.admin("workloads/odd/deployment.apps/app");
    tab.sees("#logs", &["first \u{fffd} line"]);
    log.send_replace(format!("{MARKUP}\n").into());
    shows_it(tab, &["#overrides", "#events", ".log"]);
    shows_it(fleet.admin("rollouts/odd/app"), &["#changes", "#history"]);
    fleet.admin("plan").enter(
        "//textarea",
        &in_namespace(with_image(app, &format!("other:{MARKUP}")), ns).to_string(),
    );
    shows_it(tab.click("Preview"), &["#result"]);
    shows_it(fleet.admin("search?text=injected"), &["#members"]);
    shows_it(fleet.admin("teams"), &["#teams"]);
    let name = serde_urlencoded::to_string([("", MARKUP)]).unwrap().replace('+', "%20");
    shows_it(fleet.admin(&format!("clusters/{}", &name[1..])), &["h1"]);

    fleet.hub.kubectl("-n odd delete deploy,rp app");
    fleet.paris.kubectl("delete node/chatty");
    fleet.paris.kubectl("-n odd delete event/odd");
    fleet.hub.kubectl("delete tenant/odd cluster/odd");
}
