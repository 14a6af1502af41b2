{{- /* The rules that span several values. values.schema.json has the others. */}}
{{- if not .Values.image }}
{{- fail "image: none is published, so give your own; hack/image.sh builds it" }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,35}$" .Release.Name) }}
{{- fail "the release's name must begin with a letter, and have at most 36 lower-case letters, digits and hyphens" }}
{{- end }}
{{- if include "hub.hasPlane" . }}
{{- range $key, $value := .Values.external }}
{{- if $value }}{{ fail (printf "external.%s: it needs mode: serve-only" $key) }}{{ end }}
{{- end }}
{{- $other := eq .Values.mode "ha" | ternary "data-single" "data-ha" }}
{{- $etcd := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-etcd" .Release.Name) }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "%s-%s-etcd-0" $other .Release.Name) }}
{{- if or $claim (and $etcd (eq (first $etcd.spec.volumeClaimTemplates).metadata.name $other)) }}
{{- fail "mode: etcd cannot change its number of members in place, and this release has data of the other mode" }}
{{- end }}
{{- $service := .Values.gateway.service }}
{{- if and .Values.gateway.hosts (eq $service.type "NodePort") (not $service.nodePort) }}
{{- fail "gateway.service.nodePort: the administrator's kubeconfig needs a fixed one" }}
{{- end }}
{{- with .Values.gateway.hosts }}
{{- if hasPrefix "*" (first .) }}{{ fail "gateway.hosts: the first goes into a kubeconfig, so it cannot be a wildcard" }}{{ end }}
{{- end }}
{{- else if .Values.restoring }}
{{- fail "restoring: with serve-only, etcd is yours to restore" }}
{{- else if not .Values.external.secretName }}
{{- fail "external.secretName: serve-only needs a Secret with the apiserver's kubeconfig" }}
{{- else if .Values.gateway.hosts }}
{{- fail "gateway.hosts: with serve-only, the names are those of your own tls.crt" }}
{{- end }}
{{- if and .Values.gateway.service.nodePort (eq .Values.gateway.service.type "ClusterIP") }}
{{- fail "gateway.service.nodePort: it needs another gateway.service.type" }}
{{- end }}
