# Extends the built-in view, edit and admin roles. Tenants write policies and only read bindings.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:view
  labels:
    karmada.io/system: "true"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [policy.karmada.io]
    resources: [propagationpolicies]
    verbs: [get, list, watch]
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings]
    verbs: [get, list, watch]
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
    resources: [propagationpolicies]
    verbs: [create, update, patch, delete, deletecollection]
