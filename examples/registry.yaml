# Has the global proxy and the search API serve the Pods and Nodes of every cluster.
apiVersion: search.karmada.io/v1alpha1
kind: ResourceRegistry
metadata:
  name: pods-and-nodes
spec:
  targetCluster: {}
  resourceSelectors:
    - {apiVersion: v1, kind: Pod}
    - {apiVersion: v1, kind: Node}
