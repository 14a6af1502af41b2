#!/usr/bin/env bash
# Regenerates crds/ from the types in pkg/api, and docs/cli.md from the commands' help.
set -euo pipefail
cd "$(dirname "$0")/.."
FLOTILLA_GENERATE=1 cargo test --locked --workspace -- committed_crds_match the_reference_is_current
