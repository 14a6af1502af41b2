apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}}
  placement:
    replicaScheduling:
      replicaSchedulingType: {{ .Values.scheduling }}
