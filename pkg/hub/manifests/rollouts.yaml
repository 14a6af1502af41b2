# The admission rules of staged rollouts. Each policy gets a binding of the same name that denies.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rollouts.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [flotilla.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [rolloutpolicies, clusterrolloutpolicies]
  variables:
    - name: scope
      expression: request.?namespace.orValue('')
    - name: mayApprove
      expression: >-
        authorizer.group('flotilla.io').resource(request.resource.resource).namespace(variables.scope)
          .name((object != null ? object : oldObject).metadata.name).check('approve').allowed()
    # Of the object, and of the old one.
    - name: notes
      expression: "[object, oldObject].map(policy, policy == null ? dyn({}) : dyn(policy.metadata.?annotations.orValue({})))"
    - name: stages
      expression: "[object, oldObject].map(policy, policy == null ? dyn([]) : dyn(policy.spec.?stages.orValue([])))"
    - name: approvals
      expression: >-
        variables.notes[0].filter(key, key.startsWith('approval.flotilla.io/')
          && variables.notes[0][?key] != variables.notes[1][?key]).map(key, variables.notes[0][key])
  validations:
    - expression: >-
        object == null || variables.scope == '' || object.spec.resourceSelectors.all(selector,
          dyn(selector)[?'namespace'].orValue('') in ['', variables.scope])
      message: "spec.resourceSelectors: a RolloutPolicy selects only in its own namespace"
    # An empty list or selector, as from a Helm value that was left out, would make the whole fleet one stage.
    - expression: >-
        variables.stages[0].map(stage, dyn(stage[?'clusters'].orValue({}))).all(rules,
          size(rules[?'clusterNames'].orValue([''])) > 0
          && (!('labelSelector' in rules) || rules.labelSelector.exists(part, size(rules.labelSelector[part]) > 0)))
      message: "spec.stages: an empty clusterNames or labelSelector would match every cluster; for that, leave it out"
    - expression: size(variables.approvals) == 0 || variables.mayApprove
      message: only a user who has the verb approve on this policy may approve a stage
      reason: Forbidden
    - expression: >-
        variables.approvals.all(approval, approval.matches('^[0-9]+/')
          && approval.substring(approval.indexOf('/') + 1) == request.userInfo.username)
      message: "metadata.annotations: an approval is REVISION/USER, and must name the user who writes it"
      reason: Forbidden
    # The last test lets the garbage collector and the namespace controller delete.
    - expression: >-
        !variables.stages[1].exists(stage, stage[?'approval'].orValue(false))
        || (variables.stages[0] == variables.stages[1] && object.spec.resourceSelectors == oldObject.spec.resourceSelectors)
        || variables.mayApprove
        || (object == null && authorizer.group('*').resource('*').namespace(variables.scope).check('delete').allowed())
      message: this policy asks for approvals, so only a user who has the verb approve on it may delete it, or change its stages or selectors
      reason: Forbidden
    - expression: >-
        variables.stages[0] == variables.stages[1] || !variables.stages[0].exists(stage, 'check' in stage)
        || authorizer.group('batch').resource('jobs').namespace(variables.scope).check('create').allowed()
      message: "spec.stages: only a user who may create Jobs may write a check"
      reason: Forbidden
---
# A Role with wildcards would otherwise let a tenant take cluster-wide overrides out of a revision.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: revisions.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [flotilla.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [rolloutrevisions, resourcesnapshots]
  validations:
    - expression: authorizer.group('work.karmada.io').resource('works').check('update').allowed()
      message: only a user who may update Works in every namespace may write a revision
      reason: Forbidden
