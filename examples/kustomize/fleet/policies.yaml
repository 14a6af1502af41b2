apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: orders}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: orders}
  propagateDeps: true
  placement: {}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: local-database}
spec:
  resourceSelectors:
    # kustomize adds a hash to the ConfigMap's name, so a selector by name would miss it.
    - apiVersion: v1
      kind: ConfigMap
      labelSelector:
        matchLabels: {config: orders}
  overrideRules:
    - targetCluster:
        clusterNames: [edge]
      overriders:
        plaintext:
          - {path: /data/DATABASE, operator: replace, value: db.edge.example.com}
