//! How users reach a hub that `init` installs.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::{
    Error, Result,
    pods::{items, text},
};

/// That of `karmadactl init`.
const NODE_PORT: u16 = 32443;

/// What the flags ask for.
#[derive(Default)]
pub struct Gateway {
    pub port: Option<u16>,
    pub names: Vec<String>,
    pub addresses: Vec<String>,
}

impl Gateway {
    /// The chart's `gateway` values to set, beside those that are `known`. A new release comes with its host's `nodes`.
    pub(super) fn values(&self, known: &Value, nodes: Option<&[Value]>) -> Result<Value> {
        let (mut values, service) = (json!({}), &known["service"]);
        let nodes =
            nodes.filter(|_| service["type"].as_str().is_none_or(|type_| type_ == "NodePort"));
        if nodes.is_some() {
            values["service"] = json!({"type": "NodePort", "nodePort": NODE_PORT});
        }
        if let Some(port) = self.port {
            values["service"]["nodePort"] = port.into();
        }

        // Each flag replaces only the hosts of its own kind, since agents may use the others.
        let earlier = items(&known["hosts"]).map(|host| text(host).to_owned());
        let (addresses, names): (Vec<_>, _) =
            earlier.partition(|host| host.parse::<IpAddr>().is_ok());
        let or =
            |given: &[String], earlier| if given.is_empty() { earlier } else { given.to_vec() };
        if !self.names.is_empty() || !self.addresses.is_empty() {
            values["hosts"] =
                json!([or(&self.names, names), or(&self.addresses, addresses)].concat());
        } else if let Some(nodes) = nodes.filter(|_| known["hosts"].is_null()) {
            values["hosts"] = json!(
                Some(addresses_of(nodes))
                    .filter(|found| !found.is_empty())
                    .ok_or(Error::NoAddress)?
            );
        }
        Ok(values)
    }
}

/// Those of a few nodes. The first goes into the kubeconfig, so external ones come first.
fn addresses_of(nodes: &[Value]) -> Vec<&str> {
    let of_type = |type_| {
        let all = nodes.iter().flat_map(|node| items(&node["status"]["addresses"]));
        all.filter(move |each| each["type"] == type_).map(|each| text(&each["address"])).take(3)
    };
    of_type("ExternalIP").chain(of_type("InternalIP")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_hub_listens_on_the_nodes_and_a_later_run_changes_only_what_it_is_given() {
        let node = |type_, address| json!({"status": {"addresses": [{"type": type_, "address": address}]}});
        let nodes = [
            node("Hostname", "a"),
            node("InternalIP", "10.0.0.1"),
            node("ExternalIP", "192.0.2.1"),
        ];
        let (nothing, on_nodes) =
            (Gateway::default(), json!({"type": "NodePort", "nodePort": 32443}));
        let address = Gateway {
            port: Some(30001),
            addresses: vec!["192.0.2.9".into()],
            ..Gateway::default()
        };
        let earlier = json!({"hosts": ["hub.example", "10.0.0.1"], "service": on_nodes});
        for (flags, known, is_new, expected) in [
            (
                &nothing,
                Value::Null,
                true,
                json!({"hosts": ["192.0.2.1", "10.0.0.1"], "service": on_nodes}),
            ),
            (&nothing, json!({"service": {"type": "LoadBalancer"}}), true, json!({})),
            (&nothing, earlier.clone(), false, json!({})),
            (
                &address,
                earlier,
                false,
                json!({"hosts": ["hub.example", "192.0.2.9"], "service": {"nodePort": 30001}}),
            ),
        ] {
            assert_eq!(
                flags.values(&known, is_new.then_some(&nodes)).unwrap(),
                expected,
                "{known}"
            );
        }
        assert!(matches!(nothing.values(&Value::Null, Some(&[])), Err(Error::NoAddress)));
    }
}
