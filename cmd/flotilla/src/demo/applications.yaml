# A team with a quota, and its three applications.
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
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: payments}
spec:
  replicas: 1
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: checkout
          image: registry.example/checkout:2.3.1
          envFrom: [configMapRef: {name: checkout-settings}]
          resources:
            requests: {cpu: "6", memory: 16Gi}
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
metadata: {name: checkout, namespace: payments}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: checkout}]
  propagateDeps: true
  placement: {}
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
