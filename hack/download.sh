#!/usr/bin/env bash
# Packs the command and its licences from an image's files into DIR/routineload-VERSION-linux-ARCH.tar.gz.
#
#   download.sh ROOTFS DIR
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
(($# == 2)) || usage
root=$(realpath "$1")

version=$("$root/usr/local/bin/routineload" --version)
mkdir -p "$2"
tar --create --gzip --owner=0 --group=0 --file "$2/${version/ /-}-linux-$(dpkg --print-architecture).tar.gz" \
  --directory "$root/usr/local/bin" routineload \
  --directory "$root/usr/share/licenses/routineload" LICENSE THIRD-PARTY-NOTICES
