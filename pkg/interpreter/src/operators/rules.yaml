# What objects mean that an operator in the member acts on. Every rule that matches an object applies.
#
# groups, kinds  Patterns for its API group and kind.
# having         Fields of which its spec, or its CRD's, must have one.
# with           A pattern for something that it must have.
# stateful       It stands for data or a cloud resource, so no taint evicts it, and a copy goes only
#                with its template.
# stateless      Its operator's finalizer guards no data, which any other custom resource's is taken to.
# awaitsStatus   It is not healthy until its status says so, whatever its CRD declares.
# ready          What makes it healthy. The first rule that says so counts.
# inputs         Objects that it needs, by fixed `names` or found `at` patterns (see path.rs) as a name
#                or as {name, namespace, kind}. `apiVersion` is v1 unless given; `own` is the object's,
#                and `parent` is that without the group's first part. One that the hub lacks is skipped.
# podFields      Patterns for maps that have a Pod spec's fields, whose references are inputs too.
# namespaceAt    Where a cluster-scoped object names the namespace of those references.
# replicas       The `field` of the spec that has them, and its `default`. With neither value, it is placed whole.
# summed         Patterns for the counts and quantities of the status that add up over the clusters.
# joined         Lists of the status that have every cluster's items.
# earliest, latest  Times of the status that are the first, or the last, of any cluster.
# theirs         Fields in which the member's value stands once there is one, whatever the template says.
# identity       As `theirs`, for fields that name something outside the cluster. A deleted copy gets them back.
# filledIn       Fields of the spec in whose lists the operator adds to our items.
# unreported     Fields of the status that stay in the member.
#
# A field that the template never has needs no rule: server-side apply leaves it alone.

# Crossplane: managed resources.
- groups: ["*.crossplane.io", "*.upbound.io"]
  having: [forProvider]
  stateful: true
  # After a failed update, Ready stays True.
  ready: &crossplane-ready {conditions: [Ready, Synced]}
  inputs:
    - {kind: Secret, at: [spec.forProvider.**.*SecretRef, spec.initProvider.**.*SecretRef]}
    - {apiVersion: own, kind: ProviderConfig, at: [spec.providerConfigRef]}
    - {apiVersion: parent, kind: ProviderConfig, at: [spec.providerConfigRef]}
  identity:
    - &external-name [metadata, annotations, crossplane.io/external-name]
  theirs:
    - [metadata, annotations, crossplane.io/external-create-pending]
    - [metadata, annotations, crossplane.io/external-create-succeeded]
    - [metadata, annotations, crossplane.io/external-create-failed]
  filledIn: [forProvider]

- groups: ["*.crossplane.io", "*.upbound.io"]
  kinds: ["*ProviderConfig"]
  inputs:
    - {kind: Secret, at: [spec.**.secretRef]}

- groups: [helm.crossplane.io, helm.m.crossplane.io]
  kinds: [Release]
  inputs:
    - {kind: Secret, at: [spec.forProvider.*From.secretKeyRef, spec.forProvider.set.valueFrom.secretKeyRef]}
    - {kind: ConfigMap, at: [spec.forProvider.*From.configMapKeyRef, spec.forProvider.set.valueFrom.configMapKeyRef]}

# Crossplane: claims and composites, whose groups their authors choose.
- groups: ["*.*"]
  having: [compositeDeletePolicy, compositionRef, compositionSelector, compositionUpdatePolicy, crossplane]
  stateful: true
  ready: *crossplane-ready
  inputs:
    - {kind: Secret, at: [spec.parameters.**.*SecretRef]}
  identity:
    - *external-name
  theirs:
    - [spec, resourceRef]
    - [spec, resourceRefs]
    - [spec, claimRef]
    - [spec, crossplane, resourceRefs]

# Rook.
- groups: [ceph.rook.io]
  stateful: true
  # An external cluster is Connected, and that update leaves the generation behind.
  ready: {phases: [Ready], phasesOfAnyGeneration: [Connected], unlessValues: {ceph.health: HEALTH_ERR}}
  inputs:
    - kind: Secret
      at:
        - spec.security.*.tokenSecretName
        - spec.cephConfigFromSecret.*.*
        - spec.**.peers.secretNames
        - spec.gateway.sslCertificateRef
        - spec.gateway.caBundleRef
        - spec.gateway.rgwConfigFromSecret.*
        - spec.auth.keystone.serviceUserSecretName
        - spec.keys.*KeyRef
        - spec.endpoint.kafka.*SecretRef
    - {kind: ConfigMap, at: [spec.configMapRef]}
    - {apiVersion: own, kind: CephObjectStore, at: [spec.store], namespaceAt: spec.clusterNamespace}
    - {apiVersion: own, kind: CephObjectStore, at: [spec.objectStoreName], namespaceAt: spec.objectStoreNamespace}
    - {apiVersion: own, kind: CephObjectStoreAccount, at: [spec.accountRef]}
    - {apiVersion: own, kind: CephObjectZoneGroup, at: [spec.zoneGroup]}
    - {apiVersion: own, kind: CephObjectRealm, at: [spec.realm]}
    - {apiVersion: own, kind: CephBucketTopic, at: [spec.topic]}
    - {apiVersion: own, kind: CephFilesystem, at: [spec.filesystemName]}
    - {apiVersion: own, kind: CephBlockPool, at: [spec.blockPoolName]}
    - {apiVersion: storage.k8s.io/v1, kind: StorageClass, at: [spec.**.storageClassName]}

- groups: [ceph.rook.io]
  kinds: [CephCluster]
  inputs:
    - {kind: ConfigMap, names: [rook-config-override]}

- groups: [objectbucket.io]
  kinds: [ObjectBucketClaim]
  stateful: true
  ready: {phases: [Bound]}
  inputs:
    - {apiVersion: storage.k8s.io/v1, kind: StorageClass, at: [spec.storageClassName]}
  identity:
    - [spec, bucketName]
  theirs:
    - [spec, objectBucketName]

# kaap.
- groups: [kaap.oss.datastax.com]
  stateful: true
  ready: {conditions: [Ready]}
  inputs:
    - kind: Secret
      at:
        - spec.global.tls.defaultSecretName
        - spec.global.tls.**.secretName
        - spec.global.tls.certProvisioner.acme.**.*SecretRef
    - {kind: Secret, names: [pulsar-tls], when: spec.global.tls.enabled}
    # Without the two keys, each cluster would make a pair of its own.
    - kind: Secret
      prefix: token-
      names: [private-key, public-key, superuser, admin, websocket, proxy]
      at: [spec.global.auth.token.*Roles]
      when: spec.global.auth.enabled
    - {kind: Secret, at: [spec.**.secretKeyRef, spec.**.envFrom.secretRef, spec.**.secret.secretName]}
    - {kind: ConfigMap, at: [spec.**.configMapKeyRef, spec.**.configMapRef, spec.**.configMap]}
    - {apiVersion: storage.k8s.io/v1, kind: StorageClass, at: [spec.**.existingStorageClassName]}
    - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, at: [spec.global.priorityClassName]}
  podFields: [spec.*, spec.*.sets.*]
  # It holds the whole spec.
  unreported: [lastApplied]

# Service Catalog.
- groups: [servicecatalog.k8s.io]
  kinds: [ServiceInstance, ServiceBinding]
  stateful: true
  ready: {conditions: [Ready], unlessConditions: [Failed], unlessFlags: [asyncOpInProgress]}
  inputs:
    - {kind: Secret, at: [spec.parametersFrom.secretKeyRef, spec.secretTransforms.addKeysFrom.secretRef]}
    - {apiVersion: own, kind: ServiceInstance, at: [spec.instanceRef]}
  identity:
    - [spec, externalID]
  theirs:
    - [spec, userInfo]
  filledIn: [parameters]

# Zalando's operator deletes a database's claims with it, yet by default neither owns them nor sets a finalizer.
- groups: [acid.zalan.do]
  kinds: [postgresql]
  stateful: true

# Flink keeps its checkpoints elsewhere. KEDA and the Gateway API only configure other things.
- groups: [flink.apache.org, keda.sh, "*.keda.sh", gateway.networking.k8s.io]
  stateless: true

# Kubernetes' own kinds that hold data.
- groups: [""]
  kinds: [PersistentVolume, PersistentVolumeClaim]
  stateful: true
  theirs:
    - [spec, claimRef]
    - [spec, volumeName]

- groups: [apps]
  kinds: [StatefulSet]
  having: [volumeClaimTemplates]
  stateful: true

# These hold other objects.
- groups: ["", apiextensions.k8s.io]
  kinds: [Namespace, CustomResourceDefinition]
  stateful: true
