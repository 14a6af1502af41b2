//! Well-known label, annotation, finalizer, taint and Secret keys.

/// Label keys.
pub mod label {
    /// The identity of a PropagationPolicy, on it and on all that it claims.
    pub const POLICY_ID: &str = "propagationpolicy.karmada.io/permanent-id";
    /// The identity of a ClusterPropagationPolicy, on it and on all that it claims.
    pub const CLUSTER_POLICY_ID: &str = "clusterpropagationpolicy.karmada.io/permanent-id";
    /// The identity of a ResourceBinding, on it, its Works and their objects.
    pub const BINDING_ID: &str = "resourcebinding.karmada.io/permanent-id";
    /// The identity of a ClusterResourceBinding, on it, its Works and their objects.
    pub const CLUSTER_BINDING_ID: &str = "clusterresourcebinding.karmada.io/permanent-id";
    /// The identity of a Work, on it and its objects.
    pub const WORK_ID: &str = "work.karmada.io/permanent-id";
    /// `true` on each object that a federation keeps in a member.
    pub const MANAGED: &str = "karmada.io/managed";
    /// `true` on the federation's own system objects.
    pub const SYSTEM: &str = "karmada.io/system";
    /// `true` on a Namespace that must not be sent to every cluster.
    pub const SKIP_AUTO_PROPAGATION: &str = "namespace.karmada.io/skip-auto-propagation";
    /// `true` on a Namespace that goes only to the clusters in which it holds a copy.
    pub const ON_DEMAND: &str = "flotilla.io/on-demand";
    /// Any value hides a template from all policies.
    pub const CLAIMED_BY: &str = "resourcetemplate.karmada.io/claimed-by";
    /// `true` on a template whose replicas each member decides for itself.
    pub const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";
    /// Followed by a hash: on a dependency's binding, the identity of a binding that needs it.
    pub const DEPENDED_BY_PREFIX: &str = "resourcebinding.karmada.io/depended-by-";
    /// `Always` on an object that the hub refuses to delete. In a member it counts as holding data.
    pub const DELETION_PROTECTED: &str = "resourcetemplate.karmada.io/deletion-protected";
    /// The one cluster that a registration token, or an agent's role, is for.
    pub const CLUSTER: &str = "flotilla.io/cluster";
    /// The UID of a rollout policy, on its revisions, its snapshots and the Works of its checks.
    pub const ROLLOUT_POLICY: &str = "flotilla.io/rollout-policy";
    /// The namespace of the FederatedResourceQuota that a Work carries an assignment of.
    pub const QUOTA_NAMESPACE: &str = "federatedresourcequota.karmada.io/namespace";
    /// The name of that FederatedResourceQuota.
    pub const QUOTA_NAME: &str = "federatedresourcequota.karmada.io/name";
    /// The Pod Security level that a Namespace enforces.
    pub const POD_SECURITY_ENFORCE: &str = "pod-security.kubernetes.io/enforce";
    /// The Tenant that a role, a role binding or a Work was made for.
    pub const TENANT: &str = "flotilla.io/tenant";
    /// The identity of a MultiClusterService, on it and on the Service that it claims.
    pub const SERVICE_ID: &str = "multiclusterservice.karmada.io/permanent-id";
    /// `MultiClusterService` on the binding of a Service that one claims.
    pub const BINDING_MANAGED_BY: &str = "binding.karmada.io/managed-by";
    /// The namespace of the Service whose endpoints a Work collects or delivers.
    pub const ENDPOINTS_NAMESPACE: &str = "endpointslice.karmada.io/namespace";
    /// The name of that Service.
    pub const ENDPOINTS_NAME: &str = "endpointslice.karmada.io/name";
    /// The ServiceImport that a Service was derived from.
    pub const SERVICE_IMPORT: &str = "flotilla.io/service-import";
}

/// Annotation keys.
pub mod annotation {
    /// On a Cluster whose owner lends only some namespaces: their names, joined by commas.
    pub const NAMESPACES: &str = "flotilla.io/namespaces";
    /// On a binding in a namespace that has a quota: what its copies request in all, as JSON.
    pub const QUOTA_USAGE: &str = "flotilla.io/quota-usage";
    /// The namespace of the claiming PropagationPolicy.
    pub const POLICY_NAMESPACE: &str = "propagationpolicy.karmada.io/namespace";
    /// The name of the claiming PropagationPolicy.
    pub const POLICY_NAME: &str = "propagationpolicy.karmada.io/name";
    /// The name of the claiming ClusterPropagationPolicy.
    pub const CLUSTER_POLICY_NAME: &str = "clusterpropagationpolicy.karmada.io/name";
    /// The namespace of the ResourceBinding that a Work came from.
    pub const BINDING_NAMESPACE: &str = "resourcebinding.karmada.io/namespace";
    /// The name of the ResourceBinding that a Work came from.
    pub const BINDING_NAME: &str = "resourcebinding.karmada.io/name";
    /// The name of the ClusterResourceBinding that a Work came from.
    pub const CLUSTER_BINDING_NAME: &str = "clusterresourcebinding.karmada.io/name";
    /// The namespace of the Work that a member object came from.
    pub const WORK_NAMESPACE: &str = "work.karmada.io/namespace";
    /// The name of the Work that a member object came from.
    pub const WORK_NAME: &str = "work.karmada.io/name";
    /// The UID of the template that a Work or a member object copies.
    pub const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
    /// The generation of the template that a member object copies.
    pub const TEMPLATE_GENERATION: &str = "resourcetemplate.karmada.io/generation";
    /// The label keys that the federation set, sorted and joined by commas.
    pub const MANAGED_LABELS: &str = "resourcetemplate.karmada.io/managed-labels";
    /// The annotation keys that the federation set, sorted and joined by commas.
    pub const MANAGED_ANNOTATIONS: &str = "resourcetemplate.karmada.io/managed-annotations";
    /// `overwrite` or `abort`. On a template, it outranks the policy.
    pub const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
    /// On a binding, the placement that was last scheduled, as JSON.
    pub const APPLIED_PLACEMENT: &str = "policy.karmada.io/applied-placement";
    /// On a Work, the rules of OverridePolicies that shaped it, as JSON.
    pub const APPLIED_OVERRIDES: &str = "policy.karmada.io/applied-overrides";
    /// On a Work, the rules of ClusterOverridePolicies that shaped it, as JSON.
    pub const APPLIED_CLUSTER_OVERRIDES: &str = "policy.karmada.io/applied-cluster-overrides";
    /// On a binding, the objects that go wherever its template does, as JSON.
    pub const DEPENDENCIES: &str = "resourcebinding.karmada.io/dependencies";
    /// `true` on an override policy in whose values `${cluster.…}` is filled in.
    pub const VARIABLES: &str = "flotilla.io/variables";
    /// On an override policy, the Secret from which `${secret.…}` is filled in: `NAME`, or `NAMESPACE/NAME` on a cluster-wide one.
    pub const SECRET: &str = "flotilla.io/secret";
    /// On an object, the other namespaces whose objects may have it as a dependency, joined by commas, or `*`.
    pub const SHARED_WITH: &str = "flotilla.io/shared-with";
    /// On a Work, the Pod Security level that its object's Namespace enforces in the hub.
    pub const POD_SECURITY: &str = "flotilla.io/pod-security";
    /// On a policy that places a chart's hooks, the Secret of the pending release, as `NAMESPACE/NAME`.
    pub const HELM_RELEASE: &str = "flotilla.io/helm-release";
    /// On the Secret of a pending Helm release, the user who wrote it.
    pub const USER: &str = "flotilla.io/user";
    /// That user's groups, one to a line.
    pub const GROUPS: &str = "flotilla.io/groups";
    /// On a policy and its bindings, how long a preferred cluster must be stable before a workload returns to it, such as `10m`.
    pub const FAILBACK_AFTER: &str = "flotilla.io/failback-after";
    /// `true` on a policy, and its bindings, whose objects may be moved although their data stays behind.
    pub const MOVE_STATEFUL: &str = "flotilla.io/move-stateful";
    /// `report` on a policy, its bindings and its Works if drift is not to be repaired. The default is `repair`.
    pub const DRIFT: &str = "flotilla.io/drift";
    /// On a policy, its bindings and its Works, the JSON pointers of fields that are left to each member, joined by commas.
    pub const DRIFT_IGNORE: &str = "flotilla.io/drift-ignore";
    /// On a policy and its bindings, how many replicas a division gives each cluster before it gives any more.
    pub const MIN_REPLICAS: &str = "flotilla.io/min-replicas-per-cluster";
    /// `true` on a policy, and its bindings, whose workloads may take the room of those with a lower priority.
    pub const PREEMPT: &str = "flotilla.io/preempt-lower-priority";
    /// The annotations by which a policy says what its spec has no field for.
    pub const POLICY_OPTIONS: [&str; 6] =
        [FAILBACK_AFTER, MOVE_STATEFUL, DRIFT, DRIFT_IGNORE, MIN_REPLICAS, PREEMPT];
    /// On a binding, the replicas that other workloads are to give up for it, as JSON.
    pub const PREEMPTION: &str = "flotilla.io/preemption";
    /// `true` on a withdrawn Work that must last until its objects have finished terminating.
    pub const AWAIT_REMOVAL: &str = "flotilla.io/await-removal";
    /// `true` on a new binding whose copies may reach their members before its Works are stored.
    pub const EARLY_DELIVERY: &str = "flotilla.io/early-delivery";
    /// On a Work whose binding was deleted, that binding's annotations and spec, as JSON. The next binding starts from them.
    pub const DELETED_BINDING: &str = "flotilla.io/deleted-binding";
    /// On a binding, what the scheduler remembers of its last decision, as JSON.
    pub const SCHEDULE: &str = "flotilla.io/schedule";
    /// On a binding under a Lazy policy, a hash of the template as it was when the policy last took effect.
    /// On the Work of a template that Helm keeps, a hash of the template that it was rendered from.
    pub const REVISION: &str = "flotilla.io/revision";
    /// On a template that a Lazy policy has yet to send, a hash of it as it was when claimed.
    pub const DORMANT: &str = "flotilla.io/dormant";
    /// On the binding of a route, an autoscaler or a disruption budget, the workloads that it goes with, as JSON.
    /// On that of a Job which was created from a CronJob, that CronJob.
    pub const FOLLOWS: &str = "flotilla.io/follows";
    /// `true` on a copy of a StatefulSet whose first ordinal the hub chose.
    pub const ALLOCATED_ORDINALS: &str = "flotilla.io/allocated-ordinals";
    /// `true` on a workload whose Pods are to be replaced in each cluster where one of its ConfigMaps or Secrets changes.
    pub const RESTART_ON_CHANGE: &str = "flotilla.io/restart-on-change";
    /// On the Pod template of such a workload's copy, a hash of those ConfigMaps and Secrets.
    pub const CONFIG_HASH: &str = "flotilla.io/config-hash";
    /// Followed by a stage's name: on a rollout policy, an approval as `REVISION/USER`.
    pub const APPROVAL_PREFIX: &str = "approval.flotilla.io/";
    /// On a rollout policy, a [`RolloutRequest`](crate::rollout::RolloutRequest) as JSON.
    pub const ROLLOUT_REQUEST: &str = "flotilla.io/rollout-request";
    /// On a Work under a rollout policy, a hash of the snapshots that it was rendered from.
    pub const ROLLOUT_CONTENT: &str = "flotilla.io/rollout-content";
    /// On a Work, the rollout policy and the revision that brought its object to the cluster, as `UID/REVISION`.
    pub const ROLLOUT_ADDED: &str = "flotilla.io/rollout-added";
    /// On a binding, a hash of a version of the template that a rollout has not released everywhere.
    pub const ROLLOUT_PENDING: &str = "flotilla.io/rollout-pending";
    /// On a Work, the objects that the member must get before it and keep until it is gone, as JSON.
    pub const AFTER: &str = "flotilla.io/after";
    /// On a Work, the further objects that its manifest names, which stay in the member while it does, as JSON.
    pub const USES: &str = "flotilla.io/uses";
    /// On a Work, the objects that its earlier versions needed, until the member runs this one, as JSON.
    pub const STILL_NEEDED: &str = "flotilla.io/still-needed";
    /// On a Work, where its custom resource has its replicas, as JSON.
    pub const SCALE: &str = "flotilla.io/scale";
    /// `true` on a Work whose custom resource is healthy only once its status says so.
    pub const AWAITS_STATUS: &str = "flotilla.io/awaits-status";
    /// `true` on a copy whose zero replicas are its autoscaler's choice, and no order to stop.
    pub const IDLE: &str = "flotilla.io/idle";
    /// `true` on a member's workload that the hub, and not an autoscaler, has scaled to zero.
    pub const SCALED_TO_ZERO: &str = "flotilla.io/scaled-to-zero";
    /// On a copy of a Service, the node ports that the hub chose and a member may change, joined by commas.
    pub const ALLOCATED_NODE_PORTS: &str = "flotilla.io/allocated-node-ports";
    /// On a member's object that server-side apply cannot write, the fields that the federation set, as JSON.
    pub const SENT_FIELDS: &str = "flotilla.io/sent-fields";
    /// `true` on a Work that exists only because another object needs it in that member.
    pub const DEPENDENCY: &str = "flotilla.io/dependency";
    /// On a member's object, the entries that the federation put into a list which others add to.
    pub const SENT_ENTRIES: &str = "flotilla.io/sent-entries";
    /// The ID of a hub: on its system Namespace, its Pull Clusters, and each member object that it keeps.
    pub const HUB: &str = "flotilla.io/hub";
    /// On a hub's system Namespace, the ID of the last restore after which all Works were marked.
    pub const RESTORE_ID: &str = "flotilla.io/restore-id";
    /// On a member's join ServiceAccount, the IDs of the hubs that use it, joined by commas.
    pub const HUBS: &str = "flotilla.io/hubs";
    /// On a Work, the hub's reason for taking its objects out of the member.
    pub const WITHDRAW: &str = "flotilla.io/withdraw";
    /// `true` on a withdrawn Work whose objects go even if they hold data.
    pub const PURGE: &str = "flotilla.io/purge";
    /// On a Work whose objects are reported on and deleted but never written, one of the [reasons](super::observe_only).
    pub const OBSERVE_ONLY: &str = "flotilla.io/observe-only";
    /// `true` on a Cluster whose objects must stay in the member when it leaves.
    pub const KEEP_RESOURCES: &str = "flotilla.io/keep-resources";
    /// On an agent's first certificate request, what its Cluster should say, as JSON.
    pub const APPLICANT: &str = "flotilla.io/applicant";
    /// On a registration token, the UID of the certificate request that used it up.
    pub const SPENT_ON: &str = "flotilla.io/spent-on";
    /// On an object that `flotilla migrate` has copied and not yet released. The hub leaves such a template's claim, binding and Works alone.
    pub const MIGRATING: &str = "flotilla.io/migrating";
    /// On a duplicated workload, whether its status reads like one copy's (`per-cluster`) or like their `sum`.
    pub const STATUS: &str = "flotilla.io/status";
    /// The namespace of the MultiClusterService that claims a Service.
    pub const SERVICE_NAMESPACE: &str = "multiclusterservice.karmada.io/namespace";
    /// The name of that MultiClusterService.
    pub const SERVICE_NAME: &str = "multiclusterservice.karmada.io/name";
    /// On a delivered EndpointSlice and its Work, the cluster that has the Pods.
    pub const PROVISION_CLUSTER: &str = "endpointslice.karmada.io/provision-cluster";
    /// On a Work without manifests, the Service whose EndpointSlices its status is to hold, as `NAMESPACE/NAME`.
    pub const COLLECT_ENDPOINTS: &str = "flotilla.io/collect-endpoints";
    /// On an object from the search API or a proxy to several members, the member that has it.
    pub const CACHED_FROM_CLUSTER: &str = "resource.karmada.io/cached-from-cluster";
    /// On a CRD that the hub created because it had none of that name. `migrate` may replace it until it is edited.
    pub const DEFAULT: &str = "flotilla.io/default";
    /// On an object in the output of `get`, the member that it came from.
    pub const QUERY_FROM_CLUSTER: &str = "resource.karmada.io/query-from-cluster";
}

/// Values of [`annotation::OBSERVE_ONLY`].
pub mod observe_only {
    /// The Job or Pod has run to its end.
    pub const FINISHED: &str = "finished";
    /// The Work that had the manifest was lost or never stored, and this one only stands for the object.
    pub const LOST: &str = "lost";
}

/// Finalizers.
pub mod finalizer {
    /// Holds a Cluster until its Works are gone.
    pub const CLUSTER: &str = "karmada.io/cluster-controller";
    /// Holds a PropagationPolicy until its claims are released.
    pub const POLICY: &str = "karmada.io/propagation-policy-controller";
    /// Holds a ClusterPropagationPolicy until its claims are released.
    pub const CLUSTER_POLICY: &str = "karmada.io/cluster-propagation-policy-controller";
    /// Holds a ResourceBinding until the fate of its Works is decided.
    pub const BINDING: &str = "karmada.io/binding-controller";
    /// Holds a ClusterResourceBinding until the fate of its Works is decided.
    pub const CLUSTER_BINDING: &str = "karmada.io/cluster-resource-binding-controller";
    /// Holds a Work until its objects have left the member.
    pub const WORK: &str = "karmada.io/execution-controller";
    /// Holds an agent's roles, bindings and Lease while it has objects to withdraw.
    pub const AGENT: &str = "flotilla.io/agent";
}

/// Keys of a Cluster's well-known taints.
pub mod taint {
    /// Ready is False or not yet reported.
    pub const NOT_READY: &str = "cluster.karmada.io/not-ready";
    /// Ready is Unknown.
    pub const UNREACHABLE: &str = "cluster.karmada.io/unreachable";
    /// The cluster is cordoned or, with the effect NoExecute, drained.
    pub const UNSCHEDULABLE: &str = "cluster.karmada.io/unschedulable";
}

/// Keys in the Secret that a Cluster's `secretRef` names.
pub mod secret {
    /// The bearer token for the member.
    pub const TOKEN: &str = "token";
    /// The PEM certificates that the member's serving certificate must chain to.
    pub const CA_BUNDLE: &str = "caBundle";
    /// The name to expect in the member's certificate, if not the endpoint's host.
    pub const TLS_SERVER_NAME: &str = "tlsServerName";
    /// The user name for the proxy.
    pub const PROXY_USERNAME: &str = "proxyUsername";
    /// The password for the proxy.
    pub const PROXY_PASSWORD: &str = "proxyPassword";
    /// The PEM certificates that an https proxy's certificate must chain to.
    pub const PROXY_CA_BUNDLE: &str = "proxyCABundle";
    /// Followed by a header's name: that header's value in the proxy's CONNECT request.
    pub const PROXY_HEADER_PREFIX: &str = "proxyHeader.";
    /// How soon a dead connection is replaced, such as `2m`.
    pub const LINK_TIMEOUT: &str = "linkTimeout";
}
