#!/usr/bin/env bash
# The long runs that docs/reliability.md reports.
#   hack/faults.sh [FIRST_SEED [ROUNDS]]   rounds of 10 faults each; by default 52 from seed 1000
#   hack/faults.sh storms                  the tests of scale, at full size
set -euo pipefail
cd "$(dirname "$0")/.."
export GOGC=${GOGC:-300} GOMAXPROCS=${GOMAXPROCS:-1}
if [ "${1:-}" = storms ]; then
  export FLOTILLA_TEST_FULL_SIZE=1
  tests=storms::
else
  export FLOTILLA_TEST_SEED=${1:-1000} FLOTILLA_TEST_ROUNDS=${2:-52} FLOTILLA_TEST_FAULTS=${FLOTILLA_TEST_FAULTS:-10}
  tests=faults::
fi
exec cargo test --locked --workspace --test e2e -- --nocapture --test-threads=1 "$tests"
