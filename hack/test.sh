#!/usr/bin/env bash
# Runs every test but those of hack/real-nodes.sh. The end-to-end tests install etcd, the Kubernetes servers and kubectl into
# Flotilla's cache on first use, and need Squid, tinyproxy, microsocks, Glewlwyd, sqlite3, Chromium with its driver, Helm 4, promtool and npm.
#   hack/test.sh gateway::              arguments go to the test programs
#   hack/test.sh --quick [FILTER]       leaves out the end-to-end tests
#   hack/test.sh --meanwhile COMMAND    also runs that, once the quick tests have ended and cargo's lock is free
set -euo pipefail
cd "$(dirname "$0")/.."

tests() { cargo test --locked --workspace "$@"; }
quick=(--lib --bins --test controllers)
for file in pkg/*/tests/*.rs; do quick+=(--test "$(basename "$file" .rs)"); done
if [ "${1:-}" = --quick ]; then
  tests "${quick[@]}" -- "${@:2}"
  exit
fi
meanwhile=(true)
if [ "${1:-}" = --meanwhile ]; then
  meanwhile=("${@:2}")
  set --
fi
# shellcheck source=hack/programs.sh
. hack/programs.sh
[[ $(helm version --short 2>/dev/null) == v4.* ]] || conda_use helm-4 kubernetes-helm=4
command -v promtool >/dev/null || debian_unpack promtool promtool
PATH=$PATH:$cache/promtool/usr/bin
console_tools
# Every test gets a thread, and the harness decides how many work at once.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-400}
# Dozens of Go programs otherwise spend much of their time collecting garbage and waking threads.
export GOGC=${GOGC:-300} GOMAXPROCS=${GOMAXPROCS:-1}

tests --no-run "${quick[@]}" --test e2e
tests --doc -- "$@"
# The quick tests run beside the others, since both mostly wait. What fails is printed last.
log=$(mktemp)
trap 'rm "$log"' EXIT
{ tests "${quick[@]}" -- "$@" && "${meanwhile[@]}"; } >"$log" 2>&1 &
tests --test e2e -- "$@" || failed=$?
if ! wait $!; then
  failed=101
  cat "$log"
elif [ -z "${failed:-}" ]; then
  cat "$log"
fi
exit "${failed:-0}"
