//! What one policy selects, whether all of that is ready, and its likely mistakes.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId, condition::Condition};
use flotilla_control::Query;
use flotilla_planner::{Template, View};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Reader, Result,
    checks::{AnyPolicy, near_miss},
    selectors::can_propagate,
};

#[derive(Serialize)]
pub struct PolicyExplanation {
    pub object: ObjectId,
    pub conditions: Vec<Condition>,
    pub warnings: Vec<String>,
    /// The objects that it selects, and those that it nearly does.
    pub objects: Vec<Subject>,
    /// What the user may not list.
    pub unread: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub object: ObjectId,
    /// Why the policy does not apply to it, if it does not.
    pub why_not: Option<String>,
}

pub async fn explain(
    mut reader: Reader<'_>,
    object: ObjectId,
    policy: &AnyPolicy,
    status: &Value,
) -> Result<PolicyExplanation> {
    let (rules, mut objects) = (policy.rules(), Vec::new());
    let namespace = rules.metadata.namespace();
    let snapshot = reader.rules(namespace).await?;
    reader.forbidden.retain(|resource| resource.ends_with("propagationpolicies"));
    let why_not = |template: &Template| {
        let AnyPolicy::Propagation(own) = policy else {
            let is_unsent = snapshot.children(&template.id()).binding().is_none()
                && !template.id().is_namespace();
            return is_unsent.then(|| "no PropagationPolicy sends it".into());
        };
        let policies = snapshot.policies_over(template.metadata.namespace());
        let ranking =
            flotilla_policy::ranking(template.candidate(), policies.iter().map(Arc::as_ref));
        let ((best, winner), others) = ranking.split_first()?;
        let (rank, _) = others.iter().find(|(_, other)| other.metadata.uid == own.metadata.uid)?;
        let why = rank.why_below(best);
        Some(match why.strip_prefix("the winner") {
            Some(rest) => format!("{winner}{rest}"),
            None => format!("{winner} wins: {why}"),
        })
    };
    let mut resources = Vec::new();
    for selector in rules.selectors {
        // A mistyped kind or group still leads to the objects that were meant.
        let meant = reader
            .catalog
            .resolve(&selector.kind)
            .first()
            .and_then(|meant| reader.catalog.preferred(meant.group(), &meant.kind));
        let exact =
            reader.catalog.preferred(flotilla_api::group_of(&selector.api_version), &selector.kind);
        let served = exact.or(meant).filter(|served| can_propagate(served));
        resources.extend(
            served.map(|served| served.resource.clone()).filter(|new| !resources.contains(new)),
        );
    }
    for resource in resources {
        let query = Query { metadata_only: true, ..Query::namespace(namespace) };
        for template in reader.list(reader.client.api(resource), &query, Template::decode).await? {
            let why_not = match rules.selects(&template) {
                true => why_not(&template),
                false if let Some(why) = near_miss::why_not(&rules, &template) => Some(why),
                false => continue,
            };
            objects.push(Subject { object: template.id(), why_not });
        }
    }
    Ok(PolicyExplanation {
        object,
        conditions: Deserialize::deserialize(&status["conditions"]).unwrap_or_default(),
        warnings: Deserialize::deserialize(&status["warnings"]).unwrap_or_default(),
        objects,
        unread: reader.forbidden,
    })
}
