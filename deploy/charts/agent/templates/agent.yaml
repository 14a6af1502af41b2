{{- $secret := .Values.existingSecret | default "flotilla-agent-settings" | quote }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agent.metadata" . | nindent 2 }}
spec:
  replicas: 1
  # Two agents would do each write twice.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "agent.selector" . | nindent 8 }}
      annotations:
        # New settings restart the Pod. With the token in it, the hash betrays no password.
        flotilla.io/settings: {{ list .Values.token .Values.proxy | toJson | sha256sum | quote }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      serviceAccountName: flotilla-agent
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      initContainers:
        - name: register
          {{- include "agent.container" . | nindent 10 }}
          command:
            - flotilla
            - register
            - {{ .Values.hub.address | quote }}
            - --init
            - --namespace={{ .Release.Namespace }}
            - --cluster-name={{ .Values.cluster.name }}
            - --proxy-header=@/etc/flotilla/proxyHeaders
            {{- $flags := dict
              "cluster-provider" .Values.cluster.provider
              "cluster-region" .Values.cluster.region
              "cluster-zones" (join "," .Values.cluster.zones)
              "namespaces" (join "," .Values.namespaces)
              "discovery-token-ca-cert-hash" (join "," .Values.hub.caHashes)
              "tls-server-name" .Values.hub.tlsServerName
              "link-timeout" .Values.hub.linkTimeout
              "proxy-ca" (empty .Values.proxy.ca | ternary "" "/etc/flotilla/proxyCA") }}
            {{- range $flag, $value := $flags }}
            {{- with $value }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
          env:
            - {name: FLOTILLA_TOKEN, valueFrom: {secretKeyRef: {name: {{ $secret }}, key: token}}}
            - {name: FLOTILLA_PROXY_URL, valueFrom: {secretKeyRef: {name: {{ $secret }}, key: proxyURL, optional: true}}}
          volumeMounts:
            - {name: settings, mountPath: /etc/flotilla, readOnly: true}
      containers:
        - name: agent
          {{- include "agent.container" . | nindent 10 }}
          command:
            - flotilla
            - agent
            - --namespace={{ .Release.Namespace }}
            - --metrics-bind-address=0.0.0.0:9090
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: probes, containerPort: 9090}
          livenessProbe: {httpGet: {path: /livez, port: probes}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: probes}, timeoutSeconds: 5}
      volumes:
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: flotilla-agent-settings}
              {{- with .Values.existingSecret }}
              # Of two files with one name, the later counts.
              - secret: {name: {{ quote . }}}
              {{- end }}
---
# A lone agent must not block a node's drain.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "agent.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
