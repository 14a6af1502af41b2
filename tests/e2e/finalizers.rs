//! The finalizers that only keep things tidy say what they wait for, and give up.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn a_policy_whose_claim_cannot_be_released_and_a_binding_whose_kind_cannot_be_read_go_in_the_end() {
    const GROUP: &str = "unreadable.example.com";
    let ha_hub = ha_hub();
    let (hub, ns) = (&ha_hub.hub, ha_hub.namespace("finalizers"));
    hub.deliver(ns, empty_map("frozen"), on(&["far"]));
    hub.apply("", &refusal("frozen", "UPDATE", "configmaps").map(HaHub::temporary));
    ha_hub.until_each_apiserver(|apiserver| {
        let edit = apiserver.object("ConfigMap", ns, "frozen").try_edit();
        edit.is_err_and(|error| error.to_string().contains("ValidatingAdmissionPolicy 'frozen'"))
    });
    hub.kubectl("-n finalizers delete pp/frozen --wait=false");

    // Its objects are stored in a version that nothing can convert.
    let crd = HaHub::temporary(widget_crd(GROUP));
    hub.apply("", std::slice::from_ref(&crd));
    hub.until_created(ns, &widget(GROUP, "w"));
    let nowhere = format!("https://127.0.0.1:{}", flotilla_local::ports::pick().unwrap());
    let webhook = json!({"clientConfig": {"url": nowhere}, "conversionReviewVersions": ["v1"]});
    hub.apply("", &[converting(crd, "v2", &webhook)]);
    ha_hub.until_each_apiserver(|apiserver| {
        apiserver.kubectl("api-versions").contains(&format!("{GROUP}/v2"))
    });
    let resource = json!({"apiVersion": format!("{GROUP}/v2"), "kind": "Widget", "namespace": ns, "name": "w"});
    let metadata = json!({"name": "w-widget", "finalizers": ["karmada.io/binding-controller"]});
    hub.apply(ns, &[json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": metadata, "spec": {"resource": resource}})]);
    hub.kubectl("-n finalizers delete resourcebinding/w-widget --wait=false");

    hub.until_warning(ns, "frozen", "DeletionWaiting", "its claim on ConfigMap finalizers/frozen");
    hub.until_warning(ns, "w-widget", "DeletionWaiting", "whether Widget");
    hub.until_gone("PropagationPolicy", ns, "frozen");
    hub.until_gone("ResourceBinding", ns, "w-widget");
    assert!(is_managed(&ha_hub.far.get("ConfigMap", ns, "frozen")));
}
