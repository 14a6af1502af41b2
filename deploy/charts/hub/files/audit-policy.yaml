# Who changed what in the hub, and who reached which member. `flotilla up` uses this file too.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Flotilla and the apiserver themselves. The gateway's users are never in this group by default.
  - level: None
    userGroups: ["system:masters"]
  - level: None
    users:
      - system:kube-controller-manager
      - system:serviceaccount:kube-system:certificate-controller
      - system:serviceaccount:kube-system:clusterrole-aggregation-controller
      - system:serviceaccount:kube-system:generic-garbage-collector
      - system:serviceaccount:kube-system:namespace-controller
      - system:serviceaccount:kube-system:token-cleaner
      - system:serviceaccount:kube-system:ttl-after-finished-controller
  - level: None
    userGroups: ["system:karmada:agents"]
    resources:
      - {group: coordination.k8s.io}
      - {group: cluster.karmada.io, resources: [clusters/status]}
      - {group: work.karmada.io, resources: [works/status]}
  # The gateway asks this for each request to a member. The answer says whether it was allowed.
  - level: RequestResponse
    resources:
      - {group: authorization.k8s.io, resources: [selfsubjectaccessreviews]}
  - level: None
    resources:
      - {group: authentication.k8s.io, resources: [selfsubjectreviews]}
      - {group: authorization.k8s.io, resources: [selfsubjectrulesreviews]}
  - level: Metadata
    resources:
      - {group: "", resources: [secrets]}
  - level: None
    verbs: [get, list, watch]
  # These decide who may do what and where, and hold no password.
  - level: Request
    resources:
      - {group: rbac.authorization.k8s.io}
      - {group: flotilla.io, resources: [tenants]}
      - {group: policy.karmada.io, resources: [propagationpolicies, clusterpropagationpolicies, federatedresourcequotas]}
  - level: Metadata
