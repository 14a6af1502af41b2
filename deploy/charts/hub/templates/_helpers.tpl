{{/* The templates that take a list want the chart's context and then a component's name. */}}

{{- define "hub.hasPlane" }}{{ if ne .Values.mode "serve-only" }}true{{ end }}{{ end }}
{{- define "hub.replicas" }}{{ if .Values.restoring }}0{{ else }}{{ eq .Values.mode "ha" | ternary 2 1 }}{{ end }}{{ end }}
{{- define "hub.etcdMembers" }}{{ eq .Values.mode "ha" | ternary 3 1 }}{{ end }}

{{/* The names of etcd's members, separated by commas. */}}
{{- define "hub.etcdHosts" }}
{{- $hosts := list }}
{{- range until (include "hub.etcdMembers" . | int) }}
{{- $hosts = append $hosts (printf "%s-etcd-%d.%s-etcd.%s.svc" $.Release.Name . $.Release.Name $.Release.Namespace) }}
{{- end }}
{{- join "," $hosts }}
{{- end }}

{{/* One of the stock programs' images, from the mirror if there is one. */}}
{{- define "hub.image" }}
{{- $values := (first .).Values }}
{{- $image := (get $values (last .)).image }}
{{- with $values.registry }}{{ $image = printf "%s/%s" (trimSuffix "/" .) (base $image) }}{{ end }}
{{- quote $image }}
{{- end }}

{{- define "hub.selector" -}}
app.kubernetes.io/name: flotilla
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hub.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "hub.selector" . | nindent 2 }}
{{- end }}

{{/* What every Pod's spec has. */}}
{{- define "hub.pod" }}
{{- $values := (first .).Values -}}
automountServiceAccountToken: {{ eq (last .) "certificates" }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- if ne (last .) "certificates" }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "hub.selector" . | nindent 8 }}
{{- end }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "hub.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* A volume source with only the named files, of those that `flotilla certificates` issues. */}}
{{- define "hub.files" -}}
- secret:
    name: {{ (first .).Release.Name }}-certificates
    items:
      {{- range rest . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}

{{- define "hub.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hub.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "hub.selector" . | nindent 6 }}
{{- end }}
