//! What each kind means: by the built-in rules, by its CRD, and by script.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn halved() -> Value {
    divided(on(&["member1", "edge"]))
}

#[test]
fn a_job_that_fails_in_a_member_fails_on_the_hub() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("failing"));
    let job = with_spec(job("once", "broken"), json!({"activeDeadlineSeconds": 1}));
    hub.propagate(ns, job, on(&["edge"]));
    hub.object("Job", ns, "once").until_condition("Failed", "True");
    hub.until_health(ns, "once-job", "Unhealthy");
}

#[test]
fn rollout_status_ends_when_an_overridden_copy_is_ready_and_fails_at_its_deadline() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("deadline"));
    hub.apply_override(ns, overriding("one", plaintext("replace", "/spec/replicas", 1)));
    hub.propagate(ns, deployment("web", 2), on(&["edge"]));
    hub.kubectl("-n deadline rollout status deploy/web --timeout=2m");
    assert_eq!(fleet.edge.get("Deployment", ns, "web")["spec"]["replicas"], 1);

    let hasty = with_spec(deployment("web", 2), json!({"progressDeadlineSeconds": 1}));
    hub.apply(ns, &[with_image(hasty, "broken")]);
    hub.try_kubectl("-n deadline rollout status deploy/web --timeout=2m")
        .refused("exceeded its progress deadline");
    let template = hub.get("Deployment", ns, "web");
    assert_contains(text(&condition(&template, "Progressing")["message"]), "edge: ");
    hub.until_health(ns, "web-deployment", "Unhealthy");
}

#[test]
fn an_autoscaler_in_the_member_keeps_its_replicas_until_it_goes() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("autoscaled"));
    edge.kubectl("-n autoscaled create deployment web --image=nginx:1 --replicas=0");
    edge.kubectl("-n autoscaled autoscale deploy/web --min=1 --max=5");
    edge.kubectl("-n autoscaled delete deploy/web");
    hub.deliver(ns, deployment("web", 1), on(&["edge"]));
    edge.kubectl("-n autoscaled scale deploy/web --replicas=2");
    hub.kubectl("-n autoscaled label deploy/web edited=yes");
    let copy = edge.object("Deployment", ns, "web").until_field("/metadata/labels/edited", "yes");
    assert_eq!(copy["spec"]["replicas"], 2);

    // As KEDA does when there is no work.
    edge.kubectl("-n autoscaled scale deploy/web --replicas=0");
    hub.kubectl("-n autoscaled scale deploy/web --replicas=3");
    hub.kubectl("-n autoscaled rollout status deploy/web --timeout=2m");
    assert_eq!(edge.get("Deployment", ns, "web")["spec"]["replicas"], 0);
    for replicas in [0, 1] {
        hub.kubectl(&format!("-n autoscaled scale deploy/web --replicas={replicas}"));
        hub.kubectl("-n autoscaled rollout status deploy/web --timeout=2m");
        assert_eq!(edge.get("Deployment", ns, "web")["spec"]["replicas"], replicas);
    }
    edge.kubectl("-n autoscaled scale deploy/web --replicas=2");
    edge.kubectl("-n autoscaled delete hpa/web");
    edge.object("Deployment", ns, "web").until_field("/spec/replicas", 1);
}

#[test]
fn a_custom_resource_with_a_scale_subresource_and_a_ready_condition_needs_no_script() {
    const GROUP: &str = "scaled.example.com";
    const KIND: &str = "Widget.scaled.example.com";
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("scaled"));
    let mut crd = widget_crd(GROUP);
    crd["spec"]["versions"][0]["subresources"]["scale"] =
        json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.running"});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({
        "type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"phase": {"type": "string"}},
    });
    fleet.define(&[crd], &["member1", "edge"]);
    hub.propagate(ns, with_spec(widget(GROUP, "w"), json!({"size": 4})), halved());
    hub.until_placed(ns, "w-widget", "edge=2 member1=2");
    for member in [&fleet.member1, &fleet.edge] {
        assert_eq!(member.until_present(KIND, ns, "w")["spec"]["size"], 2);
        // The CRD declares a phase, so replicas alone show no success.
        member.set_status(KIND, ns, "w", json!({"running": 2}));
        hub.work(&member.name, "Widget", ns, "w")
            .until_field("/status/manifestStatuses/0/health", "Unknown");
        let ready = json!([{"type": "Ready", "status": "True"}]);
        member.set_status(KIND, ns, "w", json!({"running": 2, "conditions": ready}));
    }
    hub.until(KIND, ns, "w", |template| {
        template["status"]["running"] == 4 && condition(template, "Ready")["status"] == "True"
    });
}

#[test]
fn scripts_give_a_kind_its_meaning_and_one_that_loops_holds_its_objects_until_it_is_mended() {
    const GROUP: &str = "scripted.example.com";
    const KIND: &str = "Widget.scripted.example.com";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("scripted"));
    fleet.define(&[widget_crd(GROUP)], &["member1", "edge"]);
    let scripts = |revise: &str| {
        let scripts = json!({
            "replicaResource": "function GetReplicas(o) return o.spec.size end",
                "replicaRevision": format!("function ReviseReplica(o, n) {revise} return o end"),
                "retention": "function Retain(o, seen) o.spec.colour = seen.spec.colour return o end",
                "statusReflection": "function ReflectStatus(o) return {up = o.status and o.status.up or 0} end",
                "healthInterpretation": "function InterpretHealth(o) return o.status ~= nil and o.status.up == o.spec.size end",
                "statusAggregation": "function AggregateStatus(o, items) o.status = {up = 0}
                for _, item in ipairs(items or {}) do o.status.up = o.status.up + (item.status and item.status.up or 0) end
                return o end",
                "dependencyInterpretation": "function GetDependencies(o)
                    return o.spec.after and {{apiVersion = o.apiVersion, kind = o.kind, name = o.spec.after}} or {} end",
        });
        customization(ns, GROUP, scripts)
    };
    let sized = |name, spec| with_spec(widget(GROUP, name), spec);
    let first = sized("w", json!({"size": 4, "colour": "red"}));
    let spec = merged(halved(), json!({"propagateDeps": true}));
    hub.propagate_after(ns, &[scripts("o.spec.size = n")], first, spec);
    edge.object(KIND, ns, "w").until_field("/spec/size", 2);
    edge.patch(&format!("-n scripted widgets.{GROUP}/w"), json!({"spec": {"colour": "blue"}}));
    edge.set_status(KIND, ns, "w", json!({"up": 2, "private": true}));
    hub.until_health(ns, "w-widget", "Healthy");
    hub.object(KIND, ns, "w").until_field("/status", json!({"up": 2}));

    let until_fault = |expected| hub.binding(ns, "w-widget").until_message("Rendered", expected);
    hub.apply(ns, &[scripts("while true do end")]);
    until_fault("ResourceInterpreterCustomization scripted: ReviseReplica: it ran for more than");
    let cyclic = sized("w", json!({"size": 6, "colour": "red", "after": "v"}));
    hub.apply(ns, &[sized("v", json!({"after": "w"})), cyclic]);
    until_fault("PropagationPolicy w: the dependencies form a cycle");
    hub.apply(ns, &[scripts("o.spec.size = n")]);
    assert_eq!(edge.get(KIND, ns, "w")["spec"], json!({"size": 2, "colour": "blue"}));
    hub.apply(ns, &[sized("v", json!({"size": 1}))]);
    let copy = edge.object(KIND, ns, "w").until_field("/spec/size", 3);
    assert_eq!(copy["spec"]["colour"], "blue");
    assert!(is_managed(&edge.get(KIND, ns, "v")));
}

#[test]
fn the_guide_to_third_party_kinds_reads_a_spark_application() {
    let guide = std::fs::read_to_string(source("docs/third-party-kinds.md")).unwrap();
    let line = shell_blocks(&guide).next().unwrap().trim();
    let mut command = flotilla(line.strip_prefix("flotilla ").unwrap());
    command.current_dir(source(""));
    assert_contains_all(
        &run(command, "").ok(),
        &["executor", "replicas: 3", "4505Mi", "spark-settings", "ServiceAccount"],
    );
}

#[test]
fn interpret_tries_scripts_on_a_file_without_a_hub() {
    let object = folder("interpret").join("widget.json");
    std::fs::write(&object, widget("example.com", "w").to_string()).unwrap();
    let interpret = |arguments: &str, scripts| {
        let arguments = format!("interpret -f - -o json {arguments} --observed-file");
        let command = flotilla_with(&arguments, &object);
        run(command, &customization("trial", "example.com", scripts).to_string())
    };
    let counting = json!({"replicaResource": "function GetReplicas(o) return o.spec.size + 6 end"});
    assert_eq!(interpret("", counting).json()["replicas"], 7);
    let failing =
        json!({"healthInterpretation": "function InterpretHealth(o) return o.status.ready end"});
    interpret("--operation interpretHealth", failing.clone())
        .refused_in_one_line("trial: InterpretHealth");
    assert_eq!(interpret("--check", failing).ok(), "trial InterpretHealth: ok\n");
    assert!(!interpret("--check", json!({"retention": "function Retane() end"})).status.success());
}

#[test]
fn interpret_refuses_a_count_that_is_text() {
    let quoted = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": "6"}});
    run(flotilla("interpret --observed-file -"), &quoted.to_string())
        .refused_in_one_line(r#"spec.replicas must be a whole number, not "6""#);

    let file = folder("interpret").join("quoted.json");
    std::fs::write(&file, quoted.to_string()).unwrap();
    let health = json!({"healthInterpretation": "function InterpretHealth(o) return true end"});
    let target = json!({"target": {"kind": "Deployment"}});
    let script = with_spec(customization("well", "apps", health), target);
    let command = flotilla_with("interpret -f - --observed-file", &file);
    run(command, &script.to_string()).refused_in_one_line("quoted.json:1: spec.replicas must be");
}
