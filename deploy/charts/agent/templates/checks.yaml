{{- /* The rules that span several values, or concern a secret, which the schema's errors would quote. */}}
{{- if not .Values.image }}
{{- fail "image: none is published, so give your own; hack/image.sh builds it" }}
{{- else if not .Values.cluster.name }}
{{- fail "cluster.name: give the name that the token was made for" }}
{{- else if not .Values.hub.address }}
{{- fail "hub.address: give the hub's HOST:PORT, as this cluster reaches it" }}
{{- else if gt (regexFind ":[0-9]+(/|$)" .Values.hub.address | trimAll ":/" | atoi) 65535 }}
{{- fail "hub.address: its port is out of range" }}
{{- end }}
{{- $proxy := .Values.proxy }}
{{- if .Values.existingSecret }}
{{- if or .Values.token $proxy.url $proxy.headers }}
{{- fail "existingSecret: it replaces token, proxy.url and proxy.headers, so leave those out" }}
{{- end }}
{{- else if not (regexMatch "^[a-z0-9]{6}[.][a-z0-9]{16}$" .Values.token) }}
{{- fail "token: give one from `flotilla token create`, which looks like abcdef.0123456789abcdef" }}
{{- else if not (regexMatch "^((https?|socks5)://[^[:space:]]+)?$" $proxy.url) }}
{{- fail "proxy.url: it must be an http, https or socks5 URL" }}
{{- else if and $proxy.headers (not (hasPrefix "http" $proxy.url)) }}
{{- fail "proxy.headers: they need an http or https proxy.url" }}
{{- else if and $proxy.ca (not (hasPrefix "https" $proxy.url)) }}
{{- fail "proxy.ca: it needs an https proxy.url" }}
{{- end }}
{{- if and $proxy.ca (not (contains "-----BEGIN CERTIFICATE-----" $proxy.ca)) }}
{{- fail "proxy.ca: it must be PEM certificates; --set-file reads them from a file" }}
{{- end }}
{{- range $name, $value := $proxy.headers }}
{{- if not (and (regexMatch "^[-A-Za-z0-9_.]+$" $name) (regexMatch "^[ -~]*$" $value)) }}
{{- fail (printf "proxy.headers.%s: it must be a header's name, with printable ASCII on one line" $name) }}
{{- end }}
{{- end }}
