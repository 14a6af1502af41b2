# What hack/upgrade-fixture.sh gives the earlier hub. Each object stands for one way of rendering.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {page: <b>hello</b>}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: shop}
stringData: {password: placeholder}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: nginx:1
          ports: [{name: http, containerPort: 80}]
          resources: {requests: {cpu: 10m}}
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: login}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: repeats, namespace: shop}
spec:
  selector: {matchLabels: {app: repeats}}
  template:
    metadata: {labels: {app: repeats}}
    spec:
      containers:
        - name: app
          image: nginx:1
          env: [{name: A, value: x}, {name: B, value: $(A)}, {name: A, value: "$(A):y"}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database, namespace: shop}
spec:
  serviceName: database
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      containers: [{name: app, image: "postgres:17"}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: shop}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers: [{name: app, image: "logs:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: solo, namespace: shop}
spec:
  containers: [{name: app, image: "nginx:1"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: finished, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: "report:1"}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: shop}
spec:
  schedule: 0 3 * * *
  suspend: true
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: app, image: "report:1"}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: database, namespace: shop}
spec: {clusterIP: None, selector: {app: database}, ports: [{port: 5432}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: uploads, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.org}
spec:
  group: example.org
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata: {name: widgets}
spec:
  target: {apiVersion: example.org/v1, kind: Widget}
  customizations:
    healthInterpretation: {luaScript: function InterpretHealth(widget) return widget.spec.size > 0 end}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: password, namespace: shop}
spec:
  resourceSelectors: [{apiVersion: v1, kind: Secret, name: login}]
  overrideRules:
    - overriders:
        plaintext: [{path: /data/password, operator: replace, value: aHVudGVyMg==}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterOverridePolicy
metadata:
  name: mirror
  annotations: {flotilla.io/variables: "true"}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]
  overrideRules:
    - overriders:
        imageOverrider: [{component: Registry, operator: replace, value: "${cluster.name}.example.com"}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: widgets}
spec:
  resourceSelectors:
    - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: widgets.example.org}
    - {apiVersion: example.org/v1, kind: Widget}
  placement: {}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: divided, namespace: shop}
spec:
  propagateDeps: true
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: batch/v1, kind: Job}
    - {apiVersion: batch/v1, kind: CronJob}
  placement:
    replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: duplicated, namespace: shop}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: DaemonSet}
    - {apiVersion: v1, kind: Pod}
    - {apiVersion: v1, kind: Service}
    - {apiVersion: v1, kind: PersistentVolumeClaim}
  placement:
    clusterAffinity: {clusterNames: [member]}
