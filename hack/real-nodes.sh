#!/usr/bin/env bash
# Runs the tests in tests/nodes, on clusters with real kubelets. It needs root or sudo, Debian, and micromamba or conda.
#   hack/real-nodes.sh            every test
#   hack/real-nodes.sh skew::     some of them
#   hack/real-nodes.sh --quick    only the test that installs both charts and runs a Pod
#   hack/real-nodes.sh --shell    a shell in the tests' network, where tests/nodes/cluster.sh starts a cluster
set -euo pipefail
cd "$(dirname "$0")/.."

as_root=()
if [ "$(id -u)" != 0 ]; then
  as_root=(sudo --preserve-env)
  sudo true || { echo "real nodes need root, for their namespaces and cgroups" >&2 && exit 1; }
fi
# shellcheck source=tests/nodes/prepare.sh
. tests/nodes/prepare.sh

install_programs
build_images

isolated() { "${as_root[@]}" env PATH="$FLOTILLA_TEST_BIN_DIR:$PATH" tests/nodes/isolate.sh "$@"; }
run() {
  [ "$("$tests" --list "$@" | grep -c ': test$')" != 0 ] || { echo "no test matches $*" >&2 && exit 1; }
  step "starting the clusters; their logs are in $target/tmp/nodes"
  isolated "$tests" --nocapture --test-threads=4 "$@"
}
case ${1:-} in
  --shell) isolated "$BASH" "${@:2}" ;;
  --quick) run smoke:: ;;
  *)
    install_old_kubernetes
    build_previous_release
    if [ $# -gt 0 ]; then
      run "$@"
    else
      # Its nine clusters need two cores to themselves.
      run --skip skew::
      run skew::
    fi
    ;;
esac
