# Exports the Service of shared-service.yaml from member1, and imports it into member2 as derived-invoices.
apiVersion: v1
kind: Namespace
metadata:
  name: billing
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: multicluster-crds
spec:
  resourceSelectors:
    - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: serviceexports.multicluster.x-k8s.io}
    - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: serviceimports.multicluster.x-k8s.io}
  placement: {}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata:
  name: invoices
  namespace: billing
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: export-invoices
  namespace: billing
spec:
  resourceSelectors:
    - {apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceExport, name: invoices}
  placement:
    clusterAffinity:
      clusterNames: [member1]
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata:
  name: invoices
  namespace: billing
spec:
  type: ClusterSetIP
  ports:
    - port: 80
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: import-invoices
  namespace: billing
spec:
  resourceSelectors:
    - {apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, name: invoices}
  placement:
    clusterAffinity:
      clusterNames: [member2]
