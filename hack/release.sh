#!/usr/bin/env bash
# Builds the release archive for this machine's architecture, and its SHA-256 sum, in target/archives.
# The program needs a glibc as new as this machine's, so build on the oldest system that you support.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --locked --release
target=${CARGO_TARGET_DIR:-target}
version=$("$target/release/flotilla" --version)
name=flotilla-${version#flotilla }-linux-$(uname -m)
folder=$target/archives/$name

rm -rf "$folder"
mkdir -p "$folder"
cp -R "$target/release/flotilla" LICENSE README.md CHANGELOG.md CONTRIBUTING.md deploy docs examples "$folder"
cd "$target/archives"
tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --file "$name.tar.gz" "$name"
rm -r "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$PWD/$name.tar.gz"
