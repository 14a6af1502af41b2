# The rules for autoscalers that a CRD cannot carry.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: autoscalers.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [autoscaling.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [federatedhpas]
  variables:
    - name: spec
      expression: dyn(object.spec)
    - name: sources
      expression: "{'Resource': 'resource', 'ContainerResource': 'containerResource', 'Pods': 'pods', 'Object': 'object', 'External': 'external'}"
    - name: amounts
      expression: "{'Utilization': 'averageUtilization', 'Value': 'value', 'AverageValue': 'averageValue'}"
    - name: given
      expression: "dyn(has(variables.spec.metrics) ? variables.spec.metrics : [])"
    - name: metrics
      expression: dyn(variables.given.filter(metric, variables.sources[string(metric.type)] in dyn(metric)))
    - name: targets
      expression: dyn(variables.metrics.map(metric, dyn(metric[variables.sources[string(metric.type)]]).target))
  validations:
    - expression: variables.spec.scaleTargetRef[?'apiVersion'].orValue('') != ''
      message: "spec.scaleTargetRef.apiVersion: give the workload's, such as apps/v1"
    - expression: variables.spec.minReplicas <= variables.spec.maxReplicas
      message: "spec.maxReplicas: cannot be below minReplicas"
    - expression: size(variables.metrics) == size(variables.given) && variables.given.all(metric, size(metric) == 2)
      message: "spec.metrics: each needs the one source that its type names, such as resource for Resource"
    - expression: >-
        variables.metrics.all(metric, dyn(metric[variables.sources[string(metric.type)]]).target.type in ['AverageValue',
          metric.type.endsWith('Resource') ? 'Utilization' : metric.type == 'Pods' ? '' : 'Value'])
      message: "spec.metrics: a target's type is AverageValue, or Utilization for a resource, or Value for Object and External"
    - expression: variables.targets.all(target, variables.amounts[string(target.type)] in dyn(target))
      message: "spec.metrics: a target needs the amount that its type names: averageUtilization, averageValue or value"
    - expression: >-
        variables.targets.all(target, target.all(field,
          field == 'type' || quantity(string(target[field])).isGreaterThan(quantity('0'))))
      message: "spec.metrics: a target's amount must be above zero"
    - expression: >-
        variables.spec[?'behavior'].orValue({}).all(direction,
          !string(dyn(variables.spec.behavior[direction][?'tolerance'].orValue(0))).startsWith('-'))
      message: "spec.behavior: a tolerance cannot be negative"
---
# The webhook also parses each schedule and time zone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cron-autoscalers.flotilla.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [autoscaling.karmada.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [cronfederatedhpas]
  variables:
    - name: version
      expression: object.spec.scaleTargetRef.?apiVersion.orValue('')
    - name: setsBounds
      expression: variables.version.startsWith('autoscaling.karmada.io/')
  validations:
    - expression: variables.version != ''
      message: "spec.scaleTargetRef.apiVersion: give the target's, such as apps/v1"
    - expression: "!variables.setsBounds || object.spec.scaleTargetRef.kind == 'FederatedHPA'"
      message: "spec.scaleTargetRef.kind: of the autoscalers, only a FederatedHPA can be scaled"
    - expression: object.spec.rules.all(rule, object.spec.rules.exists_one(other, other.name == rule.name))
      message: "spec.rules: each name may appear only once"
    - expression: variables.setsBounds || object.spec.rules.all(rule, has(rule.targetReplicas))
      message: "spec.rules: for a workload, each needs targetReplicas"
    - expression: "!variables.setsBounds || object.spec.rules.all(rule, has(rule.targetMinReplicas) || has(rule.targetMaxReplicas))"
      message: "spec.rules: for a FederatedHPA, each needs targetMinReplicas or targetMaxReplicas"
    - expression: object.spec.rules.all(rule, !has(rule.targetMaxReplicas) || rule.?targetMinReplicas.orValue(1) <= rule.targetMaxReplicas)
      message: "spec.rules: targetMaxReplicas cannot be below targetMinReplicas"
