#!/usr/bin/env bash
# Runs the Dockerfile with buildah, and checks the image and the download that is packed from it. Needs root.
# It pulls nothing and makes no release build: a stand-in takes the place of the Rust image. That has
# this machine's programs, and a `cargo build` that hands over the debug binary.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
cd "$HACK/.."
((EUID == 0)) || die "buildah needs root here"
need buildah buildah
need jq jq

binary=$(cargo test --workspace --test e2e --no-run --message-format json-render-diagnostics |
  jq --raw-output 'select(.target.name == "routineload") | .executable // empty')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

toolchain=$(rustc --print sysroot) cargo_home=${CARGO_HOME:-$HOME/.cargo}
builder=$(buildah from scratch)
root=$(buildah mount "$builder")
install -d "$root/stand-in" "$root/tmp"
for folder in bin lib lib64 sbin; do ln -s "usr/$folder" "$root/$folder"; done
cat >"$root/stand-in/cargo" <<SCRIPT
#!/bin/sh
[ "\$1" = build ] || exec $toolchain/bin/cargo --offline "\$@"
exec install -D $binary target/release/routineload
SCRIPT
chmod +x "$root/stand-in/cargo"
buildah config --env "PATH=/stand-in:$toolchain/bin:/usr/bin" --env "CARGO_HOME=$cargo_home" "$builder"
buildah commit --quiet "$builder" builder

# /usr/local is left out, because the Dockerfile mounts its own cache there.
volumes=()
for path in /usr/{bin,lib,lib64,share} /etc/{alternatives,ssl/certs} /var/lib/dpkg "$toolchain" "$cargo_home" "$binary"; do
  [[ ! -e $path ]] || volumes+=(--volume "$path:$path:ro")
done
TMPDIR=$work buildah build --quiet --pull-never --from builder "${volumes[@]}" --tag routineload .

container=$(buildah from --pull-never routineload)
root=$(buildah mount "$container")
# Before anything runs in it, since buildah then adds files of its own.
programs=$(find "$root" -type f -perm /111 -not -name '*.so*' -printf '%P\n')
[[ $programs == usr/local/bin/routineload ]] || die "the image has other programs: $programs"

say "== The image starts as its own user, and as any other in group 0, as on OpenShift"
version=$("$binary" --version)
[[ $(buildah inspect --type image routineload | jq --raw-output '.OCIv1.config | .User + " " + .Entrypoint[0]') == \
  "65532:65532 /usr/local/bin/routineload" ]] || die "the image has another user or entrypoint"
for user in 65532:65532 1000680000:0; do
  [[ $(buildah run --user "$user" "$container" routineload --version) == "$version" ]] || die "it does not start as $user"
  buildah run --user "$user" "$container" routineload check -f - <examples/json.yaml
done

say "== The download runs, and has the notices of the C libraries"
hack/download.sh "$root" "$work/dist"
tar --extract --file "$work"/dist/*.tar.gz --directory "$work/dist"
[[ $("$work/dist/routineload" --version) == "$version" ]] || die "the download does not start"
for file in librdkafka/LICENSES.txt openssl/LICENSE.txt krb5/NOTICE sasl2/COPYING zstd/LICENSE zlib/LICENSE mimalloc/LICENSE; do
  grep --quiet "^--- .*/$file" "$work/dist/THIRD-PARTY-NOTICES" || die "the notices lack $file"
done
say "The image and the download passed"
