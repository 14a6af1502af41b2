# The rules that a CRD cannot carry: those about the requester, about metadata, or over unbounded
# lists. Each policy gets a binding of the same name that denies, or that warns if the name says so.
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
    # A Pull cluster has no Secrets to guard it, and in Push mode its Works would go anywhere.
    - expression: >-
        oldObject == null || oldObject.spec.syncMode != 'Pull' || object.spec.syncMode == 'Pull'
        || authorizer.group('').resource('secrets').namespace('kube-system').check('create').allowed()
      message: "spec.syncMode: only a user who may create registration tokens may take a Cluster out of Pull mode"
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
    - name: options
      expression: object.metadata.?annotations.orValue({})
    - name: placement
      expression: dyn(object.spec)[?'placement'].orValue({})
    - name: groups
      expression: variables.placement[?'clusterAffinities'].orValue([])
    - name: overflowing
      expression: variables.groups.filter(group, size(group[?'overflowAffinities'].orValue([])) > 0)
    - name: spreads
      expression: variables.placement[?'spreadConstraints'].orValue([])
    - name: spreadFields
      expression: >-
        variables.spreads.filter(spread, spread[?'spreadByLabel'].orValue('') == '')
          .map(spread, spread[?'spreadByField'].orValue('cluster'))
  validations:
    - expression: >-
        request.kind.kind != 'PropagationPolicy' || object.spec.resourceSelectors.all(selector,
          dyn(selector)[?'namespace'].orValue('') in ['', request.namespace])
      message: "spec.resourceSelectors: a PropagationPolicy selects only in its own namespace"
    - expression: >-
        oldObject == null || !oldObject.metadata.?labels[?variables.idLabel].hasValue()
        || object.metadata.?labels[?variables.idLabel] == oldObject.metadata.?labels[?variables.idLabel]
      messageExpression: "'metadata.labels: ' + variables.idLabel + ' cannot be changed'"
    - expression: >-
        object.spec.preemption != 'Always'
        || object.spec.resourceSelectors.all(selector, selector.?name.orValue('') != '')
      message: "spec.resourceSelectors: with preemption Always, each selector needs a name"
    - expression: >-
        variables.groups.all(group,
          variables.groups.exists_one(other, other.affinityName == group.affinityName))
      message: "spec.placement.clusterAffinities: each affinityName may appear only once"
    - expression: >-
        variables.overflowing.all(group, group.overflowAffinities.all(tier,
          tier.affinityName != group.affinityName
          && group.overflowAffinities.exists_one(other, other.affinityName == tier.affinityName)))
      message: "spec.placement.clusterAffinities: a group and its overflowAffinities need names of their own"
    - expression: >-
        variables.overflowing.all(group,
          ['labelSelector', 'fieldSelector', 'clusterNames', 'exclude'].exists(rule, rule in group))
      message: "spec.placement.clusterAffinities: a group that selects every cluster has nowhere to overflow to"
    - expression: >-
        size(variables.overflowing) == 0 || ('replicaScheduling' in variables.placement
          && [variables.placement.replicaScheduling].all(it, it.replicaSchedulingType == 'Divided'
            && (it[?'replicaDivisionPreference'].orValue('') == 'Aggregated'
              || 'dynamicWeight' in it[?'weightPreference'].orValue({}))))
      message: "spec.placement.clusterAffinities: overflowAffinities need replicas Divided by dynamicWeight or Aggregated"
    - expression: >-
        variables.spreads.all(spread,
          !('spreadByField' in spread) || spread[?'spreadByLabel'].orValue('') == '')
      message: "spec.placement.spreadConstraints: give spreadByField or spreadByLabel, not both"
    - expression: >-
        variables.spreads.all(spread,
          spread[?'maxGroups'].orValue(0) == 0 || spread.maxGroups >= spread[?'minGroups'].orValue(0))
      message: "spec.placement.spreadConstraints: maxGroups cannot be below minGroups"
    - expression: >-
        variables.spreadFields.all(field, variables.spreadFields.exists_one(other, other == field))
      message: "spec.placement.spreadConstraints: each spreadByField may appear only once"
    - expression: size(variables.spreadFields) == 0 || 'cluster' in variables.spreadFields
      message: "spec.placement.spreadConstraints: spreading by region, zone or provider needs a constraint by cluster too"
    - expression: >-
        [variables.placement[?'workloadAffinity'].orValue({})].all(it,
          !('affinity' in it && 'antiAffinity' in it) || it.affinity != it.antiAffinity)
      message: "spec.placement.workloadAffinity: affinity and antiAffinity cannot group by the same label"
    - expression: variables.options[?'flotilla.io/failback-after'].orValue('0s').matches('^([0-9]{1,6}[smhd]){1,4}$')
      message: "metadata.annotations: flotilla.io/failback-after must be a duration, such as 90s, 10m or 1h30m"
    - expression: variables.options[?'flotilla.io/move-stateful'].orValue('true') in ['true', 'false']
      message: "metadata.annotations: flotilla.io/move-stateful must be 'true' or 'false'"
    - expression: variables.options[?'flotilla.io/min-replicas-per-cluster'].orValue('0').matches('^[0-9]{1,6}$')
      message: "metadata.annotations: flotilla.io/min-replicas-per-cluster must be a whole number, such as '2'"
    - expression: variables.options[?'flotilla.io/preempt-lower-priority'].orValue('true') in ['true', 'false']
      message: "metadata.annotations: flotilla.io/preempt-lower-priority must be 'true' or 'false'"
    - expression: variables.options[?'flotilla.io/preempt-lower-priority'].orValue('') != 'true' || has(object.spec.schedulePriority)
      message: "spec.schedulePriority: flotilla.io/preempt-lower-priority needs a priority class"
    - expression: variables.options[?'flotilla.io/drift'].orValue('repair') in ['repair', 'report']
      message: "metadata.annotations: flotilla.io/drift must be repair or report"
    - expression: >-
        variables.options[?'flotilla.io/drift-ignore'].orValue('/spec').split(',')
          .all(path, path.trim().matches('^(/([^~/ ]|~[01])+)+$'))
      message: "metadata.annotations: flotilla.io/drift-ignore must be JSON pointers joined by commas, such as /spec/replicas"
---
# An unknown option may be a later release's, so it is not refused.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: options.warnings.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [policy.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [propagationpolicies, clusterpropagationpolicies, overridepolicies, clusteroverridepolicies]
  variables:
    - name: known
      expression: >-
        request.kind.kind.endsWith('OverridePolicy')
          ? ['secret', 'variables']
          : ['drift', 'drift-ignore', 'failback-after', 'min-replicas-per-cluster', 'move-stateful', 'preempt-lower-priority']
    - name: unknown
      expression: >-
        object.metadata.?annotations.orValue({})
          .filter(key, key.startsWith('flotilla.io/') && !(key.split('/')[1] in variables.known + ['helm-release']))
  validations:
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        'the annotation ' + variables.unknown[0] + ' has no effect; this kind takes ' + variables.known.join(', ')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: overrides.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [policy.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [overridepolicies, clusteroverridepolicies]
  variables:
    - name: spec
      expression: dyn(object.spec)
    - name: overriders
      expression: variables.spec[?'overrideRules'].orValue([]).map(rule, rule.overriders)
    # Its namespace and name, or nothing.
    - name: secret
      expression: >-
        !object.metadata.?annotations[?'flotilla.io/secret'].hasValue() ? []
          : ((request.kind.kind == 'OverridePolicy' ? request.namespace + '/' : '')
            + object.metadata.annotations['flotilla.io/secret']).split('/')
    - name: hasVariables
      expression: >-
        object.metadata.?annotations[?'flotilla.io/variables'].orValue('') == 'true' || size(variables.secret) > 0
  validations:
    - expression: size(variables.secret) == 0 || (size(variables.secret) == 2 && !('' in variables.secret))
      message: "metadata.annotations: flotilla.io/secret must be NAME in an OverridePolicy, and NAMESPACE/NAME in a ClusterOverridePolicy"
    - expression: >-
        size(variables.secret) != 2
        || (oldObject != null && object.spec == oldObject.spec
          && object.metadata.?annotations[?'flotilla.io/secret'] == oldObject.metadata.?annotations[?'flotilla.io/secret'])
        || authorizer.group('').resource('secrets').namespace(variables.secret[0]).name(variables.secret[1])
          .check('get').allowed()
      message: "metadata.annotations: only a user who may read the Secret in flotilla.io/secret may write a policy that takes values from it"
      reason: Forbidden
    - expression: >-
        request.kind.kind != 'OverridePolicy' || variables.spec[?'resourceSelectors'].orValue([])
          .all(selector, selector[?'namespace'].orValue('') in ['', request.namespace])
      message: "spec.resourceSelectors: an OverridePolicy selects only in its own namespace"
    - expression: >-
        size(variables.overriders) == 0
        || (!('targetCluster' in variables.spec) && size(variables.spec[?'overriders'].orValue({})) == 0)
      message: "spec.overrideRules: cannot be set together with targetCluster or overriders"
    - expression: >-
        variables.hasVariables || variables.overriders.all(it,
          (it[?'labelsOverrider'].orValue([]) + it[?'annotationsOverrider'].orValue([]))
            .all(edit, edit.value.all(key, !format.qualifiedName().validate(key).hasValue())))
      message: "spec.overrideRules: a labelsOverrider or annotationsOverrider has an invalid key"
    - expression: >-
        variables.hasVariables || variables.overriders.all(it, it[?'labelsOverrider'].orValue([])
          .all(edit, edit.value.all(key, !format.labelValue().validate(edit.value[key]).hasValue())))
      message: "spec.overrideRules: a labelsOverrider has a value that no label may have; variables need the annotation flotilla.io/variables: 'true'"
    - expression: >-
        variables.overriders.all(it, it[?'fieldOverrider'].orValue([]).all(field,
          (size(field[?'json'].orValue([])) == 0) != (size(field[?'yaml'].orValue([])) == 0)))
      message: "spec.overrideRules: a fieldOverrider needs either json or yaml"
    - expression: >-
        variables.overriders.all(it, it[?'fieldOverrider'].orValue([]).all(field,
          dyn(field[?'json'].orValue([]) + field[?'yaml'].orValue([]))
            .all(edit, ('value' in edit) == (edit.operator != 'remove'))))
      message: "spec.overrideRules: in a fieldOverrider, add and replace need a value, and remove takes none"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: deletion-protection.flotilla.io
spec:
  matchConstraints:
    objectSelector:
      matchLabels:
        resourcetemplate.karmada.io/deletion-protected: Always
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: ["*"]
  validations:
    # Clients match on the first four words.
    - expression: "false"
      message: "This resource is protected: to delete it, first remove its label resourcetemplate.karmada.io/deletion-protected"
      reason: Forbidden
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: agent-requests.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [certificatesigningrequests]
  variables:
    - name: user
      expression: request.userInfo.username
    - name: isAgent
      expression: variables.user.startsWith('system:karmada:agent:')
    - name: hasToken
      expression: "'system:bootstrappers:flotilla:agents' in request.userInfo.?groups.orValue([])"
  # So that neither can take the name of another agent's renewal, and an agent has one at most.
  validations:
    - expression: "!variables.isAgent || object.metadata.name == 'flotilla-agent-' + variables.user.split(':')[3]"
      message: "metadata.name: an agent's certificate request is named flotilla-agent-CLUSTER"
      reason: Forbidden
    - expression: "!variables.hasToken || object.metadata.name.startsWith('flotilla-register-')"
      message: "metadata.name: a registration's certificate request is named flotilla-register-ID"
      reason: Forbidden
    - expression: "!(variables.isAgent || variables.hasToken) || object.spec.signerName == 'kubernetes.io/kube-apiserver-client'"
      message: "spec.signerName: an agent's certificate is signed by kubernetes.io/kube-apiserver-client"
      reason: Forbidden
---
# The hub places a pending release's hooks with the rights of the user whom its Secret names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: helm-releases.flotilla.io
spec:
  matchConstraints:
    objectSelector:
      matchLabels:
        owner: helm
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [secrets]
  variables:
    # Whether the object is pending, and whether the old one was.
    - name: pending
      expression: >-
        [object, oldObject].map(it, it != null && it.metadata.?labels[?'owner'].orValue('') == 'helm'
          && it.metadata.?labels[?'status'].orValue('') in ['pending-install', 'pending-upgrade', 'pending-rollback', 'uninstalling'])
    - name: notes
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        !variables.pending[0] || !('flotilla.io/user' in variables.notes)
        || (variables.notes['flotilla.io/user'] == request.userInfo.username
          && variables.notes[?'flotilla.io/groups'].orValue('').split('\n') == request.userInfo.?groups.orValue(['']))
        || (variables.pending[1] && object.?data == oldObject.?data && ['flotilla.io/user', 'flotilla.io/groups']
          .all(key, variables.notes[?key] == oldObject.metadata.?annotations[?key]))
      message: "metadata.annotations: flotilla.io/user and flotilla.io/groups must name the user who writes a pending release"
      reason: Forbidden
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
