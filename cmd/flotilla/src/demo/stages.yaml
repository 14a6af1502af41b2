apiVersion: flotilla.io/v1alpha1
kind: RolloutPolicy
metadata: {name: checkout, namespace: payments}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: checkout}]
  stages:
    - name: staging
      clusters:
        labelSelector:
          matchLabels: {env: staging}
    - name: europe
      clusters:
        fieldSelector:
          matchExpressions: [{key: region, operator: In, values: [eu]}]
      approval: true
      soak: 10s
    - name: offshore
      maxConcurrent: 1
