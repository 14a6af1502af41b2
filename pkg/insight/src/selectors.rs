//! Selectors that can match nothing, whatever objects there are.

use flotilla_api::{group_of, policy::ResourceSelector};
use flotilla_control::discovery::{Catalog, Served};
use flotilla_policy::is_template_kind;

/// Whether objects of a served kind can be watched and sent to members.
pub fn can_propagate(served: &Served) -> bool {
    served.supports(&["list", "watch", "delete"])
        && is_template_kind(served.resource.group(), &served.resource.kind)
}

/// The warning for such a selector. `is_namespaced` describes the selector's policy.
pub fn complaint(
    selector: &ResourceSelector,
    is_namespaced: bool,
    catalog: &Catalog,
) -> Option<String> {
    let ResourceSelector { api_version, kind, .. } = selector;
    let group = group_of(api_version);
    let advice = match catalog.preferred(group, kind) {
        Some(served) if !can_propagate(served) => "that kind stays in the hub".into(),
        Some(served) if is_namespaced && !served.resource.is_namespaced => {
            "that kind is cluster-scoped, so it needs a ClusterPropagationPolicy".into()
        }
        None if catalog.lacks(group, kind) => {
            let mut resources = catalog.served.iter().map(|served| &served.resource);
            let is_alike = |name: &str| name.eq_ignore_ascii_case(kind);
            let meant = resources.find(|other| is_alike(&other.kind) || is_alike(&other.plural));
            let hint = meant
                .map(|meant| format!("; did you mean {} in {}?", meant.kind, meant.api_version));
            format!("the hub does not serve that kind{}", hint.unwrap_or_default())
        }
        _ => return None,
    };
    Some(format!("the selector for {kind} in {api_version} matches nothing: {advice}"))
}
