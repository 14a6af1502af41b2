apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {GREETING: {{ .Values.greeting | quote }}}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {SESSION_KEY: change-me}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations: {checksum/config: {{ .Values.greeting | sha256sum | quote }}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}:{{ .Values.tag }}
          envFrom: [{configMapRef: {name: web}}, {secretRef: {name: web}}]
          ports: [{name: http, containerPort: {{ .Values.port }}}]
          resources: {requests: {cpu: 10m}}
          readinessProbe: {httpGet: {path: /, port: http}, periodSeconds: 2}
          # Requests may still arrive for a moment after the Pod starts to terminate.
          lifecycle: {preStop: {exec: {command: [sleep, "2"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  rules:
    - host: store.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: {{ .Values.minReplicas }}
  maxReplicas: 10
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  maxUnavailable: 1
