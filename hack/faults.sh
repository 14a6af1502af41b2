#!/usr/bin/env bash
# The long runs that docs/reliability.md reports.
#   hack/faults.sh [FIRST_SEED [ROUNDS]]   rounds of 11 faults each; by default 100, from a new seed
#   hack/faults.sh storms                  the tests of scale, at full size
set -euo pipefail
cd "$(dirname "$0")/.."
export GOGC=${GOGC:-300} GOMAXPROCS=${GOMAXPROCS:-1}
test=(cargo test --locked --workspace --test e2e)
if [ "${1:-}" = storms ]; then
  # Each gets a hub of its own, since clearing one would take longer than the test.
  "${test[@]}" --release -- --list storms:: | sed -n 's/: test$//p' | while read -r name; do
    FLOTILLA_TEST_FULL_SIZE=1 "${test[@]}" --release -- --nocapture --exact "$name" </dev/null
  done
else
  # Fixed seeds stop finding anything. Each round prints its own, for a replay.
  export FLOTILLA_TEST_SEED=${1:-$((RANDOM * 32768 + RANDOM))} FLOTILLA_TEST_ROUNDS=${2:-100} FLOTILLA_TEST_FAULTS=${FLOTILLA_TEST_FAULTS:-10}
  exec "${test[@]}" -- --nocapture faults::
fi
