//! An add-on's published manifest reaches the members, and does nothing to the hub.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

fn members_service() -> Value {
    json!({"namespace": "addon", "name": "server", "port": 443})
}

/// It judges the Widgets of `group`, and fails closed.
fn webhook(group: &str, client: Value) -> Value {
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["widgets"]});
    let hook = json!({"name": format!("check.{group}"), "clientConfig": client, "rules": [rule], "admissionReviewVersions": ["v1"], "sideEffects": "None"});
    object(ADMISSION, "ValidatingWebhookConfiguration", group, json!({"webhooks": [hook]}))
}

#[test]
fn a_members_webhook_judges_in_the_member_and_the_hubs_own_in_the_hub() {
    const GROUP: &str = "judged.test";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("judged"));
    fleet.define(&[widget_crd(GROUP)], &["edge"]);
    let addon = webhook(GROUP, json!({"service": members_service()}));
    let manifest = [addon.clone(), cluster_policy("judge", &[&addon], on(&["edge"]))];
    hub.apply("", &manifest);
    hub.pipe("apply", &manifest).ok();
    let copy = edge.until_present("ValidatingWebhookConfiguration", "", GROUP);
    assert_eq!(copy["webhooks"][0]["clientConfig"]["service"], members_service());
    assert!(copy["webhooks"][0]["matchConditions"].is_null(), "{copy}");
    let is_refused = |cluster: &Cluster| {
        let probe = cluster.try_create("default", &widget(GROUP, "probe"));
        probe.is_err_and(|error| error.to_string().contains("failed calling webhook"))
    };
    until(|| edge.api("Widget.judged.test").is_some() && is_refused(edge));

    hub.propagate(ns, widget(GROUP, "one"), on(&["edge"]));
    let rejection = "/status/aggregatedStatus/0/appliedMessage";
    hub.binding(ns, "one-widget").until_field_contains(rejection, "check.judged.test");

    let closed = format!("https://127.0.0.1:{}", flotilla_local::ports::pick().unwrap());
    let own = merged(webhook(GROUP, json!({"url": closed})), json!({"metadata": {"name": "own"}}));
    hub.apply("", &[own]);
    until(|| is_refused(hub));
}

#[test]
fn an_apiservice_an_admission_policy_and_a_role_in_kube_system_are_only_for_the_members() {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let fleet = exclusive_federation(&["member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("addon"));
    let spec = json!({"group": "stats.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1, "service": members_service(), "insecureSkipTLSVerify": true});
    let stats =
        object("apiregistration.k8s.io/v1", "APIService", "v1.stats.test", json!({"spec": spec}));
    let lease =
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]});
    let role = json!({"metadata": {"namespace": "kube-system"}, "rules": [lease]});
    let role = object(RBAC, "Role", "addon-leader", role);
    let [guard, guard_binding] = refusal("guarded", "CREATE", "configmaps");
    let mut all = cluster_policy("addon", &[&stats, &guard, &guard_binding], json!({}));
    let roles = json!({"apiVersion": RBAC, "kind": "Role", "namespace": "kube-system"});
    all["spec"]["resourceSelectors"].as_array_mut().unwrap().push(roles);
    let manifest = [stats, role, guard, guard_binding, all];
    hub.pipe("apply --server-side", &manifest).ok();

    assert_eq!(member.until_present("APIService", "", "v1.stats.test")["spec"], spec);
    assert!(is_managed(&member.until_present("Role", "kube-system", "addon-leader")));
    let bindings = hub.list("ResourceBinding", "kube-system");
    assert_eq!(Vec::from_iter(bindings.iter().map(name_of)), ["addon-leader-role"]);
    let is_taken = |cluster: &Cluster| cluster.try_create("default", &empty_map("guarded")).is_ok();
    until(|| !is_taken(member) && is_taken(hub));
    hub.kubectl("delete cpp addon");
    hub.until("ValidatingAdmissionPolicyBinding", "", "guarded", |binding| {
        binding["metadata"]["annotations"]["clusterpropagationpolicy.karmada.io/name"].is_null()
    });
    hub.pipe("apply --server-side", &manifest[..4]).ok();
    assert!(is_taken(hub), "the deletion of its policy turned it on");
    hub.pipe("apply --server-side", &manifest).ok();

    // A Namespace can be deleted only while every API answers.
    hub.create_namespace("passing");
    hub.kubectl("delete namespace passing --timeout=2m");
    hub.pipe("delete", &manifest).ok();
    member.until_gone("APIService", "", "v1.stats.test");
    hub.kubectl(&format!("delete namespace {ns} --wait=false"));
}

/// No simulated Pod can answer, so this follows a conversion as far as the member's Service.
#[test]
fn a_conversion_is_relayed_to_the_service_in_a_member() {
    const GROUP: &str = "converted.test";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("converted"));
    let client =
        json!({"service": {"namespace": ns, "name": "converter", "port": 80, "path": "/convert"}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
    fleet.define(&[converting(widget_crd(GROUP), "v1beta1", &webhook)], &["edge"]);
    hub.propagate(ns, service("converter"), on(&["edge"]));
    let copy = edge.until_present("CustomResourceDefinition", "", "widgets.converted.test");
    assert_eq!(copy["spec"]["conversion"]["webhook"], webhook);

    let older = [merged(widget(GROUP, "old"), json!({"apiVersion": "converted.test/v1beta1"}))];
    let create = || hub.pipe("create --dry-run=server -n converted", &older).stderr;
    until_it(create, |error| error.contains("in edge: no endpoints available for service"));
}
