//! Which of a provider's EndpointSlices another cluster gets.

use std::collections::BTreeSet;

use flotilla_api::{
    Cluster,
    endpoints::{CollectedSlice, DISPATCHED, EndpointPort, IMPORTED, MANAGED_BY, SERVICE_NAME},
    keys::annotation,
    names,
    service::ExposurePort,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// After a hub has been cut off, its members become Ready again within this time of each other.
const RECONNECT_TIME: SignedDuration = SignedDuration::from_secs(60);

/// From when a provider counts as down. `None` if it never does, as things stand.
///
/// It must not be Ready, and one of the `witnesses` must show that it is not the hub that is cut off.
/// Where nobody `has_endpoints` of it now, there is nothing to lose by that mistake.
pub fn down_from<'a>(
    provider: &Cluster,
    witnesses: impl IntoIterator<Item = &'a Cluster>,
    has_endpoints: bool,
    restored_at: Option<Timestamp>,
) -> Option<Timestamp> {
    let lost = provider.ready_condition().filter(|ready| !ready.holds())?.last_transition_time.0;
    let shown = witnesses.into_iter().filter_map(|witness| {
        let found = witness.ready_condition().filter(|ready| ready.holds())?.last_transition_time.0;
        Some(if found < lost { Timestamp::UNIX_EPOCH } else { found + RECONNECT_TIME })
    });
    let from = if has_endpoints { shown.min()? } else { Timestamp::UNIX_EPOCH };
    // After a restore, the provider's condition may still be the backup's.
    Some(restored_at.map_or(from, |restored| from.max(restored + RECONNECT_TIME)))
}

/// Which ports of its Service a MultiClusterService shares.
#[derive(Debug, Default, PartialEq)]
pub struct SharedPorts {
    /// `None` for all.
    names: Option<BTreeSet<String>>,
    /// The first listed number that the Service lacks.
    pub missing: Option<i32>,
}

impl SharedPorts {
    pub fn of(service: &Value, listed: &[ExposurePort]) -> Self {
        let (mut names, mut missing) = (BTreeSet::new(), None);
        for ExposurePort { name, port } in listed {
            let all = service["spec"]["ports"].as_array().into_iter().flatten();
            let same = all.filter(|own| own["port"] == *port);
            let same = Vec::from_iter(same.map(|own| own["name"].as_str().unwrap_or_default()));
            // TCP and UDP may share a number, and then the name can choose between them.
            match name.as_deref().filter(|name| same.contains(name)) {
                Some(name) => names.extend([name.into()]),
                None if same.is_empty() => missing = missing.or(Some(*port)),
                None => names.extend(same.into_iter().map(Into::into)),
            }
        }
        Self { names: (!listed.is_empty()).then_some(names), missing }
    }

    fn has(&self, port: &EndpointPort) -> bool {
        self.names
            .as_ref()
            .is_none_or(|names| names.contains(port.name.as_deref().unwrap_or_default()))
    }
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
    /// What a MultiClusterService's consumer gets.
    pub fn dispatched(&self, ports: &SharedPorts) -> Vec<Value> {
        let manifest = |slice: &CollectedSlice| {
            let mut slice = slice.clone();
            slice.ports.retain(|port| ports.has(port));
            self.manifest(&slice, "", self.service, DISPATCHED)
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
        for (provider, other, has_endpoints, restored, expected) in [
            (("True", 500), ("True", 100), false, None, None),
            (("False", 500), ("True", 100), true, None, Some(0)),
            (("Unknown", 500), ("True", 100), true, None, Some(0)),
            (("False", 500), ("False", 503), true, None, None),
            (("False", 500), ("True", 900), true, None, Some(960)),
            (("False", 500), ("True", 900), false, None, Some(0)),
            (("False", 500), ("True", 100), true, Some(700), Some(760)),
            (("False", 500), ("True", 100), false, Some(700), Some(760)),
        ] {
            let restored = restored.map(|second| Timestamp::from_second(second).unwrap());
            let found = down_from(&cluster(provider), [&cluster(other)], has_endpoints, restored);
            assert_eq!(found.map(Timestamp::as_second), expected, "{provider:?} {other:?}");
        }
    }

    #[test]
    fn listed_ports_are_found_by_number_and_then_by_name() {
        let ports = json!([{"name": "web", "port": 80}, {"name": "dns", "port": 53}, {"name": "dns-tcp", "port": 53}]);
        for (listed, names, missing) in [
            (json!([]), None, None),
            (json!([{"port": 80, "name": "other"}]), Some(vec!["web"]), None),
            (json!([{"port": 53}]), Some(vec!["dns", "dns-tcp"]), None),
            (json!([{"port": 53, "name": "dns"}]), Some(vec!["dns"]), None),
            (json!([{"port": 80}, {"port": 81}]), Some(vec!["web"]), Some(81)),
            (json!([{"port": 81}]), Some(vec![]), Some(81)),
        ] {
            let listed: Vec<ExposurePort> = from_value(listed).unwrap();
            let names = names.map(|names| names.into_iter().map(String::from).collect());
            assert_eq!(
                SharedPorts::of(&json!({"spec": {"ports": ports}}), &listed),
                SharedPorts { names, missing }
            );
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
        let sent =
            &up.dispatched(&SharedPorts { names: Some(["web".into()].into()), missing: None })[0];
        assert_eq!(sent["metadata"]["name"], "eu-web-x");
        assert_eq!((&sent["endpoints"], &sent["ports"]), (&json!([endpoint]), &json!([ports[0]])));
        let kept = &Provided { is_down: true, ..up }.imported()[0];
        assert_eq!(kept["metadata"]["name"], "imported-eu-web-x");
        assert_eq!(kept["metadata"]["labels"][SERVICE_NAME], "derived-web");
        assert_eq!((&kept["endpoints"], &kept["ports"]), (&json!([]), &ports));
    }
}
