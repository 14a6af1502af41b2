//! An interpreter webhook, with the configuration of its guide, for a Push and a Pull member.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_link::relay;
use flotilla_local::{DataDir, pki::Authority};
use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::{
    harness::{manifests::*, *},
    tenants::team_fleet,
};

const GROUP: &str = "hooked.example.com";

/// A Widget's replicas are `spec.size`, and its member owns `spec.paused`.
fn respond(request: &Value) -> Value {
    let object = &request["object"];
    let patch = |path: &str, value: Value| {
        let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
        json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
    };
    let reports = request["aggregatedStatus"].as_array().into_iter().flatten();
    let result = match text(&request["operation"]) {
        "InterpretReplica" => json!({"replicas": object["spec"]["size"]}),
        "ReviseReplica" => patch("/spec/size", request["replicas"].clone()),
        "InterpretDependency" => {
            json!({"dependencies": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "needed"}]})
        }
        "Retain" => patch("/spec/paused", request["observedObject"]["spec"]["paused"].clone()),
        "InterpretHealth" => json!({"healthy": object["status"]["up"] == object["spec"]["size"]}),
        "InterpretStatus" => {
            json!({"rawStatus": {"seen": object["status"]["up"].as_i64().unwrap_or(0)}})
        }
        "AggregateStatus" => patch(
            "/status",
            json!({"up": reports.filter_map(|own| own["status"]["seen"].as_i64()).sum::<i64>()}),
        ),
        other => panic!("{other} was not asked for"),
    };
    merged(result, json!({"uid": request["uid"], "successful": true}))
}

#[test]
fn a_webhook_gives_a_kind_its_meaning_and_one_that_hangs_holds_up_only_that_kind() {
    let fleet = team_fleet();
    let (hub, members, ns) = (&fleet.hub, [&fleet.paris, &fleet.ship], "hooked");
    let authority = Authority::open(&DataDir::open(&folder("webhook")).unwrap(), "ca").unwrap();
    let is_hanging = Arc::new(AtomicBool::new(false));
    let hangs = is_hanging.clone();
    let (port, _server) = serve(Some(tls(&authority, &[])), move |request| {
        let hangs = hangs.load(Ordering::SeqCst);
        async move {
            if hangs || request.uri().path() != "/widgets" {
                return std::future::pending().await;
            }
            let context: Value =
                serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes())
                    .unwrap();
            relay::json(
                StatusCode::OK,
                json!({"response": respond(&context["request"])}).to_string(),
            )
        }
    });
    let guide = std::fs::read_to_string(source("docs/webhooks.md")).unwrap();
    let configuration = guide.split("```").nth(1).unwrap().trim_start_matches("yaml");
    let configuration = configuration
        .replace("interpreter.example.com", &format!("127.0.0.1:{port}"))
        .replace("BASE64_OF_PEM", &BASE64_STANDARD.encode(&authority.certificate));
    let crd = widget_crd(GROUP);
    hub.pipe("create", &[cluster_policy(GROUP, &[&crd], json!({})), crd]).ok();
    until(|| {
        [&***hub, &*fleet.paris, &*fleet.ship]
            .iter()
            .all(|own| own.api(&format!("Widget.{GROUP}")).is_some())
    });

    let widget =
        |name, size: i32| with_spec(widget(GROUP, name), json!({"size": size, "paused": false}));
    hub.create_namespace(ns);
    hub.apply(ns, &[empty_map("needed")]);
    hub.apply(
        ns,
        &[policy_for_all(&widget("any", 0), divided(with_dependencies_on(&["paris", "ship"])))],
    );
    let kind = format!("Widget.{GROUP}");
    let cannot_foresee = |manifests: String| {
        let planned = run(hub.cli("plan -n hooked -f -"), &manifests);
        assert_contains(&(planned.stdout + &planned.stderr), "only the hub and its agents call");
    };
    cannot_foresee(format!("{configuration}---\n{}", widget("blue", 6)));
    run(hub.command("apply -f -"), &configuration).ok();
    hub.create(ns, &[widget("blue", 6)]);
    let copies = members.map(|member| member.object(&kind, ns, "blue"));
    for (member, copy) in members.iter().zip(&copies) {
        copy.until_field("/spec/size", 3);
        assert!(member.has("ConfigMap", ns, "needed"));
        member.patch(&copy.target(), json!({"spec": {"paused": true}}));
        member.set_status(&kind, ns, "blue", json!({"up": 3}));
    }
    let template = hub.object(&kind, ns, "blue");
    template.until_field("/status/up", 6);
    hub.until_health(ns, "blue-widget", "Healthy");
    cannot_foresee(widget("blue", 8).to_string());
    hub.patch(&template.target(), json!({"spec": {"size": 8}}));
    assert_eq!(
        copies.each_ref().map(|copy| copy.until_field("/spec/size", 4)["spec"]["paused"].clone()),
        [true, true]
    );
    hub.until_health(ns, "blue-widget", "Unhealthy");

    // More than the hub reconciles at once.
    is_hanging.store(true, Ordering::SeqCst);
    hub.patch(&template.target(), json!({"spec": {"size": 2}}));
    hub.create_all(
        ns,
        (0..40).map(|number| {
            with_spec(manifests::widget(GROUP, &format!("w{number}")), json!({"size": 0}))
        }),
    );
    hub.deliver(ns, empty_map("meanwhile"), json!({}));
    let binding = hub.binding(ns, "blue-widget");
    binding.until_false("Rendered", "widgets/widgets.example.com: Interpret");
    binding.until_false("Rendered", "it did not respond within 5s");
    fleet.ship.set_status(&kind, ns, "blue", json!({"up": 4}));
    hub.work("ship", "Widget", ns, "blue").until_false("Interpreted", "did not respond");
    assert_eq!(copies.each_ref().map(|copy| copy.get()["spec"]["size"].clone()), [4, 4]);
    hub.kubectl(&format!(
        "-n hooked delete {kind} --field-selector=metadata.name!=blue --wait=false"
    ));

    is_hanging.store(false, Ordering::SeqCst);
    copies.iter().for_each(|copy| drop(copy.until_field("/spec/size", 1)));
    binding.until_no_condition("Rendered");
    binding.until_no_condition("Interpreted");
    hub.kubectl("delete resourceinterpreterwebhookconfigurations/widgets");
}
