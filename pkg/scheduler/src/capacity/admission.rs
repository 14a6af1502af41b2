//! How a namespace's LimitRanges and ResourceQuotas apply to a Pod.

use std::borrow::Cow;

use flotilla_api::{capacity::ContainerResources, quantity::ResourceList};

use super::{Need, times};

/// A quota on one of these refuses a container that does not state it.
const MUST_BE_STATED: [&str; 2] = ["cpu", "memory"];

impl Need {
    /// With the requests and limits that its containers leave to `defaults`.
    pub(super) fn with_defaults(&self, defaults: Option<&ContainerResources>) -> Cow<'_, Self> {
        let Some(defaults) = defaults else { return Cow::Borrowed(self) };
        let (mut need, mut containers) = (self.clone(), self.containers.to_vec());
        for ContainerResources { requests, limits } in &mut containers {
            for (name, amount) in defaults.requests.iter().filter(|(_, amount)| amount.millis() > 0)
            {
                // A container's own limit stands in for its request, and is counted already.
                if !requests.contains_key(name) && !limits.contains_key(name) {
                    requests.insert(name.clone(), *amount);
                    *need.request.entry(name.clone()).or_default() += *amount;
                }
            }
            for (name, amount) in &defaults.limits {
                limits.entry(name.clone()).or_insert(*amount);
            }
        }
        need.containers = containers.into();
        Cow::Owned(need)
    }

    /// What one Pod takes from a quota.
    pub(super) fn charge(&self) -> ResourceList {
        let mut charge = self.request.clone();
        for (name, amount) in self.containers.iter().flat_map(|container| &container.limits) {
            *charge.entry(format!("limits.{name}")).or_default() += *amount;
        }
        charge
    }

    /// How many such Pods what is `left` of a quota admits.
    pub(super) fn admitted_by(&self, left: &ResourceList) -> i64 {
        let is_unstated = |name: &&str| {
            self.containers.iter().any(|ContainerResources { requests, limits }| {
                !limits.contains_key(*name)
                    && (left.contains_key(&format!("limits.{name}"))
                        || (left.contains_key(*name) && !requests.contains_key(*name)))
            })
        };
        let is_refused = MUST_BE_STATED.iter().any(is_unstated);
        if is_refused { 0 } else { times(left, &self.charge(), i64::MAX) }
    }
}
