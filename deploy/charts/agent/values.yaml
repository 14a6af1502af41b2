# Required: none is published. hack/image.sh builds it.
image: ""
imagePullSecrets: []

# `flotilla token create NAME` prints the first of these in each block, and the hash.
cluster:
  name: ""
  # What a policy's fieldSelector sees. They count only at a registration.
  provider: ""
  region: ""
  zones: []

hub:
  # HOST:PORT, as this cluster reaches it.
  address: ""
  # Of the hub's authority, as sha256:HEX. With none, the system's authorities are trusted. They count
  # only at a registration.
  caHashes: []
  # The name in the hub's certificate, if not that of its address.
  tlsServerName: ""
  # How soon a dead connection is replaced, from 1s to 1h, such as 2m for a slow link.
  linkTimeout: ""

# It works once, and must then stay as it is: another token registers the cluster again.
token: ""

proxy:
  # An http, https or socks5 URL, with any user and password.
  url: ""
  # For the CONNECT request, by name.
  headers: {}
  # The authorities of an https proxy's certificate, as PEM.
  ca: ""

# A Secret of yours in place of `token`, `proxy.url` and `proxy.headers`. Its keys are `token`, and
# optionally `proxyURL`, and `proxyHeaders` with a NAME=VALUE on each line.
existingSecret: ""

# What the hub may place in this cluster. The agent gets its own few rights besides. To withdraw a
# Namespace it must be able to list all that one can hold.
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}

# Lend only these namespaces, which must exist. The agent is then their `admin`, and `rules` is not used.
namespaces: []

extraArgs: []
resources:
  requests: {cpu: 10m, memory: 32Mi}
nodeSelector: {}
tolerations: []
# system-cluster-critical suits it, where the cluster allows that outside kube-system.
priorityClassName: ""
podAnnotations: {}
