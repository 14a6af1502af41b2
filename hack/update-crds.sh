#!/usr/bin/env bash
# Regenerates crds/ from the types in pkg/api.
set -euo pipefail
cd "$(dirname "$0")/.."
UPDATE_CRDS=1 cargo test --locked --workspace --test crds
