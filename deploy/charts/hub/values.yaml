# single: one each of etcd, kube-apiserver, kube-controller-manager and `flotilla serve`.
# ha: three of etcd and two of the others. etcd cannot change between the two in place.
# serve-only: just `flotilla serve`, on the apiserver that `external` gives.
mode: single

# Required: none is published. hack/image.sh builds it.
image: ""
# A mirror with the images of etcd, kube-apiserver and kube-controller-manager, such as registry.example/mirror.
registry: ""
imagePullSecrets: []

# Runs nothing, so that `flotilla restore` can fill a new release first.
restoring: false

gateway:
  # The names and addresses by which users and agents reach the Service from outside. The first goes
  # into the administrator's kubeconfig, which otherwise suits `kubectl port-forward`.
  hosts: []
  service:
    # A load balancer must pass TLS through.
    type: ClusterIP
    port: 5443
    nodePort: null
    annotations: {}

serve:
  # By default 2 for ha, and otherwise 1.
  replicas: null
  extraArgs: []
  # Such as HTTPS_PROXY. Keep the Pods' addresses and `.svc` in NO_PROXY.
  env: []
  # For files that extraArgs name.
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  podAnnotations: {}

# For serve-only.
external:
  # A Secret with `kubeconfig`, an administrator's for the apiserver, and the gateway's `tls.crt` and `tls.key`.
  secretName: ""
  # Accept client certificates, as agents need. The Secret must then also have `front-proxy.crt`,
  # `front-proxy.key`, and the users' authority as `client-ca.crt`.
  frontProxy: false
  # The gateway's URL as the apiserver reaches it. The Secret must then have its authority as `ca.crt`.
  webhookURL: ""

apiserver:
  image: registry.k8s.io/kube-apiserver:v1.34.3
  # For single sign-on: an AuthenticationConfiguration, such as {jwt: [{issuer: …, claimMappings: …}]}.
  authentication: {}
  extraArgs: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}

controllerManager:
  image: registry.k8s.io/kube-controller-manager:v1.34.3
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

etcd:
  image: registry.k8s.io/etcd:3.6.5-0
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  storage:
    # At least 10Gi, since etcd may use 8. Neither value can change later: resize the claims instead.
    size: 10Gi
    # Empty for the cluster's default.
    className: ""

# When all certificates are replaced. Each lasts a year, so the month must be `*`.
renewalSchedule: "17 3 1 * *"

# For every Pod.
nodeSelector: {}
tolerations: []
priorityClassName: ""
