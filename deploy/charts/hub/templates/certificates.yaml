{{- define "hub.certificatesJob" }}
{{- $service := printf "%s.%s.svc" .Release.Name .Release.Namespace }}
{{- $outside := .Values.gateway.service }}
{{- $port := eq $outside.type "NodePort" | ternary $outside.nodePort $outside.port | int }}
{{- $url := "https://localhost:5443" }}
{{- with .Values.gateway.hosts }}
{{- $url = printf (contains ":" (first .) | ternary "https://[%s]:%d" "https://%s:%d") (first .) $port }}
{{- end -}}
template:
  metadata:
    labels:
      {{- include "hub.selector" (list . "certificates") | nindent 6 }}
  spec:
    {{- include "hub.pod" (list . "certificates") | nindent 4 }}
    serviceAccountName: {{ .Release.Name }}-certificates
    restartPolicy: OnFailure
    containers:
      - name: certificates
        image: {{ .Values.image | quote }}
        command:
          - flotilla
          - certificates
          - {{ .Release.Name | quote }}
          - --namespace={{ .Release.Namespace }}
          - {{ printf "--url=%s" $url | quote }}
          - {{ append .Values.gateway.hosts $service | join "," | printf "--gateway-hosts=%s" | quote }}
          - --apiserver-hosts={{ .Release.Name }}-apiserver.{{ .Release.Namespace }}.svc
          - --etcd-hosts={{ include "hub.etcdHosts" . }}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        securityContext:
          {{- include "hub.confinement" . | nindent 10 }}
{{- end }}

{{- if and (include "hub.hasPlane" .) (not .Values.restoring) }}
{{- $job := include "hub.certificatesJob" . }}
# No hook, so that it works the same under tools that only render the chart. The other Pods wait for its Secrets.
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so other values make another.
  name: {{ .Release.Name }}-certificates-{{ sha256sum $job | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  {{- $job | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "hub.metadata" (list . "certificates") | nindent 2 }}
spec:
  schedule: {{ .Values.renewalSchedule | quote }}
  concurrencyPolicy: Replace
  jobTemplate:
    spec:
      {{- $job | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hub.metadata" (list . "certificates") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hub.metadata" (list . "certificates") | nindent 2 }}
rules:
  # RBAC cannot limit a create by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ .Release.Name }}-keys], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ .Release.Name }}-certificates], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hub.metadata" (list . "certificates") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-certificates}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-certificates, namespace: {{ .Release.Namespace | quote }}}
---
# Each names its certificate's files, so that a renewed one is picked up.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hub.metadata" (list . "kubeconfigs") | nindent 2 }}
data:
  {{- range list "controller-manager" "serve" }}
  {{ . }}: |
    apiVersion: v1
    kind: Config
    current-context: hub
    contexts:
      - {name: hub, context: {cluster: hub, user: hub}}
    clusters:
      - name: hub
        cluster:
          server: https://{{ $.Release.Name }}-apiserver.{{ $.Release.Namespace }}.svc:6443
          certificate-authority: ca.crt
    users:
      - {name: hub, user: {client-certificate: {{ . }}.crt, client-key: {{ . }}.key}}
  {{- end }}
{{- end }}
