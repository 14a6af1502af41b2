# Extends the built-in view, edit and admin roles. Teams write policies, and only read bindings and quotas.
# An override may hold a password, and a revision a Secret, so view reads neither.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:view
  labels:
    karmada.io/system: "true"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [policy.karmada.io]
    resources: [propagationpolicies, federatedresourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings]
    verbs: [get, list, watch]
  - apiGroups: [flotilla.io]
    resources: [rolloutpolicies]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [federatedhpas, cronfederatedhpas]
    verbs: [get, list, watch]
  - apiGroups: [networking.karmada.io, multicluster.x-k8s.io]
    resources: [multiclusterservices, multiclusteringresses, serviceexports, serviceimports]
    verbs: [get, list, watch]
  # The gateway reads these from the members.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [custom.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  # The gateway makes these for a Tenant's namespaces.
  - apiGroups: [flotilla.io]
    resources: [reports]
    resourceNames: [status, explain, drift, images]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:edit
  labels:
    karmada.io/system: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [policy.karmada.io]
    resources: [propagationpolicies, overridepolicies]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [policy.karmada.io]
    resources: [overridepolicies]
    verbs: [get, list, watch]
  - apiGroups: [flotilla.io]
    resources: [rolloutpolicies]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [flotilla.io]
    resources: [rolloutrevisions, resourcesnapshots]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [federatedhpas, cronfederatedhpas]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [networking.karmada.io, multicluster.x-k8s.io]
    resources: [multiclusterservices, multiclusteringresses, serviceexports, serviceimports]
    verbs: [create, update, patch, delete, deletecollection]
  # These may be about anything. An editor could read them through an autoscaler's status anyway.
  - apiGroups: [external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  # These can show the values of the namespace's overrides and Secrets.
  - apiGroups: [flotilla.io]
    resources: [reports]
    resourceNames: [plan, overrides]
    verbs: [create]
---
# An approval is an annotation, so it needs patch. Other edits need the right to update what the policy selects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:approver
  labels:
    karmada.io/system: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [flotilla.io]
    resources: [rolloutpolicies, clusterrolloutpolicies]
    verbs: [get, list, watch, patch, approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cluster-proxy-admin
  labels:
    karmada.io/system: "true"
rules:
  - apiGroups: [cluster.karmada.io]
    resources: [clusters/proxy]
    verbs: ["*"]
---
# Each member's own RBAC decides what a holder finds there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:search
  labels:
    karmada.io/system: "true"
rules:
  - apiGroups: [search.karmada.io]
    resources: [search, search/api, search/apis, proxying/proxy]
    verbs: [get]
---
# All that a registration token allows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:register
  labels:
    karmada.io/system: "true"
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
  # It bears the hub's ID.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [karmada-system]
    verbs: [get]
---
# Bound for each agent in its own execution namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:agent-works
  labels:
    karmada.io/system: "true"
rules:
  - apiGroups: [work.karmada.io]
    resources: [works]
    verbs: [get, list, watch]
  - apiGroups: [work.karmada.io]
    resources: [works/status]
    verbs: [patch]
