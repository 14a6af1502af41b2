{{- $self := list . "serve" }}
{{- $port := .Values.gateway.service.port | int }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hub.metadata" $self | nindent 2 }}
spec:
  replicas: {{ kindIs "invalid" .Values.serve.replicas | or (not (empty .Values.restoring)) | ternary (include "hub.replicas" .) .Values.serve.replicas }}
  selector:
    matchLabels:
      {{- include "hub.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hub.selector" $self | nindent 8 }}
      {{- with .Values.serve.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "hub.pod" $self | nindent 6 }}
      containers:
        - name: serve
          image: {{ .Values.image | quote }}
          command:
            - flotilla
            - serve
            - --kubeconfig=/etc/flotilla/kubeconfig
            - --apiserver-wait=10m
            - --listen=0.0.0.0:5443
            - --advertise-address=$(POD_IP):5443
            - --metrics-bind-address=0.0.0.0:9090
            {{- if include "hub.hasPlane" . }}
            - --tls-cert-file=/etc/flotilla/gateway.crt
            - --tls-private-key-file=/etc/flotilla/gateway.key
            - --tls-ca-file=/etc/flotilla/ca.crt
            - --client-ca-file=/etc/flotilla/ca.crt
            - --webhook-url=https://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:{{ $port }}
            {{- else }}
            - --tls-cert-file=/etc/flotilla/tls.crt
            - --tls-private-key-file=/etc/flotilla/tls.key
            {{- if .Values.external.frontProxy }}
            - --client-ca-file=/etc/flotilla/client-ca.crt
            {{- end }}
            {{- with .Values.external.webhookURL }}
            - {{ printf "--webhook-url=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if or (include "hub.hasPlane" .) .Values.external.frontProxy }}
            - --proxy-client-cert-file=/etc/flotilla/front-proxy.crt
            - --proxy-client-key-file=/etc/flotilla/front-proxy.key
            {{- end }}
            {{- if or (include "hub.hasPlane" .) .Values.external.webhookURL }}
            - --webhook-ca-file=/etc/flotilla/ca.crt
            {{- end }}
            {{- range .Values.serve.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if include "hub.hasPlane" . }}
            - {name: FLOTILLA_RESTORE_ID, valueFrom: {secretKeyRef: {name: {{ .Release.Name }}-keys, key: restore-id, optional: true}}}
            {{- end }}
            {{- range .Values.serve.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 5443}
            - {name: metrics, containerPort: 9090}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson .Values.serve.resources }}
          securityContext:
            {{- include "hub.confinement" . | nindent 12 }}
          volumeMounts:
            - {name: pki, mountPath: /etc/flotilla, readOnly: true}
            {{- range .Values.serve.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range .Values.serve.volumes }}
        - {{ toJson . }}
        {{- end }}
        - name: pki
          projected:
            defaultMode: 0440
            sources:
              {{- if include "hub.hasPlane" . }}
              {{- include "hub.files" (list . "ca.crt" "serve.crt" "serve.key" "gateway.crt" "gateway.key" "front-proxy.crt" "front-proxy.key") | nindent 14 }}
              - configMap:
                  name: {{ .Release.Name }}-kubeconfigs
                  items: [{key: serve, path: kubeconfig}]
              {{- else }}
              - secret: {name: {{ quote .Values.external.secretName }}}
              {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hub.selector" $self | nindent 4 }}
  {{- with .Values.gateway.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  ports:
    - name: https
      port: {{ $port }}
      targetPort: https
      {{- with .Values.gateway.service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
  selector:
    {{- include "hub.selector" $self | nindent 4 }}
---
{{ include "hub.disruptionBudget" $self }}
