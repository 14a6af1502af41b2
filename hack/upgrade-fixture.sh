#!/usr/bin/env bash
# Has an earlier commit run a hub with one member, and keeps what it stored for tests/e2e/upgrade.rs.
#   hack/upgrade-fixture.sh COMMIT [BINARY]   BINARY is a build of COMMIT, if you have one
# The keys in the fixture open nothing else. Only its authorities expire, after ten years.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=$(git rev-parse --short=7 "$1^{commit}")
fixture=$PWD/tests/e2e/upgrade/$commit
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT

flotilla=${2:-$PWD/target/upgrade-fixture/debug/flotilla}
if [ $# -lt 2 ]; then
  git archive --prefix=source/ "$commit" | tar -xm -C "$work"
  cargo build --locked --bin flotilla --manifest-path "$work/source/Cargo.toml" --target-dir target/upgrade-fixture
fi

# start NAME READY ARGUMENTS...
start() {
  TMPDIR=$work "$flotilla" "${@:3}" >"$work/$1.log" 2>&1 &
  until grep -qs "$2" "$work/$1.log"; do
    kill -0 $! 2>/dev/null || { cat "$work/$1.log" >&2; exit 1; }
    sleep 1
  done
}

# Only the demo has members with nodes. Its own hub lets go of one.
start demo KUBECONFIG= demo
demo=$(echo "$work"/flotilla-demo-*)
member=$demo/member2
KUBECONFIG=$demo/hub/kubeconfig "$flotilla" unjoin member2 --cluster-kubeconfig "$member/kubeconfig" --wait=2m
# The tests have the demo's etcd.
programs=$(echo "${XDG_CACHE_HOME:-$HOME/.cache}"/flotilla/kubernetes-*)
PATH=$programs:$PATH
start hub 'Flotilla is ready' up --data-dir "$work/hub" --listen 127.0.0.1:0 --bin-dir "$programs"
hub=$!

export KUBECONFIG=$work/hub/kubeconfig KUBECACHEDIR=$work/kubectl
"$flotilla" join member --cluster-kubeconfig "$member/kubeconfig" --cluster-context member2 --wait=2m
kubectl create -f tests/e2e/upgrade/shop.yaml
kubectl wait crd/widgets.example.org --for=condition=Established
echo '{"apiVersion": "example.org/v1", "kind": "Widget", "metadata": {"name": "one"}, "spec": {"size": 1}}' |
  kubectl -n shop create -f -
for workload in deploy/web deploy/repeats sts/database ds/logs; do
  kubectl -n shop rollout status "$workload" --timeout=2m
done
kubectl -n shop wait job/finished --for=condition=Complete --timeout=2m
kubectl -n shop wait resourcebinding/one-widget --for=create --timeout=2m
kubectl -n shop wait resourcebindings --all --for=condition=FullyApplied --timeout=2m

rm -rf "$fixture"
mkdir -p "$fixture"
"$flotilla" backup "$fixture/member.tar.gz" --data-dir "$member"
kubectl get -A --no-headers -o custom-columns=:kind,:metadata.namespace,:metadata.name,:metadata.uid \
  clusters,pp,cpp,overridepolicies,clusteroverridepolicies,resourceinterpretercustomizations,resourcebindings,clusterresourcebindings,works |
  tr -s ' ' >"$fixture/objects.txt"
# Where the test runs the member.
kubectl patch cluster/member --type=merge -p '{"spec": {"apiEndpoint": "https://127.0.0.1:16443"}}'
"$flotilla" backup "$fixture/backup.tar.gz" --data-dir "$work/hub"
kill $hub
wait $hub
tar -czf "$fixture/data-dir.tar.gz" -C "$work/hub" --owner=0 --group=0 --numeric-owner --exclude='*.log' --exclude='*.tmp' .
chmod 644 "$fixture"/*
