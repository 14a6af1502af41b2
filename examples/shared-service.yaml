# Pods in member1 and ship, and clients in edge, which call the Service by its usual name.
apiVersion: v1
kind: Namespace
metadata:
  name: billing
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: invoices
  namespace: billing
spec:
  replicas: 2
  selector:
    matchLabels: {app: invoices}
  template:
    metadata:
      labels: {app: invoices}
    spec:
      containers:
        - name: invoices
          image: nginx:1.27
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: invoices
  namespace: billing
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: invoices}
  placement:
    clusterAffinity:
      clusterNames: [member1, ship]
---
apiVersion: v1
kind: Service
metadata:
  name: invoices
  namespace: billing
spec:
  selector: {app: invoices}
  ports:
    - port: 80
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata:
  name: invoices
  namespace: billing
spec:
  types: [CrossCluster]
  providerClusters: [{name: member1}, {name: ship}]
  consumerClusters: [{name: edge}]
