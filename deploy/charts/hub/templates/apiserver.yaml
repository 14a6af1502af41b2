{{- if include "hub.hasPlane" . }}
{{- $self := list . "apiserver" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hub.metadata" $self | nindent 2 }}
data:
  audit-policy.yaml: {{ .Files.Get "files/audit-policy.yaml" | quote }}
  {{- with .Values.apiserver.authentication }}
  authentication.yaml: {{ merge (dict "apiVersion" "apiserver.config.k8s.io/v1beta1" "kind" "AuthenticationConfiguration") . | toJson | quote }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hub.metadata" $self | nindent 2 }}
spec:
  replicas: {{ include "hub.replicas" . }}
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
        - name: apiserver
          image: {{ include "hub.image" (list . "apiserver") }}
          command:
            - kube-apiserver
            - --bind-address=0.0.0.0
            - --secure-port=6443
            - --advertise-address=$(POD_IP)
            - --endpoint-reconciler-type=none
            - --etcd-servers=https://{{ include "hub.etcdHosts" . | replace "," ":2379,https://" }}:2379
            - --etcd-cafile=/etc/flotilla/etcd-ca.crt
            - --etcd-certfile=/etc/flotilla/etcd-client.crt
            - --etcd-keyfile=/etc/flotilla/etcd-client.key
            - --encryption-provider-config=/etc/flotilla/encryption.json
            - --tls-cert-file=/etc/flotilla/apiserver.crt
            - --tls-private-key-file=/etc/flotilla/apiserver.key
            - --client-ca-file=/etc/flotilla/ca.crt
            - --authorization-mode=RBAC
            - --enable-bootstrap-token-auth=true
            - --service-account-issuer=https://kubernetes.default.svc.cluster.local
            - --service-account-key-file=/etc/flotilla/service-account.pub
            - --service-account-signing-key-file=/etc/flotilla/service-account.key
            - --requestheader-client-ca-file=/etc/flotilla/front-proxy-ca.crt
            - --requestheader-allowed-names=flotilla-gateway
            - --requestheader-username-headers=X-Remote-User
            - --requestheader-group-headers=X-Remote-Group
            - --requestheader-uid-headers=X-Remote-Uid
            - --requestheader-extra-headers-prefix=X-Remote-Extra-
            - --proxy-client-cert-file=/etc/flotilla/front-proxy.crt
            - --proxy-client-key-file=/etc/flotilla/front-proxy.key
            # With both families the hub takes any member's Service.
            - --service-cluster-ip-range=10.96.0.0/12,fd00:10:96::/108
            - --allow-privileged=true
            - --profiling=false
            {{- if regexMatch ":v1\\.3[45]\\." .Values.apiserver.image }}
            # These versions would read all of etcd every five minutes, to compare it with their cache.
            - --feature-gates=DetectCacheInconsistency=false
            {{- end }}
            # The kubelet rotates the container's output.
            - --audit-log-path=-
            - --audit-policy-file=/etc/apiserver/audit-policy.yaml
            {{- if .Values.apiserver.authentication }}
            - --authentication-config=/etc/apiserver/authentication.yaml
            {{- end }}
            # The first two wait on controllers that do not run here. The rest need classes, and each member has its own.
            - --disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection,PersistentVolumeClaimResize,Priority,RuntimeClass,DefaultStorageClass,DefaultIngressClass
            # It serves on until the Service has dropped it, and then does not wait for watches.
            - --shutdown-delay-duration=5s
            - --shutdown-send-retry-after=true
            {{- range .Values.apiserver.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: https, containerPort: 6443}
          startupProbe: {httpGet: {path: /livez, port: https, scheme: HTTPS}, timeoutSeconds: 5, failureThreshold: 30}
          livenessProbe: {httpGet: {path: "/livez?exclude=etcd", port: https, scheme: HTTPS}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson .Values.apiserver.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The image gives its binary this capability, and the kernel will not run it without.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: pki, mountPath: /etc/flotilla, readOnly: true}
            - {name: config, mountPath: /etc/apiserver, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ (include "hub.metadata" $self | fromYaml).name | quote }}}
        - name: pki
          projected:
            defaultMode: 0440
            sources:
              {{- include "hub.files" (list . "ca.crt" "etcd-ca.crt" "front-proxy-ca.crt" "service-account.key" "service-account.pub" "apiserver.crt" "apiserver.key" "etcd-client.crt" "etcd-client.key" "front-proxy.crt" "front-proxy.key" "encryption.json") | nindent 14 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" $self | nindent 2 }}
spec:
  ports:
    - {name: https, port: 6443}
  selector:
    {{- include "hub.selector" $self | nindent 4 }}
---
{{ include "hub.disruptionBudget" $self }}
{{- end }}
