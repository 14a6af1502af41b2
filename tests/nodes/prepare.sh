# shellcheck shell=bash
# What hack/real-nodes.sh installs and builds while it still has a network. It all ends up in $FLOTILLA_TEST_ASSETS:
#   bin/          the programs of the tests and of `flotilla up`
#   kubernetes/   a folder of programs for each version
#   images/       the archives that nodes load
#   previous/     the last release's source, program and image

# The latest of each minor version that conda-forge has.
newest=1.34.3
older=(1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4)
previous_release=7edfa7e

# shellcheck source=hack/programs.sh
. hack/programs.sh
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
assets=$target/real-nodes
export FLOTILLA_TEST_ASSETS=$assets FLOTILLA_TEST_BIN_DIR=$assets/bin
PATH=$PATH:/usr/sbin

step() { echo "[${SECONDS}s] $1"; }

install_kubernetes() {
  conda_install "nodes/kubernetes-$1" "kubernetes-"{server,node,client}"=$1"
  ln -sfn "$cache/nodes/kubernetes-$1/bin" "$assets/kubernetes/$1"
}

install_old_kubernetes() {
  for version in "${older[@]}"; do install_kubernetes "$version"; done
}

install_programs() {
  mkdir -p "$assets"/{bin,kubernetes,images}
  local missing=()
  for pair in containerd:containerd runc:runc /usr/lib/cni/ptp:containernetworking-plugins nft:nftables iptables:iptables \
    ip:iproute2 conntrack:conntrack busybox:busybox-static socat:socat squid:squid strip:binutils glewlwyd:glewlwyd sqlite3:sqlite3; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  if [ ${#missing[@]} -gt 0 ]; then
    step "installing ${missing[*]}"
    # shellcheck disable=SC2154 # The caller sets it.
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  fi
  # conda-forge's etcd is too old for the chart's apiserver.
  debian_unpack nodes/etcd etcd-client etcd-server
  install_kubernetes "$newest"
  conda_install helm-4 kubernetes-helm=4
  conda_install prometheus prometheus=2
  conda_install nodes/coredns coredns=1
  ln -sf "$cache"/nodes/etcd/usr/bin/etcd* "$assets/kubernetes/$newest"/{kubectl,kube-apiserver,kube-controller-manager} \
    "$cache"/{helm-4/bin/helm,nodes/coredns/bin/coredns} "$target/debug/flotilla" "$assets/bin"
}

# image FILE NAME PROGRAM...
image() { hack/image.sh -o "$assets/$1.tar" "${@:2}" >/dev/null; }

# flotilla_image FILE NAME PROGRAM
flotilla_image() {
  strip --strip-debug -o "$assets/flotilla" "$3"
  image "$1" "$2" "$assets/flotilla"
}

build_images() {
  step "building flotilla and the tests"
  # With the same features as hack/test.sh, so that the two share a build.
  # shellcheck disable=SC2034 # The caller runs it.
  tests=$(cargo test --locked --workspace --no-run --test nodes --test e2e --message-format=json-render-diagnostics |
    grep -o '"executable":"[^"]*/nodes-[^"]*' | cut -d'"' -f4)
  step "building the images"
  flotilla_image images/flotilla registry.example/flotilla:0.1.0 "$target/debug/flotilla"

  # These stand in for the images that the hub's chart names.
  default() { grep -o "registry.k8s.io/$1:.*" deploy/charts/hub/values.yaml; }
  image images/etcd "$(default etcd)" "$assets/bin/etcd"
  for program in kube-apiserver kube-controller-manager; do
    image "images/$program" "$(default $program)" "$assets/bin/$program"
  done
  image images/prometheus registry.example/prometheus:2 "$cache/prometheus/bin/prometheus"

  mkdir -p "$assets/applets/bin"
  for applet in $(busybox --list); do ln -sf /usr/local/bin/busybox "$assets/applets/bin/$applet"; done
  printf '#!/bin/sh\nexec sleep 2147483647\n' >"$assets/pause"
  for script in "$assets/pause" tests/nodes/web; do
    image "images/${script##*/}" -a "$assets/applets" "registry.example/${script##*/}:1" "$script" "$(command -v busybox)"
  done
  image images/socat -a "$assets/applets" registry.example/socat:1 "$(command -v busybox)" "$(command -v socat)"
}

build_previous_release() {
  local folder=$assets/previous/$previous_release
  if [ ! -e "$folder.tar" ]; then
    step "building the release at $previous_release"
    mkdir -p "$folder"
    git archive "$previous_release" | tar -x -C "$folder"
    (cd "$folder" && CARGO_PROFILE_DEV_DEBUG=false cargo build --locked --target-dir target)
    flotilla_image "previous/$previous_release" registry.example/flotilla:previous "$folder/target/debug/flotilla"
    mv "$assets/flotilla" "$folder/flotilla"
    rm -r "$folder/target"
  fi
  ln -sfn "$previous_release" "$assets/previous/source"
  ln -sf "$previous_release.tar" "$assets/previous/image.tar"
}
