//! A binding that is recreated from its Works.

use serde_json::{Value, json};

use super::hub::{Hub, divided, requesting};
use crate::lost_binding;

/// Two replicas went to `a` under `old`, while `b` was tainted. The binding has gone, and `new` governs.
fn after_loss(kind: &str, template: &Value, [old, new]: [Value; 2]) -> Hub {
    let [mut before, mut hub] = [old, new].map(|policy| {
        let mut hub = Hub::with(kind, "web", template.clone());
        hub.govern_all(policy);
        hub
    });
    before.taint("b");
    assert_eq!(before.settle(), "a/web=2");
    let binding = before.binding("web");
    hub.store.add_work(lost_binding::to_record(&before.children("web"), &binding).unwrap());
    assert!(lost_binding::to_record(&hub.children("web"), &binding).is_none());
    hub
}

#[test]
fn the_shares_stay_unless_the_placement_has_changed_and_no_data_would_move() {
    let web = requesting(2, 1, "v1");
    let mut database = web.clone();
    database["spec"]["volumeClaimTemplates"] = json!([{}]);
    for (kind, template, old, expected) in [
        ("Deployment", &web, &["a", "b"][..], "a/web=2"),
        ("Deployment", &web, &["a"], "a/web=1 b/web=1"),
        ("StatefulSet", &database, &["a"], "a/web=2"),
    ] {
        let mut hub = after_loss(kind, template, [divided(old), divided(&["a", "b"])]);
        assert_eq!(hub.settle(), expected, "{kind} from {old:?}");
    }
}

#[test]
fn an_edit_that_cannot_be_followed_at_first_is_followed_later() {
    let mut policy = divided(&["a", "b"]);
    policy["placement"]["spreadConstraints"] =
        json!([{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]);
    let mut hub = after_loss("Deployment", &requesting(2, 1, "v1"), [divided(&["a"]), policy]);
    hub.taint("b");
    assert_eq!(hub.run(), "a/web=2");
    hub.untaint("b");
    assert_eq!(hub.settle(), "a/web=1 b/web=1");
}
