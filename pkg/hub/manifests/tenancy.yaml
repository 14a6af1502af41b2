# The rules for Tenants and FederatedResourceQuotas that a CRD cannot carry.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenants.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [flotilla.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [tenants]
  validations:
    - expression: size(object.metadata.name) <= 63
      message: "metadata.name: may have 63 characters at most"
    - expression: object.spec.namespaces.all(name, !name.startsWith('kube-') && !name.startsWith('karmada-'))
      message: "spec.namespaces: no Tenant may have a namespace that begins with kube- or karmada-"
    # As from a Helm value that was left out.
    - expression: >-
        [dyn(object.spec.clusters)].all(rules, size(rules[?'clusterNames'].orValue([''])) > 0
          && (!('labelSelector' in rules) || rules.labelSelector.exists(part, size(rules.labelSelector[part]) > 0)))
      message: "spec.clusters: an empty clusterNames or labelSelector would match every cluster; for that, write {}"
    - expression: object.spec.?groups.orValue([]).all(group, !group.name.startsWith('system:') || group.name.startsWith('system:serviceaccounts:'))
      message: "spec.groups: of the groups that begin with system:, only a namespace's ServiceAccounts may be in a Tenant"
---
# It runs once for each stored Tenant. An apiserver takes up to 30 s to find a new kind for that, and
# two claims can come at once, so the hub also gives a namespace to one Tenant alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-claims.flotilla.io
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: flotilla.io/v1alpha1, kind: Tenant}
  matchConstraints:
    resourceRules:
      - apiGroups: [flotilla.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [tenants]
  variables:
    - name: taken
      expression: >-
        object.spec.namespaces.filter(name, params.metadata.name != object.metadata.name
          && name in params.spec.namespaces && (oldObject == null || !(name in oldObject.spec.namespaces)))
  validations:
    - expression: size(variables.taken) == 0
      messageExpression: >-
        'spec.namespaces: ' + variables.taken[0] + ' belongs to the Tenant ' + params.metadata.name + '; take it out of that one first'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenants.warnings.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [flotilla.io]
        apiVersions: ["*"]
        operations: [UPDATE, DELETE]
        resources: [tenants]
  variables:
    - name: released
      expression: oldObject.spec.namespaces.filter(name, object == null || !(name in object.spec.namespaces))
  validations:
    - expression: size(variables.released) == 0
      messageExpression: >-
        'the policies in ' + variables.released.join(', ') + ' are no longer confined, and may now choose any cluster'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotas.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [policy.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [federatedresourcequotas]
  variables:
    - name: overall
      expression: dyn(object.spec.overall)
    - name: assignments
      expression: dyn(object.spec)[?'staticAssignments'].orValue([])
    - name: lists
      expression: "[variables.overall] + variables.assignments.map(own, own.hard)"
    - name: unknown
      expression: >-
        variables.overall.filter(key, format.qualifiedName().validate(key).hasValue() || !(key.contains('/')
          || key.matches('^((requests|limits)[.])?(cpu|memory|ephemeral-storage)$|^(requests[.])?hugepages-')
          || key in ['requests.storage', 'pods', 'services', 'services.nodeports', 'services.loadbalancers', 'secrets',
            'configmaps', 'persistentvolumeclaims', 'replicationcontrollers', 'resourcequotas']))
    # The margin covers the rounding of floats.
    - name: overassigned
      expression: >-
        variables.overall.filter(key,
          ([0.0] + variables.assignments.map(own, quantity(string(dyn(own.hard[?key].orValue(0)))).asApproximateFloat())).sum()
            > quantity(string(variables.overall[key])).asApproximateFloat() * 1.000000000001)
  validations:
    - expression: size(object.metadata.name) <= 63
      message: "metadata.name: may have 63 characters at most"
    - expression: size(variables.unknown) == 0
      messageExpression: "'spec.overall: ' + variables.unknown[0] + ' is no resource that a ResourceQuota can limit'"
    - expression: variables.lists.all(list, list.all(key, !string(list[key]).startsWith('-')))
      message: "spec: no amount may be negative"
    - expression: >-
        variables.lists.all(list, list.all(key,
          key.matches('(cpu|memory|storage)$|hugepages-') || quantity(string(list[key])).isInteger()))
      message: "spec: a count of objects or devices must be a whole number"
    - expression: variables.assignments.all(own, variables.assignments.exists_one(other, other.clusterName == own.clusterName))
      message: "spec.staticAssignments: each cluster may appear only once"
    - expression: variables.assignments.all(own, own.hard.all(key, key in variables.overall))
      message: "spec.staticAssignments: each resource must also be in spec.overall"
    - expression: size(variables.overassigned) == 0
      messageExpression: "'spec.staticAssignments: they add up to more ' + variables.overassigned[0] + ' than spec.overall has'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quotas.warnings.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [policy.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [federatedresourcequotas]
  variables:
    - name: unenforced
      expression: >-
        dyn(object.spec.overall).filter(key, key.matches('^(limits[.]|count/)|[.]k8s[.]io/')
          || !key.matches('^(requests[.])?(cpu$|memory$|ephemeral-storage$|pods$|hugepages-)|/'))
  validations:
    - expression: size(variables.unenforced) == 0
      messageExpression: >-
        'spec.overall: the hub cannot count ' + variables.unenforced.join(', ') + ', so only staticAssignments can limit that'
