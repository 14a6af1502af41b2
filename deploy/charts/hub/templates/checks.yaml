{{- /* The rules that span several values. values.schema.json has the others. */}}
{{- if not .Values.image }}
{{- fail "image: none is published, so give your own; deploy/Dockerfile builds it" }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,35}$" .Release.Name) }}
{{- fail "the release's name must begin with a letter, and have at most 36 lower-case letters, digits and hyphens" }}
{{- end }}
{{- if include "hub.hasPlane" . }}
{{- range $key, $value := .Values.external }}
{{- if $value }}{{ fail (printf "external.%s: it needs mode: serve-only" $key) }}{{ end }}
{{- end }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-etcd" .Release.Name) }}
{{- if ne (get (first .spec.volumeClaimTemplates).metadata.labels "flotilla.io/mode") $.Values.mode }}
{{- fail "mode: etcd cannot change its number of members in place" }}
{{- end }}
{{- end }}
{{- with .Values.gateway.hosts }}
{{- if hasPrefix "*" (first .) }}{{ fail "gateway.hosts: the first goes into a kubeconfig, so it cannot be a wildcard" }}{{ end }}
{{- end }}
{{- else if not .Values.external.secretName }}
{{- fail "external.secretName: serve-only needs a Secret with the apiserver's kubeconfig" }}
{{- else if .Values.gateway.hosts }}
{{- fail "gateway.hosts: with serve-only, the names are those of your own tls.crt" }}
{{- end }}
