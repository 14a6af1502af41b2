# A service in two clusters that grows with its CPU load and with the length of a queue.
apiVersion: v1
kind: Namespace
metadata:
  name: search
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: search
spec:
  # No replicas here, or applying the file again would undo what the autoscaler did.
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: nginx:1.27
          resources:
            requests: {cpu: 100m}
---
apiVersion: autoscaling.karmada.io/v1alpha1
kind: FederatedHPA
metadata:
  name: api
  namespace: search
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
    - type: External
      external:
        metric: {name: queue}
        target: {type: AverageValue, averageValue: "30"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 10  # so that the demo is quick; the default is 300
---
# The demo's Pods run nothing. Each of its members reports what this ConfigMap says.
apiVersion: v1
kind: ConfigMap
metadata:
  name: simulated-load
  namespace: search
data: {cpu: 20m, queue: "0"}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: api
  namespace: search
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: api}
    - {apiVersion: v1, kind: ConfigMap, name: simulated-load}
  placement:
    clusterAffinity:
      clusterNames: [edge, ship]
    replicaScheduling:
      replicaSchedulingType: Divided
