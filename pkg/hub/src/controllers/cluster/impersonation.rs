//! The role that lets the hub impersonate its proxy's users in a Push member, and the binding that
//! makes the hub's administrators administrators of the member.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, Work, group_of,
    keys::label,
    names::{self, ADMIN_GROUP, IMPERSONATOR},
    work::{WorkSpec, Workload},
};
use flotilla_control::{Key, Result, Store};
use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use kube::Resource;
use serde_json::{Value, json};

use crate::{
    Manager,
    state::{
        Rbac, Recorder, new_work_metadata,
        rbac::{API_VERSION, role_ref, rule},
    },
};

const ROLE: &str = "ClusterRole";
const BINDING: &str = "ClusterRoleBinding";
/// The kind and name that each Work is named for.
const OBJECTS: [(&str, &str); 3] =
    [(BINDING, ADMIN_GROUP), (ROLE, IMPERSONATOR), (BINDING, IMPERSONATOR)];

fn work_name(&(kind, name): &(&str, &str)) -> String {
    names::work(&ObjectId::new(API_VERSION, kind, None, name))
}

/// Sends those objects to a member as Works.
pub struct Impersonation {
    hub_id: Arc<str>,
    works: Arc<Store<Work>>,
    rbac: Arc<Rbac>,
    events: Arc<Recorder>,
}

impl Impersonation {
    pub fn new(manager: &mut Manager) -> Self {
        let hub_id = manager.config.hub_id.clone();
        Self { hub_id, works: manager.store(), rbac: manager.shared(), events: manager.shared() }
    }

    pub async fn ensure(&self, cluster: &Cluster) -> Result<()> {
        let (store, name) = (&self.works, cluster.metadata.name());
        let namespace = names::execution_namespace(name);
        let existing = OBJECTS.map(|object| store.get(&Key::new(&namespace, &work_name(&object))));
        let is_writable = |work: &Work| work.is_plumbing() && !work.metadata.is_deleting();
        let Some(account) = &cluster.spec.impersonator_secret_ref else {
            for work in existing.iter().flatten().filter(|work| is_writable(work)) {
                store.delete(&work.metadata).await?;
            }
            return Ok(());
        };
        // Another hub may share the member and own the default name. Neither must depend on the other.
        let is_renamed = |work: &Work| work.subjects().iter().any(|id| id.name != IMPERSONATOR);
        let mut impersonators = existing[1..].iter().flatten().filter(|work| work.is_plumbing());
        let is_taken =
            impersonators.any(|work| flotilla_sync::is_conflict(work) || is_renamed(work));
        let role =
            if is_taken { format!("{IMPERSONATOR}-{}", self.hub_id) } else { IMPERSONATOR.into() };
        let bindings = self.rbac.proxy_bindings(name);
        let mut rules =
            rules(&Vec::from_iter(bindings.iter().flat_map(|own| own.subjects().to_vec())));
        // A Tenant names only groups. Nobody lists their users, or those users' other groups.
        if bindings
            .iter()
            .any(|own| own.metadata.label(label::TENANT).is_some() && !own.subjects().is_empty())
        {
            rules.extend(
                ["users", "serviceaccounts", "groups"]
                    .map(|all| rule("", all, &[], &["impersonate"])),
            );
        }
        let manifests = manifests(&role, &self.hub_id, &account.namespace, &rules);
        for ((object, old), manifest) in OBJECTS.iter().zip(&existing).zip(manifests) {
            let workload = Workload { manifests: vec![RawObject::from(&manifest)] };
            let spec = WorkSpec { workload, ..WorkSpec::default() };
            match old {
                Some(old) if old.spec == spec || !is_writable(old) => {}
                Some(old) => {
                    let metadata = old.metadata.clone();
                    store.update(&Work { metadata, spec, status: None }).await?;
                }
                None => {
                    let mut metadata = new_work_metadata(name, work_name(object));
                    metadata.set_label(label::SYSTEM, Some("true"));
                    metadata.owner_references = Some(Vec::from_iter(cluster.owner_ref(&())));
                    store.create(&Work { metadata, spec, status: None }).await?;
                    let sent =
                        || "the gateway's right to impersonate is on its way to the member".into();
                    self.events.note(cluster, "SyncImpersonationConfigSucceed", sent);
                }
            }
        }
        Ok(())
    }
}

/// In the order of [`OBJECTS`].
fn manifests(role: &str, hub: &str, account_namespace: &str, rules: &[PolicyRule]) -> [Value; 3] {
    let metadata = json!({"name": role, "labels": {label::SYSTEM: "true"}});
    let account =
        json!({"kind": "ServiceAccount", "namespace": account_namespace, "name": IMPERSONATOR});
    let own = json!({"name": format!("{ADMIN_GROUP}:{hub}"), "labels": {label::SYSTEM: "true"}});
    let admins = json!({"apiGroup": group_of(API_VERSION), "kind": "Group", "name": ADMIN_GROUP});
    [
        json!({"apiVersion": API_VERSION, "kind": BINDING, "metadata": own, "roleRef": role_ref(ROLE, "cluster-admin"), "subjects": [admins]}),
        json!({"apiVersion": API_VERSION, "kind": ROLE, "metadata": metadata, "rules": rules}),
        json!({"apiVersion": API_VERSION, "kind": BINDING, "metadata": metadata, "roleRef": role_ref(ROLE, role), "subjects": [account]}),
    ]
}

fn rules(subjects: &[Subject]) -> Vec<PolicyRule> {
    let [mut users, mut accounts, mut groups] = <[BTreeSet<String>; 3]>::default();
    for Subject { kind, name, namespace, .. } in subjects {
        match kind.as_str() {
            "User" => users.extend([names::user_in_member(name).into()]),
            "Group" => groups.extend([names::group_in_member(name).into()]),
            _ => {
                accounts.insert(name.clone());
                // Every ServiceAccount is in these, and binding them would let all of them in.
                groups.insert("system:serviceaccounts".into());
                groups.extend(namespace.iter().map(|ns| format!("system:serviceaccounts:{ns}")));
            }
        }
    }
    let all = [("users", users), ("serviceaccounts", accounts), ("groups", groups)];
    // A rule without names would allow every name.
    let named = all.iter().filter(|(_, names)| !names.is_empty());
    let allow = |(resource, names): &(&str, BTreeSet<String>)| {
        rule("", resource, &Vec::from_iter(names.iter().map(String::as_str)), &["impersonate"])
    };
    named.map(allow).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_named_subjects_can_be_impersonated() {
        let subject = |kind: &str, name: &str| Subject {
            kind: kind.into(),
            name: name.into(),
            namespace: Some("ci".into()),
            api_group: None,
        };
        assert_eq!(rules(&[]), []);
        let subjects = [subject("User", "bo"), subject("User", "ada"), subject("User", "bo")];
        assert_eq!(rules(&subjects), [rule("", "users", &["ada", "bo"], &["impersonate"])]);
        let accounts = rule("", "serviceaccounts", &["robot"], &["impersonate"]);
        let groups = ["system:serviceaccounts", "system:serviceaccounts:ci"];
        let groups = rule("", "groups", &groups, &["impersonate"]);
        assert_eq!(rules(&[subject("ServiceAccount", "robot")]), [accounts, groups]);
    }
}
