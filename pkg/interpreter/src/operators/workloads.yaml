# Workloads and add-ons that an operator in the member runs. The fields are those of rules.yaml.

# OpenKruise.
- groups: [apps.kruise.io]
  kinds: [CloneSet, StatefulSet, UnitedDeployment]
  replicas: {field: replicas, default: 1}
  podFields: [spec.template.spec, spec.template.*Template.spec.template.spec]
  summed: [replicas, "*Replicas", subsetReplicas.*]

- groups: [apps.kruise.io]
  kinds: [CloneSet, StatefulSet, UnitedDeployment]
  with: spec.**.volumeClaimTemplates
  stateful: true

- groups: [apps.kruise.io]
  kinds: [DaemonSet]
  podFields: [spec.template.spec]
  summed: ["*NumberScheduled", "number*"]

- groups: [apps.kruise.io]
  kinds: [BroadcastJob]
  # Without the field there is no limit, so none is written.
  replicas: {field: parallelism}
  podFields: [spec.template.spec]
  summed: [desired, active, succeeded, failed]
  earliest: [startTime]
  latest: [completionTime]

- groups: [apps.kruise.io]
  kinds: [AdvancedCronJob]
  podFields: [spec.template.*Template.spec.template.spec]
  joined: [active]
  latest: [lastScheduleTime]

- groups: [apps.kruise.io]
  kinds: [SidecarSet]
  # It is cluster-scoped, so what it names is found only if it is for one namespace.
  podFields: [spec]
  namespaceAt: spec.namespace
  summed: ["*Pods"]

# Argo Workflows.
- groups: [argoproj.io]
  kinds: [Workflow]
  replicas: {field: parallelism}

- groups: [argoproj.io]
  kinds: [Workflow, WorkflowTemplate, CronWorkflow]
  podFields: [spec, spec.workflowSpec, spec.**.executor, spec.**.templates]
  inputs:
    - {kind: Secret, at: [spec.**.secretKeyRef, spec.**.envFrom.secretRef, spec.**.artifacts.**.*Secret]}
    - {kind: ConfigMap, at: [spec.**.configMapKeyRef, spec.**.envFrom.configMapRef, spec.**.artifactRepositoryRef.configMap]}

# WorkflowTemplates may refer to each other, which dependencies may not.
- groups: [argoproj.io]
  kinds: [Workflow, CronWorkflow]
  inputs:
    - {apiVersion: own, kind: WorkflowTemplate, at: [spec.**.workflowTemplateRef, spec.**.templateRef]}

# Flux.
- groups: [kustomize.toolkit.fluxcd.io, helm.toolkit.fluxcd.io, source.toolkit.fluxcd.io]
  awaitsStatus: true
  podFields: [spec]
  inputs:
    # A release's values may be of any shape, so no pattern here goes to any depth.
    - {kind: Secret, at: [spec.*ecretRef, spec.verify.secretRef, spec.sts.*ecretRef, spec.decryption.secretRef, spec.kubeConfig.secretRef, spec.chart.spec.verify.secretRef]}
    - {kind: ConfigMap, at: [spec.valuesFrom, spec.postBuild.substituteFrom, spec.kubeConfig.configMapRef]}
    - {apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, at: [spec.sourceRef, spec.chartRef, spec.chart.spec.sourceRef, spec.include.repository]}
  summed: [failures, installFailures, upgradeFailures]

# A source's finalizer guards only a cache.
- groups: [source.toolkit.fluxcd.io]
  stateless: true

# Kyverno.
- groups: [kyverno.io]
  kinds: [Policy, ClusterPolicy]
  awaitsStatus: true
  summed: [rulecount.*]

# Flink.
- groups: [flink.apache.org]
  kinds: [FlinkDeployment]
  podFields: [spec.podTemplate.spec, spec.*Manager.podTemplate.spec, spec]

# Spark.
- groups: [sparkoperator.k8s.io]
  kinds: [SparkApplication]
  podFields: [spec, spec.driver, spec.executor, spec.*.template.spec]
  inputs:
    - {kind: Secret, at: [spec.imagePullSecrets, spec.*.secrets, spec.**.secretKeyRef, spec.**.envFrom.secretRef]}
    - {kind: ConfigMap, at: [spec.sparkConfigMap, spec.hadoopConfigMap, spec.*.configMaps, spec.**.configMapKeyRef, spec.**.envFrom.configMapRef]}
  summed: [executionAttempts, submissionAttempts]
  latest: [lastSubmissionAttemptTime, terminationTime]

# KubeRay.
- groups: [ray.io]
  kinds: [RayCluster, RayJob, RayService]
  awaitsStatus: true
  podFields: [spec.**.headGroupSpec.template.spec, spec.**.workerGroupSpecs.template.spec, spec.submitterPodTemplate.spec]
  inputs:
    - {kind: Secret, at: [spec.**.gcsFaultToleranceOptions.*.valueFrom.secretKeyRef]}
  summed: ["*WorkerReplicas", desiredCPU, desiredMemory, desiredGPU, desiredTPU, numServeEndpoints, succeeded, failed]
  earliest: [startTime]
  latest: [endTime]

# Kubeflow.
- groups: [kubeflow.org]
  kinds: [Notebook]
  podFields: [spec.template.spec]
  summed: [readyReplicas]

- groups: [kubeflow.org]
  kinds: [PyTorchJob, TFJob, MPIJob]
  podFields: [spec.*ReplicaSpecs.*.template.spec]
  summed: [replicaStatuses.*.active, replicaStatuses.*.succeeded, replicaStatuses.*.failed]
  earliest: [startTime]
  latest: [completionTime]

# Volcano.
- groups: [batch.volcano.sh]
  kinds: [Job]
  awaitsStatus: true
  podFields: [spec.tasks.template.spec]
  inputs:
    - {kind: PersistentVolumeClaim, at: [spec.volumes.volumeClaimName]}
  summed: [minAvailable, pending, running, succeeded, failed, terminating, unknown, taskStatusCount.*.phase.*]
