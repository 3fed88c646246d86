#!/usr/bin/env bash
# Lays out the image's files. The Dockerfile and the cluster tests both build the image from this.
#
#   rootfs.sh BINARY DIR
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
(($# == 2)) || usage
binary=$1 root=$2
umask 022

install -D -m 755 "$binary" "$root/usr/local/bin/routineload"
# glibc with its loader and libresolv, and libgcc, at the paths where the binary finds them on this machine.
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
  install -D -m 755 "$library" "$root$library"
done
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$HACK/../LICENSE" "$root/usr/share/licenses/routineload/LICENSE"
for package in libc6 libgcc-s1 ca-certificates; do
  install -D -m 644 "/usr/share/doc/$package/copyright" "$root/usr/share/licenses/$package/copyright"
  dpkg-query --show --showformat 'Debian source package ${source:Package} ${source:Version}\n' "$package" \
    >"$root/usr/share/licenses/$package/source"
done
# Those files refer to these for the full texts.
install -D -m 644 -t "$root/usr/share/common-licenses" /usr/share/common-licenses/{GPL-2,GPL-3,LGPL-2.1,MPL-2.0}
install -d -m 1777 "$root/tmp"
echo 'nonroot:x:65532:65532::/:/sbin/nologin' >"$root/etc/passwd"
echo 'nonroot:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
