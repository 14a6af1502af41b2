#!/usr/bin/env bash
# Runs every test. The end-to-end tests install etcd, the Kubernetes servers and kubectl into
# Flotilla's cache on first use, and need Squid, tinyproxy and microsocks. Arguments go to the
# test programs: `hack/test.sh gateway::`.
set -euo pipefail
cd "$(dirname "$0")/.."
# The tests mostly wait on apiservers, so more run at once than a small machine has cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-6}
exec cargo test --locked --workspace --no-fail-fast -- "$@"
