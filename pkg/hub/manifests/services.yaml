# A MultiClusterService places a Service and overwrites the members' own, as a policy can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: multiclusterservices.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [multiclusterservices]
  matchConditions:
    - name: spec-is-written
      expression: oldObject == null || object.spec != oldObject.spec
  validations:
    - expression: authorizer.group('').resource('services').namespace(request.namespace).name(object.metadata.name).check('update').allowed()
      message: only someone who may update the Service may share it between clusters
      reason: Forbidden
---
# The hub reads the members and the Secret with its own rights, and sends both to the registry's addresses.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: resourceregistries.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [search.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [resourceregistries]
  matchConditions:
    - name: spec-is-written
      expression: oldObject == null || object.spec != oldObject.spec
  validations:
    - expression: >-
        !has(object.spec.backendStore) || !has(object.spec.backendStore.openSearch)
          || authorizer.group('*').resource('*').check('*').allowed()
      message: "spec.backendStore: only an administrator of the hub may copy the members' objects out of it"
      reason: Forbidden
