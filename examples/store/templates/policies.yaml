apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: store}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: v1, kind: Service}
    - {apiVersion: networking.k8s.io/v1, kind: Ingress}
    - {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}
    - {apiVersion: policy/v1, kind: PodDisruptionBudget}
    - {apiVersion: batch/v1, kind: CronJob}
    - {apiVersion: batch/v1, kind: Job, name: migrate}
  propagateDeps: true
  placement:
    replicaScheduling: {replicaSchedulingType: Divided}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: mirror}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
  overrideRules:
    - targetCluster:
        clusterNames: [{{ .Values.mirror.cluster }}]
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: {{ .Values.mirror.registry | quote }}}
