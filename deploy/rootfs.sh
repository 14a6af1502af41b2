#!/usr/bin/env bash
# Fills a folder with all the files of an image. Both deploy/Dockerfile and hack/image.sh call it.
#   deploy/rootfs.sh FOLDER PROGRAM...
set -euo pipefail
root=$1
umask 022

# An earlier glibc resolves names with modules that ldd does not list.
glibc=$(getconf GNU_LIBC_VERSION)
if ! printf '%s\n' 'glibc 2.34' "$glibc" | sort --version-sort --check=quiet; then
  echo "an image needs glibc 2.34 or later, and this system has $glibc" >&2
  exit 1
fi

install -D --target-directory="$root/usr/local/bin" "${@:2}"
# ldd fails on a static program, and leaves out the loader of one that needs no library.
for library in $(ldd /bin/true "${@:2}" 2>/dev/null | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | sort -u); do
  install -D "$library" "$root$library"
done

install -D --mode=644 "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$root/etc/ssl/certs/ca-certificates.crt"
install -D --mode=644 "$(dirname "$0")/../LICENSE" "$root/usr/share/doc/flotilla/LICENSE"
for licence in /usr/share/doc/{ca-certificates,libc6,libgcc-s1}/copyright; do
  [ ! -e "$licence" ] || install -D --mode=644 "$licence" "$root$licence"
done
echo 'nonroot:x:65532:65532::/:/sbin/nologin' >"$root/etc/passwd"
echo 'nonroot:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
install --directory --mode=1777 "$root/tmp"
