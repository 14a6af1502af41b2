//! Which Tenant has a namespace, and which clusters a Tenant has.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, Tenant};

use crate::affinity;

/// Admission refuses a second claim. If one gets past it, the Tenant that had the namespace keeps it.
pub fn holder(tenants: &[Arc<Tenant>], namespace: &str) -> Option<Arc<Tenant>> {
    let lists = |names: &[String]| names.iter().any(|name| name == namespace);
    let claimants = tenants.iter().filter(|tenant| lists(&tenant.spec.namespaces));
    let first = claimants.min_by_key(|tenant| {
        let has_it = tenant.status.as_ref().is_some_and(|status| lists(&status.namespaces));
        (!has_it, &tenant.metadata.creation_timestamp, tenant.metadata.name())
    });
    first.cloned()
}

pub fn has_cluster(tenant: &Tenant, cluster: &Cluster) -> bool {
    affinity::check(&tenant.spec.clusters, cluster).is_ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_namespace_stays_with_the_tenant_that_has_it_and_else_goes_to_the_oldest() {
        let tenant = |name: &str, year: u32, claimed: &str, held: &str| {
            let created = format!("{year}-01-01T00:00:00Z");
            let object = json!({"metadata": {"name": name, "creationTimestamp": created}, "spec": {"namespaces": [claimed], "clusters": {}}, "status": {"namespaces": [held]}});
            Arc::new(from_value(object).unwrap())
        };
        for (tenants, expected) in [
            ([tenant("new", 2026, "shop", ""), tenant("old", 2025, "shop", "")], Some("old")),
            ([tenant("new", 2026, "shop", "shop"), tenant("old", 2025, "shop", "")], Some("new")),
            ([tenant("new", 2026, "shop", ""), tenant("old", 2025, "bank", "shop")], Some("new")),
            ([tenant("new", 2026, "cafe", ""), tenant("old", 2025, "bank", "")], None),
        ] {
            let found = holder(&tenants, "shop");
            assert_eq!(found.as_ref().map(|tenant| tenant.metadata.name()), expected);
        }
    }
}
