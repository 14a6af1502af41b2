{{/* A namespace has room for one agent, whose Secret is flotilla-agent. So the names are fixed. */}}

{{- define "agent.selector" -}}
app.kubernetes.io/name: flotilla-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agent.metadata" -}}
name: flotilla-agent
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "agent.selector" . | nindent 2 }}
{{- end }}

{{- define "agent.container" -}}
image: {{ .Values.image | quote }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
