# admission/authors.rs adds the variable `plurals`, and a validation for each entry of `left0`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: authors.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [policy.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [propagationpolicies, clusterpropagationpolicies, overridepolicies, clusteroverridepolicies]
      - apiGroups: [flotilla.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [rolloutpolicies, clusterrolloutpolicies]
  matchConditions:
    - name: changes-what-it-does
      expression: >-
        request.operation != 'UPDATE' || object.spec != oldObject.spec
        || [object, oldObject].exists(policy, policy.metadata.?annotations.orValue({}).exists(key,
          key.startsWith('flotilla.io/')
          && object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
    # This also lets the garbage collector and the namespace controller delete.
    - name: lacks-the-right-to-everything
      expression: >-
        !authorizer.group('*').resource('*').namespace(request.?namespace.orValue(''))
          .check(request.operation == 'DELETE' ? 'delete' : 'update').allowed()
  variables:
    - name: verb
      expression: "request.operation == 'DELETE' ? 'delete' : 'update'"
    - name: act
      expression: "request.operation == 'DELETE' ? 'delete' : 'write'"
    - name: scope
      expression: request.?namespace.orValue('')
    # What an override without selectors counts as selecting.
    - name: everything
      expression: >-
        variables.scope == '' ? [{'apiVersion': '*/*', 'kind': '*'}]
          : [{'apiVersion': 'v1', 'kind': 'Secret'}, {'apiVersion': 'apps/v1', 'kind': 'Deployment'}]
    # Of both versions, since taking a selector away changes copies too.
    - name: selectors
      expression: >-
        [object, oldObject].map(policy, policy == null ? dyn([])
          : size(policy.spec.?resourceSelectors.orValue([])) == 0 ? dyn(variables.everything)
          : dyn(policy.spec.resourceSelectors))
    # The group, resource and namespace of each selector.
    - name: left0
      expression: >-
        (variables.selectors[0] + variables.selectors[1]).map(selector,
          [selector.apiVersion.contains('/') ? selector.apiVersion.split('/')[0] : ''].map(group, [
            string(group),
            string(dyn(variables.plurals)[?(group + '/' + selector.kind)]
              .orValue(selector.kind == '*' ? '*' : selector.kind.lowerAscii() + 's')),
            string(variables.scope != '' ? variables.scope : selector[?'namespace'].orValue(''))
          ])[0])
