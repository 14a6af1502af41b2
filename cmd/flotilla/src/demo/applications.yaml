# A team with a quota, and all that it runs besides checkout.yaml.
apiVersion: v1
kind: Namespace
metadata: {name: payments}
---
apiVersion: flotilla.io/v1alpha1
kind: Tenant
metadata: {name: payments}
spec:
  namespaces: [payments]
  clusters: {clusterNames: [member1, member2, edge, ship]}
  groups:
    - {name: team-payments, role: admin}
    - {name: support, role: view}
---
apiVersion: policy.karmada.io/v1alpha1
kind: FederatedResourceQuota
metadata: {name: payments, namespace: payments}
spec:
  overall: {cpu: "100", memory: 400Gi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: checkout-settings, namespace: payments}
data: {mode: online}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: settings, namespace: payments}
spec:
  resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: checkout-settings}]
  placement: {}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger, namespace: payments}
spec:
  replicas: 3
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      containers:
        - name: ledger
          image: registry.example/ledger:5.0.2
          resources:
            requests: {cpu: "12", memory: 48Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: terminal, namespace: payments}
spec:
  replicas: 1
  selector:
    matchLabels: {app: terminal}
  template:
    metadata:
      labels: {app: terminal}
    spec:
      containers:
        - name: terminal
          image: registry.example/terminal:1.9.0
          env: [{name: UPLOAD_PERIOD, value: 1m}]
          resources:
            requests: {cpu: "4", memory: 8Gi}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: ledger, namespace: payments}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: ledger}]
  placement:
    clusterAffinity:
      fieldSelector:
        matchExpressions: [{key: region, operator: In, values: [eu]}]
    replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: terminal, namespace: payments}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: terminal}]
  placement:
    clusterAffinity:
      fieldSelector:
        matchExpressions: [{key: region, operator: In, values: [offshore]}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: satellite-link, namespace: payments}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: terminal}]
  overrideRules:
    - targetCluster: {clusterNames: [ship]}
      overriders:
        plaintext: [{operator: replace, path: /spec/template/spec/containers/0/env/0/value, value: 6h}]
