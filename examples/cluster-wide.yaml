# A cluster-scoped object on every cluster. It replaces one that a cluster already has, and stays
# there if the template is deleted.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: batch
value: -10
description: Work that can wait.
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: batch-priority
spec:
  resourceSelectors:
    - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, name: batch}
  conflictResolution: Overwrite
  preserveResourcesOnDeletion: true
