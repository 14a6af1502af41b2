#!/usr/bin/env bash
# The benchmarks that docs/performance.md reports. Run them on a machine that has nothing else to do.
#   hack/bench.sh                    all of them, in about 90 minutes after the build
#   hack/bench.sh placement          one of them: placement, propagation, scale, reconnect, large, console, rollout, autoscaling, endpoints, search, bystanders, gateway or agent
#   hack/bench.sh scale --help       its options
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=hack/programs.sh
. hack/programs.sh
# The benchmarks take the etcd that `up` would. With one before 3.5.13, the apiserver cannot answer lists from its cache.
if grep -qsx ID=debian /etc/os-release && ! command -v etcd >/dev/null; then
  debian_unpack nodes/etcd etcd-client etcd-server
  PATH=$PATH:$cache/nodes/etcd/usr/bin
fi
cargo build --locked --release --workspace --bins

bench() {
  if [ "$1" = placement ]; then
    cargo bench --locked --workspace --bench placement -- "${@:2}"
  else
    local built=${CARGO_TARGET_DIR:-target}/release
    "$built/flotilla-bench" --flotilla "$built/flotilla" "$@"
  fi
}

if [ $# -gt 0 ]; then
  bench "$@"
  exit
fi
for run in placement propagation "scale --workloads=500 --idle=10" scale "scale --clusters=5000 --workloads=20000" reconnect large "large --random" \
  console rollout autoscaling endpoints search bystanders gateway agent; do
  printf '\n== %s\n' "$run"
  read -ra words <<<"$run"
  bench "${words[@]}"
done
