//! Reserved namespaces, and the names that the hub gives to bindings and Works.

use crate::ObjectId;

/// The namespace of the federation's own objects.
pub const SYSTEM_NAMESPACE: &str = "karmada-system";
/// The default namespace for members' credentials, in the hub and in the member.
pub const CLUSTER_NAMESPACE: &str = "karmada-cluster";

/// The member's ServiceAccount through which the hub acts for its users, and its role.
pub const IMPERSONATOR: &str = "karmada-impersonator";
/// The name that the hub's `system:admin` has in a member.
pub const ADMIN_USER: &str = "flotilla:admin";
/// The administrators' group, which is bound to `cluster-admin` in the hub and in each member.
pub const ADMIN_GROUP: &str = "flotilla:admins";
/// The path under which each Cluster has its name.
pub const CLUSTERS_PATH: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/";
/// Where the gateway gives the authorities of its certificate, as PEM.
pub const CA_BUNDLE_PATH: &str = "/flotilla/ca.crt";
/// The path under which the gateway relays CRDs' conversion requests to members.
pub const CONVERSION_PATH: &str = "/flotilla/conversion/";

/// Where the web console is served.
pub const CONSOLE_PATH: &str = "/console";

/// Followed by `NAMESPACE/reports/NAME`: where the gateway makes a report for a Tenant's users.
pub const REPORTS_PATH: &str = "/apis/flotilla.io/v1alpha1/namespaces/";

const EXECUTION_PREFIX: &str = "karmada-es-";
const MAX_NAME_LENGTH: usize = 253;

/// What [`is_valid_cluster`] asks of a name, in words.
pub const CLUSTER_RULE: &str = "at most 48 lower-case letters, digits and inner hyphens";

/// Whether a Cluster may have this name.
pub fn is_valid_cluster(name: &str) -> bool {
    name.len() <= 48 && is_dns_label(name)
}

/// Whether a name is a label by RFC 1123, as a Namespace's must be.
pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.trim_matches('-') == name
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// The ServiceAccount as which the hub manages a Push member.
pub fn service_account(cluster: &str) -> String {
    format!("karmada-{cluster}")
}

/// The name that a user of the hub has in a member. GKE Autopilot lets nobody impersonate `system:` names.
pub fn user_in_member(user: &str) -> &str {
    if user == "system:admin" { ADMIN_USER } else { user }
}

/// As [`user_in_member`], for a group.
pub fn group_in_member(group: &str) -> &str {
    if group == "system:masters" { ADMIN_GROUP } else { group }
}

/// The namespace that holds a cluster's Works.
pub fn execution_namespace(cluster: &str) -> String {
    format!("{EXECUTION_PREFIX}{cluster}")
}

/// The cluster whose Works a namespace holds, if it is an execution namespace.
pub fn cluster_of(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(EXECUTION_PREFIX)
}

/// Whether a namespace belongs to Kubernetes or the federation.
pub fn is_reserved(namespace: &str) -> bool {
    is_federations(namespace) || is_kubernetes(namespace)
}

/// Whether a namespace belongs to the federation. Nothing in one is propagated.
pub fn is_federations(namespace: &str) -> bool {
    [SYSTEM_NAMESPACE, CLUSTER_NAMESPACE].contains(&namespace)
        || namespace.starts_with(EXECUTION_PREFIX)
}

/// Whether a namespace has the prefix that Kubernetes keeps for its own.
pub fn is_kubernetes(namespace: &str) -> bool {
    namespace.starts_with("kube-")
}

/// The gateway's path for one of a Cluster's subresources, such as `proxy`.
pub fn cluster_path(cluster: &str, subresource: &str) -> String {
    format!("{CLUSTERS_PATH}{cluster}/{subresource}")
}

/// The name of the policy that `promote` and `apply` make for one object.
pub fn generated_policy(api_version: &str, object: &ObjectId) -> String {
    let group = if object.group.is_empty() { "/" } else { "" };
    let namespace = object.namespace.as_deref().unwrap_or_default();
    let hashed = format!("{namespace}{group}{api_version}, Kind={}", object.kind);
    valid_or_fallback(format!("{}-{}", stem(object), hash(&hashed)), object)
}

/// The usual name of a template's binding.
pub fn binding(template: &ObjectId) -> String {
    valid_or_fallback(format!("{}-{}", stem(template), template.kind.to_lowercase()), template)
}

/// The usual name of a template's Work, the same in every execution namespace.
pub fn work(template: &ObjectId) -> String {
    let (stem, kind) = (stem(template), template.kind.to_lowercase());
    let hashed = match &template.namespace {
        Some(namespace) => format!("{namespace}-{stem}-{kind}"),
        None => format!("{stem}-{kind}"),
    };
    valid_or_fallback(format!("{stem}-{}", hash(&hashed)), template)
}

/// The name of a binding or Work whose usual name is invalid or belongs to another template.
///
/// The usual names ignore the API group and letter case, so two templates can share them.
pub fn fallback(template: &ObjectId) -> String {
    let readable = format!("{}-{}", template.kind, template.name).to_ascii_lowercase();
    let to_valid = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let readable: String = readable.chars().take(200).map(to_valid).collect();
    let ObjectId { group, kind, namespace, name } = template;
    let identity = format!("{group}/{kind}/{}/{name}", namespace.as_deref().unwrap_or_default());
    format!("{readable}-{}", hash(&identity))
}

/// The name of the Service that is derived from a ServiceImport.
pub fn derived_service(import: &str) -> String {
    format!("derived-{import}")
}

/// The label on a dependency's binding that stands for one binding which needs it.
pub fn depended_by_label(namespace: &str, binding: &str) -> String {
    let hashed = format!("{namespace}/{binding}");
    format!("{}{}", crate::keys::label::DEPENDED_BY_PREFIX, hash(hashed.trim_start_matches('/')))
}

/// The 32-bit FNV-1a hash, which names and scheduling ties are defined in terms of.
pub fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn hash(text: &str) -> String {
    const DIGITS: &[u8; 10] = b"456789bcdf";
    fnv1a(text).to_string().bytes().map(|d| char::from(DIGITS[usize::from(d - b'0')])).collect()
}

fn stem(template: &ObjectId) -> String {
    template.name.to_lowercase().replace(':', ".")
}

fn valid_or_fallback(name: String, template: &ObjectId) -> String {
    if is_dns_subdomain(&name) { name } else { fallback(template) }
}

fn is_dns_subdomain(name: &str) -> bool {
    let is_part = |part: &str| {
        part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
            && !(part.is_empty() || part.starts_with('-') || part.ends_with('-'))
    };
    name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_names_are_karmadas() {
        let nginx = ObjectId::new("apps/v1", "Deployment", Some("default"), "nginx");
        assert_eq!(binding(&nginx), "nginx-deployment");
        assert_eq!(work(&nginx), "nginx-687f7fb96f");
        let role = ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRole", None, "Team:View");
        assert_eq!(binding(&role), "team.view-clusterrole");
    }

    #[test]
    fn any_template_name_gives_valid_names() {
        for name in ["a b?c", "_", "é", ":x:", &"n".repeat(253)] {
            let id = ObjectId::new("rbac.authorization.k8s.io/v1", "Role", Some("shop"), name);
            assert!(is_dns_subdomain(&binding(&id)) && is_dns_subdomain(&work(&id)), "{name}");
        }
    }

    #[test]
    fn fallback_tells_groups_apart() {
        let [a, b] = ["a.io/v1", "b.io/v1"].map(|group| ObjectId::new(group, "Db", None, "main"));
        assert_eq!(binding(&a), binding(&b));
        assert_ne!(fallback(&a), fallback(&b));
    }
}
