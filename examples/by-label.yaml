# One policy for many objects: each ConfigMap with the label `send-to: edge` goes to every cluster
# with the label `tier: edge`. Try `kubectl label cluster edge tier=edge`.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: edge-settings
  namespace: default
spec:
  resourceSelectors:
    - apiVersion: v1
      kind: ConfigMap
      labelSelector:
        matchLabels: {send-to: edge}
  placement:
    clusterAffinity:
      labelSelector:
        matchLabels: {tier: edge}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sensor-settings
  namespace: default
  labels: {send-to: edge}
data:
  interval: 30s
