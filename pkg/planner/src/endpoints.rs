//! Which of a provider's EndpointSlices another cluster gets.

use std::collections::BTreeSet;

use flotilla_api::{
    Cluster,
    endpoints::{CollectedSlice, DISPATCHED, IMPORTED, MANAGED_BY, SERVICE_NAME},
    keys::annotation,
    names,
    service::ExposurePort,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// After a hub has been cut off, its members become Ready again within this time of each other.
const RECONNECT_TIME: SignedDuration = SignedDuration::from_secs(60);

/// From when a Ready `other` cluster shows that a provider which is not Ready is down, rather than
/// the hub cut off. `None` if it never does, as things stand.
pub fn down_from(provider: &Cluster, other: &Cluster) -> Option<Timestamp> {
    let lost = provider.ready_condition().filter(|ready| !ready.holds())?.last_transition_time.0;
    let found = other.ready_condition().filter(|ready| ready.holds())?.last_transition_time.0;
    Some(if found < lost { Timestamp::UNIX_EPOCH } else { found + RECONNECT_TIME })
}

/// The names of those ports of `service` that `wanted` lists, or else the first number that it lacks.
pub fn port_names(service: &Value, wanted: &[ExposurePort]) -> Result<BTreeSet<String>, i32> {
    let mut names = BTreeSet::new();
    for ExposurePort { name, port } in wanted {
        let all = service["spec"]["ports"].as_array().into_iter().flatten();
        let same = all.filter(|own| own["port"] == *port);
        let same = Vec::from_iter(same.map(|own| own["name"].as_str().unwrap_or_default()));
        // TCP and UDP may share a number, and then the name can choose between them.
        match name.as_deref().filter(|name| same.contains(name)) {
            Some(name) => names.extend([name.into()]),
            None if same.is_empty() => return Err(*port),
            None => names.extend(same.into_iter().map(Into::into)),
        }
    }
    Ok(names)
}

/// One provider's slices of one Service.
pub struct Provided<'a> {
    pub namespace: &'a str,
    pub service: &'a str,
    pub provider: &'a str,
    pub slices: &'a [CollectedSlice],
    /// The slices of a cluster that is down stay, without endpoints, so its return creates nothing.
    pub is_down: bool,
}

impl Provided<'_> {
    /// What a MultiClusterService's consumer gets. Empty `ports` stand for all.
    pub fn dispatched(&self, ports: &BTreeSet<String>) -> Vec<Value> {
        let manifest = |slice: &CollectedSlice| {
            let mut slice = slice.clone();
            slice.ports.retain(|port| {
                ports.is_empty() || ports.contains(port.name.as_deref().unwrap_or_default())
            });
            let mut manifest = self.manifest(&slice, "", self.service, DISPATCHED);
            // This takes over the slices that Karmada delivered before a migration.
            manifest["metadata"]["annotations"][annotation::CONFLICT_RESOLUTION] =
                "overwrite".into();
            manifest
        };
        self.slices.iter().map(manifest).collect()
    }

    /// What the hub holds for a ServiceExport.
    pub fn imported(&self) -> Vec<Value> {
        let derived = names::derived_service(self.service);
        self.slices.iter().map(|own| self.manifest(own, "imported-", &derived, IMPORTED)).collect()
    }

    fn manifest(
        &self,
        slice: &CollectedSlice,
        prefix: &str,
        service: &str,
        manager: &str,
    ) -> Value {
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "namespace": self.namespace,
                "name": format!("{prefix}{}-{}", self.provider, slice.name),
                "labels": {SERVICE_NAME: service, MANAGED_BY: manager},
                "annotations": {annotation::PROVISION_CLUSTER: self.provider},
            },
            "addressType": slice.address_type,
            "ports": slice.ports,
            "endpoints": if self.is_down { &[][..] } else { &slice.endpoints },
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_provider_is_down_only_if_the_hub_has_reached_another_cluster_meanwhile() {
        let cluster = |(status, second): (&str, i64)| -> Cluster {
            let since = Timestamp::from_second(second).unwrap();
            let ready = json!({"type": "Ready", "status": status, "reason": "", "message": "", "lastTransitionTime": since});
            let object = json!({"metadata": {}, "spec": {"syncMode": "Push"}, "status": {"conditions": [ready]}});
            from_value(object).unwrap()
        };
        for (provider, other, expected) in [
            (("True", 500), ("True", 100), None),
            (("False", 500), ("True", 100), Some(0)),
            (("Unknown", 500), ("True", 100), Some(0)),
            (("False", 500), ("False", 503), None),
            (("False", 500), ("True", 900), Some(960)),
        ] {
            let found = down_from(&cluster(provider), &cluster(other));
            assert_eq!(found.map(Timestamp::as_second), expected, "{provider:?} {other:?}");
        }
    }

    #[test]
    fn listed_ports_are_found_by_number_and_then_by_name() {
        let ports = json!([{"name": "web", "port": 80}, {"name": "dns", "port": 53}, {"name": "dns-tcp", "port": 53}]);
        for (wanted, expected) in [
            (json!([]), Ok(vec![])),
            (json!([{"port": 80, "name": "other"}]), Ok(vec!["web"])),
            (json!([{"port": 53}]), Ok(vec!["dns", "dns-tcp"])),
            (json!([{"port": 53, "name": "dns"}]), Ok(vec!["dns"])),
            (json!([{"port": 80}, {"port": 81}]), Err(81)),
        ] {
            let wanted: Vec<ExposurePort> = from_value(wanted).unwrap();
            let expected = expected.map(|names| names.into_iter().map(String::from).collect());
            assert_eq!(port_names(&json!({"spec": {"ports": ports}}), &wanted), expected);
        }
    }

    #[test]
    fn a_slice_keeps_only_what_means_something_in_another_cluster() {
        let endpoint =
            json!({"addresses": ["10.1.0.7"], "conditions": {"ready": true}, "zone": "a"});
        let mut local = endpoint.clone();
        (local["nodeName"], local["targetRef"]) = ("node-1".into(), json!({"name": "web-0"}));
        let ports = json!([{"name": "web", "port": 8080}, {"name": "admin", "port": 9090}]);
        let slice =
            json!({"name": "web-x", "addressType": "IPv4", "ports": ports, "endpoints": [local]});
        let slices = &[from_value(slice).unwrap()];
        let up =
            Provided { namespace: "shop", service: "web", provider: "eu", slices, is_down: false };
        let sent = &up.dispatched(&["web".into()].into())[0];
        assert_eq!(sent["metadata"]["name"], "eu-web-x");
        assert_eq!((&sent["endpoints"], &sent["ports"]), (&json!([endpoint]), &json!([ports[0]])));
        let kept = &Provided { is_down: true, ..up }.imported()[0];
        assert_eq!(kept["metadata"]["name"], "imported-eu-web-x");
        assert_eq!(kept["metadata"]["labels"][SERVICE_NAME], "derived-web");
        assert_eq!((&kept["endpoints"], &kept["ports"]), (&json!([]), &ports));
    }
}
