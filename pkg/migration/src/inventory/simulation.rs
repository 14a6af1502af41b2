//! The hub as a migration would leave it, as input for the planner.

use flotilla_api::{Cluster, ClusterTaintPolicy, keys::annotation};
use flotilla_planner::{Template, handover};
use serde_json::{Value, json};

use super::{Inventory, decode};
use crate::{
    Preflight, Result,
    error::undecodable,
    object::{Stage, portable},
};

impl Inventory {
    /// Every copy, binding and Work once it is released. Clusters have the status that Karmada last saw.
    pub fn as_released(&self, hub: &Preflight) -> Result<Vec<Value>> {
        let mut policies: Vec<ClusterTaintPolicy> =
            self.at(Stage::TaintPolicy).map(decode).collect::<Result<_>>()?;
        policies.extend(hub.taint_policies.iter().cloned());
        let mut all =
            Vec::from_iter(self.hand_written.iter().map(|work| json!(handover::work(work, None))));
        for object in self.objects.iter().filter(|object| object.stage() != Stage::TaintPolicy) {
            let mut copy = portable(&object.original);
            for field in ["uid", "generation", "creationTimestamp"] {
                copy["metadata"][field] = object.original["metadata"][field].clone();
            }
            if object.stage() == Stage::Cluster {
                let mut cluster: Cluster = decode(object)?;
                cluster.spec.taints =
                    flotilla_policy::taints::decide(&cluster, &Vec::from_iter(&policies));
                copy = json!(cluster);
            } else if object.stage() != Stage::Rule {
                let template = Template::decode(copy.clone()).map_err(undecodable(&object.id))?;
                let placement = self.placements.get(&object.id);
                let binding = placement.and_then(|placement| placement.binding.as_ref());
                if let Some(revision) = handover::dormancy(&template, binding) {
                    copy["metadata"]["annotations"][annotation::DORMANT] = revision.into();
                }
                all.extend(binding.map(|binding| {
                    let mut own = json!(handover::binding(binding, &template));
                    own["apiVersion"] = "work.karmada.io/v1alpha2".into();
                    own["kind"] = "ResourceBinding".into();
                    own
                }));
                let works = placement.iter().flat_map(|placement| &placement.works);
                all.extend(works.map(|work| json!(handover::work(work, Some(&template)))));
            }
            all.push(copy);
        }
        Ok(all)
    }
}
