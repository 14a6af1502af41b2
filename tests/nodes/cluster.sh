#!/usr/bin/env bash
# Runs a cluster of one real node, until it is killed. It works only under isolate.sh.
#   tests/nodes/cluster.sh FOLDER NUMBER VERSION &
# The cluster is named after FOLDER, which gets its logs, and a file `kubeconfig` once the cluster is ready.
# FLOTILLA_TEST_IMAGES lists further image archives to load, with colons between them.
# Its node is 10.200.NUMBER.2, and its Pods are in 10.201.NUMBER.0/24.
set -euo pipefail
folder=$(realpath -m "$1") number=$2 version=$3
name=${folder##*/}
: "${FLOTILLA_TEST_CGROUPS:?run this under hack/real-nodes.sh}"

ip netns add "$name"
ip link add "$name" type veth peer name eth0 netns "$name"
ip address add "10.200.$number.1/24" dev "$name"
ip link set "$name" up
ip route add "10.201.$number.0/24" via "10.200.$number.2"
ip -netns "$name" -batch - <<END
link set lo up
address add 10.200.$number.2/24 dev eth0
link set eth0 up
route add default via 10.200.$number.1
END

# The node takes the cgroup that it starts in for the root.
for parent in $FLOTILLA_TEST_CGROUPS; do
  mkdir "$parent/$name"
  if [ -e "$parent/cgroup.controllers" ]; then
    sed 's/[^ ]\+/+&/g' "$parent/cgroup.controllers" >"$parent/cgroup.subtree_control"
  elif [ -e "$parent/cpuset.cpus" ]; then
    for file in cpuset.{cpus,mems}; do
      cat "$parent/../$file" >"$parent/$file"
      cat "$parent/$file" >"$parent/$name/$file"
    done
  fi
  echo $$ >"$parent/$name/cgroup.procs"
done

mkdir -p "$folder/pods"
exec nsenter --net="/run/netns/$name" unshare --pid --fork --kill-child --mount --mount-proc --uts --ipc --cgroup \
  "$(dirname "$0")/node.sh" "$folder" "$number" "$version"
