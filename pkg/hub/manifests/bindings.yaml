apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:admins
  labels:
    karmada.io/system: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "flotilla:admins"}
---
# A member lets the hub act only for users and groups that some binding names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:cluster-proxy-admin
  labels:
    karmada.io/system: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-proxy-admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:admin"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:register
  labels:
    karmada.io/system: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "flotilla:register"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:flotilla:agents"}
