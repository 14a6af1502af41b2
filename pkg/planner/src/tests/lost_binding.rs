//! A binding that is recreated from its Works.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::hub::{Hub, divided, requesting};

fn second(number: i64) -> Timestamp {
    Timestamp::from_second(number).unwrap()
}

/// Two replicas are in `a`, by a Work from second 2. The binding has gone, and `policy` governs now.
fn after_loss(kind: &str, template: &Value, policy: Value, edited_at: Option<i64>) -> Hub {
    let [mut before, mut hub] = [divided(&["a"]), policy].map(|policy| {
        let mut hub = Hub::with(kind, "web", template.clone());
        hub.govern_all(policy);
        hub
    });
    assert_eq!(before.settle(), "a/web=2");
    let mut work = before.work("a", "web");
    work.metadata.creation_timestamp = Some(Time(second(2)));
    hub.store.add_work(work);
    Arc::make_mut(&mut hub.store.policies[0]).edited_at = edited_at.map(second);
    hub
}

#[test]
fn the_shares_stay_unless_the_policy_is_newer_than_the_works_and_no_data_would_move() {
    let web = requesting(2, 1, "v1");
    let mut database = web.clone();
    database["spec"]["volumeClaimTemplates"] = json!([{}]);
    for (kind, template, edited_at, expected) in [
        ("Deployment", &web, None, "a/web=2"),
        ("Deployment", &web, Some(1), "a/web=2"),
        ("Deployment", &web, Some(2), "a/web=2"),
        ("Deployment", &web, Some(3), "a/web=1 b/web=1"),
        ("StatefulSet", &database, Some(3), "a/web=2"),
    ] {
        let mut hub = after_loss(kind, template, divided(&["a", "b"]), edited_at);
        assert_eq!(hub.settle(), expected, "{kind}, edited at {edited_at:?}");
    }
}

#[test]
fn an_edit_that_cannot_be_followed_at_first_is_followed_later() {
    let mut policy = divided(&["a", "b"]);
    policy["placement"]["spreadConstraints"] =
        json!([{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]);
    let mut hub = after_loss("Deployment", &requesting(2, 1, "v1"), policy, Some(3));
    hub.taint("b");
    assert_eq!(hub.run(), "a/web=2");
    let mut binding = hub.binding("web");
    binding.metadata.creation_timestamp = Some(Time(second(4)));
    hub.store.add_binding(binding);
    hub.untaint("b");
    assert_eq!(hub.settle(), "a/web=1 b/web=1");
}
