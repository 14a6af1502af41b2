#!/usr/bin/env bash
# The first process of a node that cluster.sh has given its namespaces. It runs the control plane too.
set -euo pipefail
folder=$1 number=$2 version=$3
name=${folder##*/} address=10.200.$number.2 pods=10.201.$number.0/24
PATH=$FLOTILLA_TEST_ASSETS/kubernetes/$version:$FLOTILLA_TEST_ASSETS/bin:$PATH
minor=$(cut -d. -f2 <<<"$version")
state=/var/lib/node
export TMPDIR=/run KUBECONFIG=$state/admin.conf KUBECACHEDIR=/run/kubectl GOGC=200

start() { "$@" >"$folder/$1.log" 2>&1 & }
retry() { until "$@" >/dev/null 2>&1; do sleep 0.3; done; }

# Of the machine's disks, the node can write only to its own folder.
confine() {
  hostname "$name"
  mount --bind "$folder" "$folder"
  findmnt --real --options rw --list --noheadings --output TARGET | grep -vxF "$folder" |
    while read -r path; do mount -o remount,bind,ro "$path"; done
  for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
  mount --mkdir --bind "$folder/pods" /var/log/pods
  # A sysfs shows the network of whoever mounts it.
  mount -t sysfs -o ro sysfs /sys
  if grep -q '^[1-9]' /proc/self/cgroup; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
      mkdir "/sys/fs/cgroup/${controllers#name=}"
      mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done <<<"$(grep '^[1-9]' /proc/self/cgroup)"
  else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  fi
  # The kubelet writes these unless they have its values, and no namespace covers them.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mkdir -p $state/cni
}

start_control_plane() {
  local kubeadm=(--cert-dir="$state" --kubernetes-version="$version" --apiserver-advertise-address="$address")
  kubeadm init phase certs ca "${kubeadm[@]::2}"
  kubeadm init phase certs apiserver "${kubeadm[@]}"
  kubeadm init phase certs sa --cert-dir=$state
  kubeadm init phase certs apiserver-kubelet-client "${kubeadm[@]::2}"
  for user in admin kubelet; do kubeadm init phase kubeconfig $user --kubeconfig-dir=$state "${kubeadm[@]}"; done
  # From 1.29 on, kubeadm's administrator has no rights until a later phase.
  if [ "$minor" -ge 29 ]; then
    kubeadm init phase kubeconfig super-admin --kubeconfig-dir=$state "${kubeadm[@]}"
    mv $state/super-admin.conf "$KUBECONFIG"
  fi

  start etcd --data-dir=/var/lib/etcd
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$address" --service-cluster-ip-range=10.96.0.0/12 \
    --tls-cert-file=$state/apiserver.crt --tls-private-key-file=$state/apiserver.key --client-ca-file=$state/ca.crt \
    --kubelet-client-certificate=$state/apiserver-kubelet-client.crt --kubelet-client-key=$state/apiserver-kubelet-client.key \
    --kubelet-preferred-address-types=InternalIP --authorization-mode=Node,RBAC --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=$state/sa.pub --service-account-signing-key-file=$state/sa.key
  retry kubectl get --raw /readyz
  local client=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
  start kube-controller-manager "${client[@]}" --root-ca-file=$state/ca.crt --service-account-private-key-file=$state/sa.key \
    --pvclaimbinder-sync-period=2s --flex-volume-plugin-dir=$state/plugins
  start kube-scheduler "${client[@]}"
  kubectl create clusterrolebinding kubelet-client --clusterrole=system:kubelet-api-admin --user=kube-apiserver-kubelet-client
}

start_runtime() {
  cat >$state/cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >$state/containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.example/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$state/cni"}
END
  start containerd --config=$state/containerd.toml
  retry ctr version
  IFS=: read -ra more <<<"${FLOTILLA_TEST_IMAGES:-}"
  for archive in "$FLOTILLA_TEST_ASSETS"/images/{pause,web,flotilla}.tar "${more[@]}"; do
    ctr --namespace=k8s.io images import "$archive"
  done
}

start_node() {
  cat >$state/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $state/ca.crt}}
cgroupDriver: cgroupfs
clusterDNS: [$address]
clusterDomain: cluster.local
evictionHard: {memory.available: 0%, nodefs.available: 0%, imagefs.available: 0%}
failSwapOn: false
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
resolvConf: ""
syncFrequency: 10s
volumePluginDir: $state/plugins
END
  start kubelet --config=$state/kubelet.yaml --kubeconfig=$state/kubelet.conf --node-ip="$address" \
    --container-runtime-endpoint=unix:///run/containerd/containerd.sock
  local mode=nftables
  [ "$minor" -ge 31 ] || mode=iptables
  # With these values it leaves the kernel's settings alone.
  start kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=$mode --cluster-cidr="$pods" --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  cat >$state/Corefile <<END
. {
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG
  }
  hosts {
    fallthrough
  }
}
END
  start coredns -conf $state/Corefile
}

# A default class, with a few volumes.
add_storage() {
  {
    echo '{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: kubernetes.io/no-provisioner,
      metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}'
    for index in {1..16}; do
      mkdir "$state/volume-$index"
      echo "---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: volume-$index}, spec: {storageClassName: local,
  capacity: {storage: 10Gi}, accessModes: [ReadWriteOnce], local: {path: $state/volume-$index},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}"
    done
  } | sed '1i ---' | kubectl create --validate=false --filename=-
}

confine
start_runtime
start_control_plane
start_node
add_storage
retry kubectl wait "node/$name" --for=condition=Ready
retry kubectl get serviceaccount/default
cp "$KUBECONFIG" "$folder/kubeconfig"
echo "the cluster $name is ready"
wait -n
echo "a program of the cluster $name has ended; its log is in $folder" >&2
exit 1
