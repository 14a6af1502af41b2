# What the platform team applies to the hub, once, so that the team "orders" can order PostgreSQL
# databases. Crossplane runs in the members and provisions them; the hub only carries the order.
apiVersion: v1
kind: Namespace
metadata:
  name: orders
---
# The hub needs the claim's CRD to hold an order. In real use, copy it from a member that has it:
#   flotilla promote crd postgresqlinstances.database.example.org -C member1 --auto-create-policy=false
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: postgresqlinstances.database.example.org
spec:
  group: database.example.org
  scope: Namespaced
  names: {kind: PostgreSQLInstance, plural: postgresqlinstances}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                parameters: {type: object, x-kubernetes-preserve-unknown-fields: true}
                compositeDeletePolicy: {type: string, default: Background}
                resourceRef: {type: object, x-kubernetes-preserve-unknown-fields: true}
                writeConnectionSecretToRef: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
# Only for members that have no Crossplane to install that CRD, such as the demo's.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: postgresql-crd
spec:
  resourceSelectors:
    - apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      name: postgresqlinstances.database.example.org
---
# An order chooses its cluster with a label; add a policy like this for each cluster on offer.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: databases-in-member1
  namespace: orders
spec:
  resourceSelectors:
    - apiVersion: database.example.org/v1alpha1
      kind: PostgreSQLInstance
      labelSelector:
        matchLabels: {example.org/cluster: member1}
  # The Secret that an order names gets there first.
  propagateDeps: true
  # Neither deleting nor relabelling an order drops the database; that takes a deletion in the member.
  preserveResourcesOnDeletion: true
  placement:
    clusterAffinity:
      clusterNames: [member1]
---
# The team writes orders and their Secrets, and sees where they went. It writes no policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: order-databases
  namespace: orders
rules:
  - apiGroups: [database.example.org]
    resources: [postgresqlinstances]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update, patch]
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: order-databases
  namespace: orders
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: order-databases}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: team-orders}
