use super::*;

fn service() -> Value {
    json!({"namespace": "addon", "name": "server", "port": 443})
}

fn relay() -> Value {
    json!({"url": format!("https://hub{CONVERSION_PATH}a/b"), "caBundle": "aHVi"})
}

fn facts() -> InertFacts {
    let unreachable = vec![("addon".into(), "server".into())];
    let relay = Some(relay());
    InertFacts {
        is_claimed: true,
        lacks_param_kind: true,
        relay,
        unreachable,
        is_singled_out: false,
    }
}

fn object(mut body: Value) -> Value {
    body["metadata"] = json!({"annotations": {"own": "kept"}});
    body
}

fn inert(kind: Kind, object: &Value, facts: &InertFacts) -> Value {
    let mut inert = object.clone();
    make_inert(kind, &mut inert, facts);
    inert
}

fn crd(client: Value) -> Value {
    let conversion = json!({"strategy": "Webhook", "webhook": {"clientConfig": client}});
    object(json!({"spec": {"conversion": conversion}}))
}

#[test]
fn what_is_made_inert_is_restored_whole_and_the_hubs_own_is_untouched() {
    let own = json!({"name": "own", "expression": "true"});
    let hook = json!({"clientConfig": {"service": service()}, "matchConditions": [own]});
    let selector = json!({"objectSelector": {"matchLabels": {"a": "b"}}});
    let excluded = "/spec/matchResources/excludeResourceRules";
    let hooks = json!({"webhooks": [hook]});
    let api = json!({"spec": {"group": "g", "service": service(), "caBundle": "Cg=="}});
    let policy = json!({"spec": {"failurePolicy": "Fail"}});
    let binding = json!({"spec": {"policyName": "p"}});
    let narrow_binding = json!({"spec": {"matchResources": selector}});
    let flow = json!({"spec": {"matchingPrecedence": 5}});
    let level = json!({"spec": {"limited": {"nominalConcurrencyShares": 900}}});
    for (kind, body, field, expected) in [
        (Kind::Webhooks, hooks, "/webhooks/0/matchConditions", json!([own, never()])),
        (Kind::ApiService, api, "/spec", json!({"group": "g"})),
        (Kind::Crd, crd(json!({"service": service()})), CONVERSION, relay()),
        (Kind::AdmissionPolicy, policy, "/spec/failurePolicy", json!("Ignore")),
        (Kind::AdmissionPolicyBinding, binding, excluded, json!([everything()])),
        (Kind::AdmissionPolicyBinding, narrow_binding, excluded, json!([everything()])),
        (Kind::FlowSchema, flow, "/spec/matchingPrecedence", json!(10000)),
        (Kind::PriorityLevel, level, "/spec/limited/nominalConcurrencyShares", json!(0)),
    ] {
        let written = object(body);
        let mut stored = inert(kind, &written, &facts());
        assert_eq!(at(&stored, field), &expected, "{kind:?}");
        restore(kind, &mut stored);
        assert_eq!(stored, written);
        assert_eq!(inert(kind, &written, &InertFacts::default()), written);
    }
}

#[test]
fn a_webhook_that_the_hub_can_call_stays_in_force_unless_a_policy_singles_it_out() {
    let hooks = object(json!({"webhooks": [{"clientConfig": {"url": "https://guard"}}]}));
    assert_eq!(inert(Kind::Webhooks, &hooks, &facts()), hooks);
    let stored = inert(Kind::Webhooks, &hooks, &InertFacts { is_singled_out: true, ..facts() });
    assert_eq!(stored["webhooks"][0]["matchConditions"], json!([never()]));
}

#[test]
fn a_field_that_was_written_since_is_not_put_back() {
    let mut stored =
        inert(Kind::FlowSchema, &object(json!({"spec": {"matchingPrecedence": 5}})), &facts());
    stored["spec"]["matchingPrecedence"] = 7.into();
    restore(Kind::FlowSchema, &mut stored);
    assert_eq!(stored, object(json!({"spec": {"matchingPrecedence": 7}})));
}

#[test]
fn a_patch_means_what_it_would_for_the_restored_object() {
    let written = crd(json!({"service": service(), "caBundle": "Cg=="}));
    let stored = inert(Kind::Crd, &written, &facts());
    for client in [
        json!({"caBundle": "bmV3"}),
        json!({"caBundle": null, "service": {"port": 8443}}),
        json!({"service": null, "url": "https://elsewhere"}),
    ] {
        let mut patch = crd(client);
        let expected = merged(&written, &patch);
        let wanted = inert(Kind::Crd, &patched(Kind::Crd, &stored, &patch).unwrap(), &facts());
        redirect(Kind::Crd, &mut patch, &stored, &wanted);
        let mut result = merged(&stored, &patch);
        assert!(conversion_service(&result).is_null());
        restore(Kind::Crd, &mut result);
        assert_eq!(result, expected);
    }
    assert_eq!(patched(Kind::Crd, &stored, &json!({"spec": {"versions": []}})), None);
}

#[test]
fn no_shape_of_object_makes_it_panic() {
    for (kind, ..) in KINDS {
        for odd in [json!(1), json!([]), json!({"metadata": 1, "spec": [], "webhooks": [1, null]})]
        {
            restore(kind, &mut inert(kind, &odd, &InertFacts { is_singled_out: true, ..facts() }));
            redirect(kind, &mut odd.clone(), &odd, &crd(relay()));
        }
    }
}
