# What `flotilla register` starts from. It writes the Secret that the agent reads.
apiVersion: v1
kind: Secret
metadata:
  name: flotilla-agent-settings
  namespace: {{ .Release.Namespace | quote }}
data:
  proxyCA: {{ b64enc .Values.proxy.ca | quote }}
  {{- $lines := list }}
  {{- range $name, $value := .Values.proxy.headers }}
  {{- $lines = append $lines (printf "%s=%s" $name $value) }}
  {{- end }}
  proxyHeaders: {{ join "\n" $lines | b64enc | quote }}
  {{- with .Values.proxy.url }}
  proxyURL: {{ b64enc . }}
  {{- end }}
  {{- with .Values.token }}
  token: {{ b64enc . }}
  {{- end }}
