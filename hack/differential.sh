#!/usr/bin/env bash
# The long run of the differential test, which tests/README.md describes.
#   hack/differential.sh [ROUNDS [FIRST_SEED]]   by default 50 rounds from a new seed
set -euo pipefail
cd "$(dirname "$0")/.."
export GOGC=${GOGC:-300} GOMAXPROCS=${GOMAXPROCS:-1}
export FLOTILLA_TEST_ROUNDS=${1:-50} FLOTILLA_TEST_SEED=${2:-$((RANDOM * 32768 + RANDOM))} FLOTILLA_TEST_EDITS=4
echo "To repeat this run: hack/differential.sh $FLOTILLA_TEST_ROUNDS $FLOTILLA_TEST_SEED"
exec cargo test --locked --workspace --test e2e -- --nocapture differential::
