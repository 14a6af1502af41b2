# Sends each change to web.yaml's workload through three stages. The times are short, for the demo.
apiVersion: flotilla.io/v1alpha1
kind: RolloutPolicy
metadata:
  name: web
  namespace: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
  stages:
    - name: canary
      clusters: {clusterNames: [member1]}
      soak: 3s
    - name: europe
      clusters:
        fieldSelector:
          matchExpressions: [{key: region, operator: In, values: [eu]}]
      soak: 3s
    - name: offshore
      maxConcurrent: 1
  progressDeadline: 15s
