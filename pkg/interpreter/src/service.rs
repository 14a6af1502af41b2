//! The values that an apiserver allocates for a Service. Those of the hub need not suit a member.

use flotilla_api::keys::annotation;
use serde_json::{Value, json};

use crate::json::{self, group_kind, insert, items, items_mut, remove, set_annotation};

const FAMILY_FIELDS: [&str; 2] = ["ipFamilies", "ipFamilyPolicy"];
const HEALTH_CHECK_PORT: &str = "healthCheckNodePort";

/// Which of a Service's values its apiserver chose.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocations {
    families: Vec<(&'static str, Value)>,
    node_ports: Vec<i64>,
    /// Only if the user wrote it.
    health_check_port: Option<i64>,
}

impl Allocations {
    /// Reads allocations from `managedFields`, where only allocated values have no manager.
    pub fn of(object: &Value) -> Option<Self> {
        let (managers, spec) = (items(&object["metadata"]["managedFields"]), &object["spec"]);
        if group_kind(object) != ("", "Service") || managers.is_empty() {
            return None;
        }
        let is_written = |path: &[&str]| {
            let mut sets = managers.iter().map(|manager| &manager["fieldsV1"]["f:spec"]);
            sets.any(|set| path.iter().try_fold(set, |set, step| set.get(step)).is_some())
        };
        let has_manager = |field: &str| is_written(&[&format!("f:{field}")]);
        let is_allocated = |port: &&Value| {
            let key = json!({"port": port["port"], "protocol": port["protocol"]});
            !is_written(&["f:ports", &format!("k:{key}"), "f:nodePort"])
        };
        let families = FAMILY_FIELDS.into_iter().filter(|field| !has_manager(field));
        let ports = items(&spec["ports"]).iter().filter(is_allocated);
        let is_chosen = has_manager(HEALTH_CHECK_PORT);
        Some(Self {
            families: families.map(|field| (field, spec[field].clone())).collect(),
            node_ports: ports.filter_map(|port| port["nodePort"].as_i64()).collect(),
            health_check_port: spec[HEALTH_CHECK_PORT].as_i64().filter(|_| is_chosen),
        })
    }

    /// Leaves the IP families to the next apiserver, unless an override has changed them.
    pub fn drop_families(&self, manifest: &mut Value) {
        for (field, allocated) in &self.families {
            if manifest["spec"][field] == *allocated {
                remove(manifest, "/spec", &[field]);
            }
        }
    }

    /// Makes a pruned manifest ask for what the user wrote, and only suggest the hub's node ports.
    pub fn render(&self, manifest: &mut Value) {
        self.drop_families(manifest);
        let spec = &manifest["spec"];
        let is_checked = spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local";
        let ports = items(&spec["ports"]).iter().filter_map(|port| port["nodePort"].as_i64());
        let allocated = ports.filter(|port| self.node_ports.contains(port));
        let listed = Vec::from_iter(allocated.map(|port| port.to_string())).join(",");
        if !listed.is_empty() {
            set_annotation(manifest, annotation::ALLOCATED_NODE_PORTS, &listed);
        }
        if let Some(port) = self.health_check_port.filter(|_| is_checked) {
            insert(manifest, "/spec", HEALTH_CHECK_PORT, port);
        }
    }
}

/// The ports whose node port is only the hub's suggestion.
fn suggested(manifest: &mut Value) -> impl Iterator<Item = &mut Value> {
    let listed = json::annotation(manifest, annotation::ALLOCATED_NODE_PORTS);
    let numbers = listed.unwrap_or_default().split(',').filter_map(|number| number.parse().ok());
    let numbers: Vec<i64> = numbers.collect();
    let is_suggested = move |port: &&mut Value| numbers.iter().any(|n| port["nodePort"] == *n);
    items_mut(manifest.pointer_mut("/spec/ports")).iter_mut().filter(is_suggested)
}

/// Keeps what the member has allocated, since clients may depend on it by now.
pub(crate) fn keep(desired: &mut Value, observed: &Value) {
    if group_kind(desired) != ("", "Service") {
        return;
    }
    let live = &observed["spec"];
    for port in suggested(desired) {
        let by = |fields: &[&str]| {
            let mut theirs = items(&live["ports"]).iter();
            theirs.find(|theirs| fields.iter().all(|field| theirs[field] == port[field]))
        };
        let same = by(&["name"]).or_else(|| by(&["port", "protocol"]));
        if let Some(number) = same.and_then(|theirs| theirs["nodePort"].as_i64()) {
            insert(port, "", "nodePort", number);
        }
    }
    if desired["spec"][HEALTH_CHECK_PORT].is_number() && live[HEALTH_CHECK_PORT].is_number() {
        insert(desired, "/spec", HEALTH_CHECK_PORT, live[HEALTH_CHECK_PORT].clone());
    }
    // Any other Service's family is pinned by its cluster IP.
    let is_headless = desired["spec"]["clusterIP"] == "None" && live["clusterIP"] == "None";
    let is_open = FAMILY_FIELDS.iter().all(|field| desired["spec"][field].is_null());
    if is_headless && is_open && items(&live["ipFamilies"]).len() == 1 {
        insert(desired, "/spec", "ipFamilies", live["ipFamilies"].clone());
    }
}

/// Removes the suggested node ports that a member's refusal names. Returns whether there were any.
pub(crate) fn drop_refused(manifest: &mut Value, refusal: &str) -> bool {
    let is_named = |port: &&mut Value| {
        let names_it =
            |why| refusal.contains(&format!("nodePort: {why} value: {}", port["nodePort"]));
        names_it("Invalid") || names_it("Duplicate")
    };
    suggested(manifest).filter(is_named).map(|port| remove(port, "", &["nodePort"])).count() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The user wrote the node port of `b`, and the fields in `written`.
    fn rendered(written: &[&str], edit: impl Fn(&mut Value)) -> Value {
        let port = |name, port| json!({"name": name, "port": port, "protocol": "TCP", "nodePort": 30000 + port});
        let mut fields: Value =
            written.iter().map(|name| (format!("f:{name}"), json!({}))).collect();
        fields["f:ports"] = json!({r#"k:{"port":2,"protocol":"TCP"}"#: {"f:nodePort": {}}});
        let mut service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"managedFields": [{"fieldsV1": {"f:spec": fields}}]},
            "spec": {
                "type": "LoadBalancer", "externalTrafficPolicy": "Local", HEALTH_CHECK_PORT: 30009,
                "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack", "ports": [port("a", 1), port("b", 2)],
            },
        });
        let allocations = Allocations::of(&service).unwrap();
        crate::prune(&mut service);
        edit(&mut service["spec"]);
        allocations.render(&mut service);
        service
    }

    fn node_ports(service: &Value) -> Value {
        items(&service["spec"]["ports"]).iter().map(|port| port["nodePort"].clone()).collect()
    }

    #[test]
    fn only_what_a_user_or_an_override_wrote_is_sent() {
        let fields = ["ipFamilies", "ipFamilyPolicy", HEALTH_CHECK_PORT];
        let sent = |service: Value| json!(fields.map(|field| &service["spec"][field]));
        assert_eq!(sent(rendered(&[], |_| ())), json!([null, null, null]));
        assert_eq!(sent(rendered(&fields, |_| ())), json!([["IPv4"], "SingleStack", 30009]));
        let overridden = rendered(&[], |spec| spec["ipFamilies"][0] = "IPv6".into());
        assert_eq!(sent(overridden), json!([["IPv6"], null, null]));
    }

    #[test]
    fn only_a_node_port_that_the_hub_chose_gives_way_to_the_member() {
        let refusal = |port| format!("spec.ports[0].nodePort: Invalid value: {port}: it is taken");
        let mut service = rendered(&[], |_| ());
        assert!(!drop_refused(&mut service, &refusal(30002)));
        assert!(drop_refused(&mut service, &refusal(30001)));
        assert_eq!(node_ports(&service), json!([null, 30002]));

        let mut service = rendered(&[], |_| ());
        let ports = json!([{"name": "a", "nodePort": 31001}, {"name": "b", "nodePort": 31002}]);
        keep(&mut service, &json!({"spec": {"ports": ports}}));
        assert_eq!(node_ports(&service), json!([31001, 30002]));

        let mut overridden = rendered(&[], |spec| spec["ports"][0]["nodePort"] = 30005.into());
        assert!(!drop_refused(&mut overridden, &refusal(30005)));
    }
}
