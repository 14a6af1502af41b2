#!/usr/bin/env bash
# Runs every test. The end-to-end tests install etcd, the Kubernetes servers and kubectl into
# Flotilla's cache on first use, and need Squid, tinyproxy, microsocks and Helm 4. Arguments go to
# the test programs: `hack/test.sh gateway::`. With --quick first, it leaves out the end-to-end tests.
set -euo pipefail
cd "$(dirname "$0")/.."

tests() { cargo test --locked --workspace "$@"; }
quick=(--lib --bins --test controllers)
for file in pkg/*/tests/*.rs; do quick+=(--test "$(basename "$file" .rs)"); done
if [ "${1:-}" = --quick ]; then
  tests "${quick[@]}" -- "${@:2}"
  exit
fi
# Helm comes from conda-forge if PATH has no version 4.
helm=${XDG_CACHE_HOME:-$HOME/.cache}/flotilla/helm-4
if [[ $(helm version --short 2>/dev/null) != v4.* ]]; then
  if [ ! -x "$helm/bin/helm" ] && conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$helm" kubernetes-helm=4
  fi
  PATH=$helm/bin:$PATH
fi
# Every test gets a thread, and the harness decides how many work at once.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-400}
# Dozens of Go programs otherwise spend much of their time collecting garbage and waking threads.
export GOGC=${GOGC:-300} GOMAXPROCS=${GOMAXPROCS:-1}

tests --no-run "${quick[@]}" --test e2e
tests --doc -- "$@"
# The quick tests run beside the others, since both mostly wait. What fails is printed last.
log=$(mktemp)
trap 'rm "$log"' EXIT
tests "${quick[@]}" -- "$@" >"$log" 2>&1 &
tests --test e2e -- "$@" || failed=$?
wait $! || failed=$?
cat "$log"
exit "${failed:-0}"
