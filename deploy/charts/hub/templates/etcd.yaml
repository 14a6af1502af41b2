{{- if include "hub.hasPlane" . }}
{{- $self := list . "etcd" }}
{{- $own := printf "$(POD_NAME).%s-etcd.%s.svc" .Release.Name .Release.Namespace }}
{{- $members := list }}
{{- range include "hub.etcdHosts" . | splitList "," }}
{{- $members = append $members (printf "%s=https://%s:2380" (splitList "." . | first) .) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hub.metadata" $self | nindent 2 }}
spec:
  replicas: {{ if .Values.restoring }}0{{ else }}{{ len $members }}{{ end }}
  serviceName: {{ .Release.Name }}-etcd
  # None is ready until most have started.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "hub.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hub.selector" $self | nindent 8 }}
    spec:
      {{- include "hub.pod" $self | nindent 6 }}
      containers:
        - name: etcd
          image: {{ include "hub.image" (list . "etcd") }}
          command:
            - etcd
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --initial-cluster={{ join "," $members }}
            - --initial-cluster-token={{ .Release.Name }}.{{ .Release.Namespace }}
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://{{ $own }}:2379
            - --initial-advertise-peer-urls=https://{{ $own }}:2380
            - --client-cert-auth=true
            - --cert-file=/etc/flotilla/etcd.crt
            - --key-file=/etc/flotilla/etcd.key
            - --trusted-ca-file=/etc/flotilla/etcd-ca.crt
            - --peer-client-cert-auth=true
            - --peer-cert-file=/etc/flotilla/etcd.crt
            - --peer-key-file=/etc/flotilla/etcd.key
            - --peer-trusted-ca-file=/etc/flotilla/etcd-ca.crt
            - --snapshot-count=10000
            - --quota-backend-bytes=8589934592
            {{- range .Values.etcd.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          # /health fails without a quorum, which no restart would mend.
          startupProbe: {tcpSocket: {port: peer}, failureThreshold: 60}
          livenessProbe: {tcpSocket: {port: peer}, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /health, port: metrics}, timeoutSeconds: 5}
          resources: {{ toJson .Values.etcd.resources }}
          securityContext:
            {{- include "hub.confinement" . | nindent 12 }}
          volumeMounts:
            - {name: pki, mountPath: /etc/flotilla, readOnly: true}
            - {name: data-{{ .Values.mode }}, mountPath: /var/lib/etcd}
      volumes:
        - name: pki
          projected:
            defaultMode: 0440
            sources:
              {{- include "hub.files" (list . "etcd-ca.crt" "etcd.crt" "etcd.key") | nindent 14 }}
  volumeClaimTemplates:
    - metadata:
        # A member with the other mode's data would form a second cluster beside the new ones.
        name: data-{{ .Values.mode }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.etcd.storage.size }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
  selector:
    {{- include "hub.selector" $self | nindent 4 }}
---
{{ include "hub.disruptionBudget" $self }}
{{- end }}
