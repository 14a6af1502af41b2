#!/usr/bin/env bash
# Builds the image of deploy/Dockerfile as an OCI archive, with no Docker and no root.
#   hack/image.sh registry.example/flotilla:0.1.0     writes target/image.tar
#   hack/image.sh [-o FILE] [-a FOLDER] NAME PROGRAM...
# The second form packs programs that are already built, and the first of them is the entry point.
# -a adds a folder's files to the image's root.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$repository/target}
output=$target/image.tar added=
fail() { echo "$1" >&2 && exit 2; }

while getopts o:a: option; do
  case $option in
    o) output=$OPTARG ;;
    a) added=$OPTARG ;;
    *) exit 2 ;;
  esac
done
name=${!OPTIND:-} programs=("${@:OPTIND+1}")
# containerd finds an image only by its full name.
[[ $name =~ ^(localhost|[A-Za-z0-9-]+[.:][A-Za-z0-9.:-]+)/[a-z0-9._/-]+:[A-Za-z0-9_.-]+$ ]] ||
  fail "give the image's name in lower case and with its registry and tag, such as registry.example/flotilla:0.1.0"
case $(uname -m) in
  x86_64) architecture=amd64 ;;
  aarch64) architecture=arm64 ;;
  *) fail "images are built for x86_64 and aarch64 only" ;;
esac
if [ ${#programs[@]} = 0 ]; then
  cargo build --locked --release --manifest-path "$repository/Cargo.toml" --target-dir "$target"
  programs=("$target/release/flotilla")
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$repository/deploy/rootfs.sh" "$work/root" "${programs[@]}"
[ -z "$added" ] || cp -R "$added/." "$work/root"
mkdir -p "$work/oci/blobs/sha256" "$(dirname "$output")"

# The same files give the same bytes.
pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=go+rX --directory "$@"; }
# Stores its input, and prints the fields that describe it. $1 is the media type.
blob() {
  cat >"$work/blob"
  local sum size
  sum=$(sha256sum <"$work/blob" | cut -c-64) size=$(stat --format=%s "$work/blob")
  mv "$work/blob" "$work/oci/blobs/sha256/$sum"
  echo "\"mediaType\": \"application/vnd.oci.image.$1\", \"size\": $size, \"digest\": \"sha256:$sum\""
}

layer=$(pack "$work/root" . | blob layer.v1.tar)
config=$(blob config.v1+json <<END
{"os": "linux", "architecture": "$architecture",
 "config": {"Env": ["PATH=/usr/local/bin:/bin"], "User": "65532:65532", "Entrypoint": ["$(basename "${programs[0]}")"]},
 "rootfs": {"type": "layers", "diff_ids": [${layer##* }]}}
END
)
manifest=$(blob manifest.v1+json <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": {$config}, "layers": [{$layer}]}
END
)
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/oci/oci-layout"
cat >"$work/oci/index.json" <<END
{"schemaVersion": 2, "manifests": [{$manifest,
 "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "${name##*:}"}}]}
END
pack "$work/oci" blobs index.json oci-layout >"$output"
echo "$output"
