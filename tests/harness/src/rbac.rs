//! Giving users rights, without kubectl. With no namespace, the rights are cluster-wide.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::{Value, json};

use super::{Cluster, block_on, name_of, until};

impl Cluster {
    /// Lets a user apply `verbs` to `kinds`, and waits until the apiserver knows that.
    #[track_caller]
    pub fn grant(&self, namespace: &str, user: &str, verbs: &[&str], kinds: &[&str]) {
        let rule = |kind: &&str| {
            let (group, resource) = self.resource_of(kind);
            json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
        };
        let rules = Vec::from_iter(kinds.iter().map(rule));
        let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
        let role = json!({"kind": kind, "metadata": {"generateName": "granted-"}, "rules": rules});
        let role = self.create(namespace, &[role]).remove(0);
        self.bind(namespace, user, json!({"kind": kind, "name": name_of(&role)}));
        until(|| self.may(namespace, user, verbs[0], kinds[0]));
    }

    /// Gives a user one of the cluster's own roles, such as `view`. It takes effect a little later.
    pub fn grant_role(&self, namespace: &str, user: &str, role: &str) {
        self.bind(namespace, user, json!({"kind": "ClusterRole", "name": role}));
    }

    pub fn may(&self, namespace: &str, user: &str, verb: &str, kind: &str) -> bool {
        let (group, resource) = self.resource_of(kind);
        let action =
            json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource});
        let spec =
            json!({"user": user, "groups": ["system:authenticated"], "resourceAttributes": action});
        let reviews = self.client.of::<SubjectAccessReview>();
        block_on(reviews.create(&json!({"spec": spec}))).unwrap()["status"]["allowed"] == true
    }

    /// Makes the ServiceAccount `default/installer` an administrator, and returns its token.
    pub fn installer_token(&self) -> String {
        self.kubectl("create serviceaccount installer");
        self.grant_role("", "system:serviceaccount:default:installer", "cluster-admin");
        self.kubectl("create token installer").trim().into()
    }

    fn bind(&self, namespace: &str, user: &str, role: Value) {
        let binding = json!({
            "kind": if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" },
            "metadata": {"generateName": "granted-"},
            "roleRef": role,
            "subjects": [{"kind": "User", "name": user}],
        });
        self.create(namespace, &[binding]);
    }

    /// A kind's group and plural.
    fn resource_of(&self, kind: &str) -> (String, String) {
        let api = self.api(kind).unwrap();
        (api.resource().group().into(), api.resource().plural.clone())
    }
}
