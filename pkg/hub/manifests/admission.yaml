# The rules that a CRD cannot carry: those about the requester, about metadata, or over unbounded
# lists. Each policy gets a binding of the same name that denies.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cluster-access.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [clusters]
  # Whoever can repoint a Cluster receives its token, so must be able to read it anyway.
  variables:
    - name: changed
      expression: >-
        ['apiEndpoint', 'proxyURL', 'proxyHeader', 'insecureSkipTLSVerification', 'secretRef',
         'impersonatorSecretRef', 'syncMode'].filter(field, oldObject == null
          ? field in dyn(object.spec)
          : dyn(object.spec)[?field] != dyn(oldObject.spec)[?field])
    - name: secrets
      expression: >-
        (oldObject == null ? [object] : [object, oldObject]).map(cluster,
          ['secretRef', 'impersonatorSecretRef'].filter(field, field in dyn(cluster.spec))
            .map(field, dyn(cluster.spec)[field]))
  # An expression's budget covers two authorizer calls, so new and old Secrets are checked apart.
  validations:
    - expression: >-
        size(variables.changed) == 0 || variables.secrets[0].all(secret,
          authorizer.group('').resource('secrets').namespace(secret['namespace']).name(secret.name)
            .check('get').allowed())
      messageExpression: &needs-secrets >-
        'spec.' + variables.changed[0] + ': only a user who may read the Secrets of a Cluster may change how it is reached'
      reason: Forbidden
    - expression: >-
        size(variables.changed) == 0 || oldObject == null || variables.secrets[1].all(secret,
          authorizer.group('').resource('secrets').namespace(secret['namespace']).name(secret.name)
            .check('get').allowed())
      messageExpression: *needs-secrets
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cluster-fields.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [clusters]
  variables:
    - name: models
      expression: object.spec.?resourceModels.orValue([])
  validations:
    - expression: >-
        !has(object.spec.proxyHeader) || object.spec.proxyHeader.all(name,
          name.matches('^[-A-Za-z0-9_.]+$') && object.spec.proxyHeader[name].matches('^[ -~]*$'))
      message: "spec.proxyHeader: names must be HTTP header names, and values printable ASCII on one line"
    - expression: variables.models.all(model, variables.models.exists_one(other, other.grade == model.grade))
      message: "spec.resourceModels: each grade may appear only once"
    - expression: >-
        variables.models.all(model,
          sets.equivalent(model.ranges.map(r, r.name), variables.models[0].ranges.map(r, r.name)))
      message: "spec.resourceModels: every grade must list the same resources"
    - expression: >-
        variables.models.all(model, model.ranges.all(r,
          quantity(string(r.min)).isLessThan(quantity(string(r.max)))))
      message: "spec.resourceModels: each range's min must be below its max"
    - expression: >-
        variables.models.all(model, variables.models.all(lower,
          lower.grade >= model.grade
          || variables.models.exists(other, lower.grade < other.grade && other.grade < model.grade)
          || model.ranges.all(r, lower.ranges.all(below, below.name != r.name
            || quantity(string(below.max)).compareTo(quantity(string(r.min))) == 0))))
      message: "spec.resourceModels: each range must begin where that of the grade below ends"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: policies.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [policy.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [propagationpolicies, clusterpropagationpolicies]
  variables:
    - name: idLabel
      expression: request.kind.kind.lowerAscii() + '.karmada.io/permanent-id'
  validations:
    - expression: >-
        request.kind.kind != 'PropagationPolicy' || object.spec.resourceSelectors.all(selector,
          dyn(selector)[?'namespace'].orValue('') in ['', request.namespace])
      message: "spec.resourceSelectors: a PropagationPolicy selects only in its own namespace"
    - expression: >-
        oldObject == null || !oldObject.metadata.?labels[?variables.idLabel].hasValue()
        || object.metadata.?labels[?variables.idLabel] == oldObject.metadata.?labels[?variables.idLabel]
      messageExpression: "'metadata.labels: ' + variables.idLabel + ' cannot be changed'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bindings.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [work.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [resourcebindings, resourcebindings/status]
  validations:
    # A Role with wildcards would otherwise let a tenant place workloads past every policy.
    - expression: authorizer.group('work.karmada.io').resource('resourcebindings').check('update').allowed()
      message: only a user who may update ResourceBindings in every namespace may write one
      reason: Forbidden
    - expression: dyn(object.spec.resource)[?'namespace'].orValue('') == request.namespace
      message: "spec.resource.namespace: a ResourceBinding refers only to its own namespace"
---
# Last, because start-up waits for this policy to take effect as the sign that all have.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: works.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [work.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [works]
  validations:
    - expression: request.namespace.startsWith('karmada-es-')
      message: "metadata.namespace: a Work belongs in a cluster's execution namespace, karmada-es-NAME"
