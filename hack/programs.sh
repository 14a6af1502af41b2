# shellcheck shell=bash
# Installing programs into the cache, for the other scripts.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/flotilla

# conda_install FOLDER PACKAGE... installs into that folder of the cache, once.
conda_install() {
  [ ! -d "$cache/$1/bin" ] || return 0
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "installing $2 needs micromamba or conda" >&2 && exit 1; }
  echo "installing $2"
  "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$cache/$1" "${@:2}" >/dev/null
}

# The same, and puts its programs on PATH.
conda_use() {
  conda_install "$@"
  PATH=$cache/$1/bin:$PATH
}

# debian_unpack FOLDER PACKAGE... unpacks Debian 13's packages into that folder of the cache, once. It needs no root.
debian_unpack() {
  [ ! -d "$cache/$1/usr/bin" ] || return 0
  local work mirror
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] ||
    { echo "apt knows no mirror of Debian; run apt-get update, or put the programs of ${*:2} in $cache/$1/usr/bin" >&2 && exit 1; }
  echo "unpacking ${*:2}"
  work=$(mktemp -d)
  mkdir -p "$work"/{lists/partial,none} "$cache/$1"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/list"
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$work/list" -o Dir::Etc::SourceParts="$work/none"
    -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download "${@:2}")
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$cache/$1"; done
  rm -r "$work"
}

# console_tools installs the checks of the console's script, and axe-core, unless they are current.
console_tools() {
  command -v npm >/dev/null || conda_use nodejs nodejs=22
  [ pkg/console/node_modules/.package-lock.json -nt pkg/console/package-lock.json ] ||
    npm --prefix pkg/console ci --ignore-scripts --no-audit --no-fund --silent
}
