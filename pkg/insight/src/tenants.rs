//! Tenants, and how much of their quota is used.

use std::sync::Arc;

use flotilla_api::{FederatedResourceQuota, Tenant};
use flotilla_control::{Client, Query, Result};
use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;
use serde_json::{from_value, json};

use crate::status::Usage;

/// All Tenants or, for a user who may not list them, that user's own.
pub async fn visible(hub: &Client) -> Result<Vec<Arc<Tenant>>> {
    match hub.of::<Tenant>().list(&Query::default()).await {
        Err(error) if error.code() == Some(403) => own(hub).await,
        listed => Ok(listed?.into_iter().map(Arc::new).collect()),
    }
}

/// The Tenants that the user's roles name.
pub async fn own(hub: &Client) -> Result<Vec<Arc<Tenant>>> {
    let question = json!({"spec": {"namespace": "default"}});
    let review = hub.of::<SelfSubjectRulesReview>().create(&question).await?;
    let rules =
        from_value::<SelfSubjectRulesReview>(review)?.status.unwrap_or_default().resource_rules;
    let rules = rules
        .into_iter()
        .filter(|rule| rule.resources.iter().flatten().any(|kind| kind == "tenants"));
    let mut names = Vec::from_iter(rules.flat_map(|rule| rule.resource_names).flatten());
    names.sort();
    names.dedup();
    let mut tenants = Vec::new();
    for name in names {
        tenants.extend(hub.of::<Tenant>().get("", &name).await?.map(Arc::new));
    }
    Ok(tenants)
}

/// Each resource that a quota limits.
pub fn usage(quota: &FederatedResourceQuota) -> impl Iterator<Item = (&str, Usage)> {
    quota.spec.overall.iter().map(|(name, limit)| {
        let used = quota.status.as_ref().and_then(|status| status.overall_used.get(name));
        (name.as_str(), Usage::of(used.copied().unwrap_or_default(), *limit))
    })
}
