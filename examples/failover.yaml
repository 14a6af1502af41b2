# A Deployment that prefers member1, leaves it two minutes into an outage, and returns once member1
# has been stable for ten.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterTaintPolicy
metadata:
  name: down
spec:
  targetClusters:
    clusterNames: [member1, member2]
  addOnConditions:
    - {conditionType: Ready, operator: NotIn, statusValues: ["True"]}
  removeOnConditions:
    - {conditionType: Ready, operator: In, statusValues: ["True"]}
  taints:
    - {key: example.com/down, effect: NoExecute}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: checkout
  namespace: default
  annotations:
    flotilla.io/failback-after: 10m
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: checkout}
  propagateDeps: true
  placement:
    clusterAffinities:
      - {affinityName: primary, clusterNames: [member1]}
      - {affinityName: backup, clusterNames: [member2]}
    clusterTolerations:
      - {key: example.com/down, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - {name: app, image: "nginx:1.27"}
