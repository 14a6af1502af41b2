# The kinds of the Multi-Cluster Services API. They are templates, and so are these CRDs: a policy sends them to the members.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceexports.multicluster.x-k8s.io
  annotations: {flotilla.io/default: "true"}
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ServiceExport, plural: serviceexports, singular: serviceexport, shortNames: [svcex]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: Offers the endpoints of the Service of the same name to other clusters.
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceimports.multicluster.x-k8s.io
  annotations: {flotilla.io/default: "true"}
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ServiceImport, plural: serviceimports, singular: serviceimport, shortNames: [svcim]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Makes an exported Service of the same name reachable as derived-NAME.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [type, ports]
              properties:
                type: {type: string, enum: [ClusterSetIP, Headless]}
                ports:
                  type: array
                  items:
                    type: object
                    required: [port]
                    properties:
                      name: {type: string}
                      port: {type: integer, format: int32, minimum: 1, maximum: 65535}
                      protocol: {type: string}
                      appProtocol: {type: string}
                ips: {type: array, items: {type: string}}
                sessionAffinity: {type: string}
                sessionAffinityConfig:
                  type: object
                  properties:
                    clientIP:
                      type: object
                      properties:
                        timeoutSeconds: {type: integer, format: int32}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
