{{- if include "hub.hasPlane" . }}
{{- $self := list . "controller-manager" }}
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
        - name: controller-manager
          image: {{ include "hub.image" (list . "controllerManager") }}
          command:
            - kube-controller-manager
            - --kubeconfig=/etc/flotilla/kubeconfig
            # Housekeeping only, so that a Deployment makes no Pods in the hub.
            - --controllers=garbagecollector,namespace,serviceaccount-token,csrsigning,csrcleaner,tokencleaner,clusterrole-aggregation,ttl-after-finished
            - --use-service-account-credentials=true
            - --root-ca-file=/etc/flotilla/ca.crt
            - --service-account-private-key-file=/etc/flotilla/service-account.key
            # Client certificates only: a serving certificate from this authority could pose as the hub.
            - --cluster-signing-kube-apiserver-client-cert-file=/etc/flotilla/signer.crt
            - --cluster-signing-kube-apiserver-client-key-file=/etc/flotilla/ca.key
            - --bind-address=0.0.0.0
            - --secure-port=10257
            - --profiling=false
            - --kube-api-qps=200
            - --kube-api-burst=400
            {{- range .Values.controllerManager.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10257}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 5}
          resources: {{ toJson .Values.controllerManager.resources }}
          securityContext:
            {{- include "hub.confinement" . | nindent 12 }}
          volumeMounts:
            - {name: pki, mountPath: /etc/flotilla, readOnly: true}
      volumes:
        - name: pki
          projected:
            defaultMode: 0440
            sources:
              {{- include "hub.files" (list . "ca.crt" "ca.key" "service-account.key" "controller-manager.crt" "controller-manager.key" "signer.crt") | nindent 14 }}
              - configMap:
                  name: {{ .Release.Name }}-kubeconfigs
                  items: [{key: controller-manager, path: kubeconfig}]
---
{{ include "hub.disruptionBudget" $self }}
{{- end }}
