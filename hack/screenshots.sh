#!/usr/bin/env bash
# Makes the console's pictures in docs/images from the demo. Needs Chromium. They look best with the font Inter.
#   hack/screenshots.sh [BINARY]    by default a debug build
set -euo pipefail
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || cargo build --locked
work=$(mktemp -d)
"${1:-${CARGO_TARGET_DIR:-target}/debug/flotilla}" demo >"$work/log" 2>&1 &
demo=$!
trap 'kill "$demo"; wait "$demo" || true; rm -r "$work"' EXIT
until grep -q 'Press Ctrl-C' "$work/log"; do
  kill -0 "$demo" || { cat "$work/log" >&2 && exit 1; }
  sleep 1
done
# The members report their load with their next probe.
sleep 12

flags=(--headless --disable-gpu --hide-scrollbars --no-proxy-server --user-data-dir="$work/profile"
  --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1')
[ "$(id -u)" != 0 ] || flags+=(--no-sandbox)
# shoot NAME PAGE HEIGHT uses the latest link, since each works once.
shoot() {
  local link
  link=$(grep -o 'http://[^ ]*?code=[0-9a-f]*' "$work/log" | tail -n 1)
  chromium "${flags[@]}" --window-size="1280,$3" --screenshot="docs/images/$1.png" "${link/\?/$2?}" 2>/dev/null
}
mkdir -p docs/images
shoot overview "" 700
shoot rollout rollouts/payments/checkout 980
