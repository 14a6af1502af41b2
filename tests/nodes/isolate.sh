#!/usr/bin/env bash
# Runs a command as root in namespaces and a cgroup of its own, on a network with no route out.
# All that it starts ends with it. This fails if it left a cgroup, a mount or a kernel setting behind.
#
# Inside, this machine is 192.0.2.1 and proxy.example, and it routes between the clusters.
set -euo pipefail

if [ $$ = 1 ]; then
  mount -t tmpfs tmpfs /run
  printf '%s\n' '127.0.0.1 localhost' '192.0.2.1 proxy.example up.example' '192.0.2.10 hub.example.com' >/run/hosts
  mount --bind /run/hosts /etc/hosts
  echo 'nameserver 127.0.0.1' >/run/resolv.conf
  mount --bind /run/resolv.conf /etc/resolv.conf
  ip link set lo up
  ip address add 192.0.2.1/32 dev lo
  echo 1 >/proc/sys/net/ipv4/ip_forward
  unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY KUBECONFIG
  # Not exec, since the first process must reap the others.
  "$@"
  exit
fi
[ "$(id -u)" = 0 ] || { echo "real nodes need root, for their namespaces and cgroups" >&2 && exit 1; }

# The settings that a kubelet, kube-proxy or a CNI plugin writes, and their neighbours.
machine() {
  grep -rs '' /proc/sys/vm /proc/sys/kernel/{panic*,keys,pid_max,threads-max} /proc/sys/fs/inotify \
    /proc/sys/net/{bridge,ipv4/ip_forward,netfilter/nf_conntrack_max} /sys/module/nf_conntrack/parameters \
    --exclude=stat_refresh || true
  cat /proc/self/mounts
  ip -brief link
  find /sys/fs/cgroup -type d \( -name 'kubepods*' -o -name "$name" \)
}

name=flotilla-nodes-$$
cgroups=()
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  # In version 2, a cgroup with processes has no children with controllers.
  cgroups=("/sys/fs/cgroup$(dirname "$(sed -n 's/^0:://p' /proc/self/cgroup)")/$name")
else
  while IFS=: read -r _ controllers path; do
    [ -z "$controllers" ] || cgroups+=("/sys/fs/cgroup/${controllers#name=}$path/$name")
  done </proc/self/cgroup
fi

clean_up() {
  local status=$?
  trap '' INT TERM
  { jobs -p | xargs -r kill -KILL && wait; } 2>/dev/null || true
  # A cgroup is busy until the kernel has ended its processes.
  for _ in {1..300}; do
    find "${cgroups[@]}" -depth -type d -delete 2>/dev/null && break
    sleep 0.1
  done
  if ! diff <(echo "$before") <(machine) >&2; then
    echo "the nodes left this machine changed, as shown above" >&2
    exit 1
  fi
  echo "No process, mount or cgroup is left, and the kernel's settings are as before."
  exit "$status"
}
before=$(machine)
trap clean_up EXIT
trap 'exit 130' INT TERM
mkdir "${cgroups[@]}"

# In the background, so that a signal is handled at once.
FLOTILLA_TEST_CGROUPS=${cgroups[*]} unshare --pid --fork --kill-child --mount --mount-proc --net --uts --ipc "$0" "$@" <&0 &
wait $!
