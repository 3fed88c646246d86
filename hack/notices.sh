#!/usr/bin/env bash
# Prints the licences and notices of every crate that goes into the binary on this architecture. They
# include those of the C libraries that crates bundle, such as librdkafka, OpenSSL and MIT Kerberos.
#
#   notices.sh
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
(($# == 0)) || usage
cd "$HACK/.."
export LC_ALL=C

# Build dependencies count, since some of them are the source of a C library. A path marks a crate of ours.
crates=$(cargo tree --locked --package routineload --edges normal,build --prefix none --format '{p}|{l}|{r}' |
  sed -e 's/ (\*)$//' -e 's/ (proc-macro)//' -e '\| (/|d' | sort --unique)

# text TITLE FILE: prints a licence, or names the earlier one that is the same.
declare -A printed
text() {
  local digest
  digest=$(fingerprint <"$2")
  if [[ -v printed[$digest] ]]; then
    printf '\n--- %s: the same as %s\n' "$1" "${printed[$digest]}"
  else
    printed[$digest]=$1
    printf '\n--- %s\n\n' "$1"
    cat "$2"
  fi
}

echo "routineload is built from the following software."
while IFS='|' read -r crate licence repository; do
  name=${crate/ v/-}
  folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name")
  [[ -d ${folders[0]} ]] || die "the source of $crate is not unpacked; run cargo build first"
  printf '\n\n=== %s\nLicence: %s\n%s\n' "$crate" "$licence" "${repository:+Source: $repository}"
  mapfile -t files < <(find "${folders[0]}" -type f -regextype posix-extended \
    -iregex '.*/(licen[sc]e|copying|copyright|notice|unlicense)[^/]*' \
    -not -regex '.*\.(h|c|rs|pm|rtf)' -printf '%P\n' | sort)
  for file in "${files[@]}"; do text "$name/$file" "${folders[0]}/$file"; done

  # Some crates name their licence, and leave its text out of their package.
  [[ $(printf '%s\n' "${files[@]}" | grep --count '^[^/]\+$') == 0 ]] || continue
  sed -n '/^authors = /{:more; /\]$/!{N; b more}; s/[]["\n]//g; s/  */ /g; s/, *$//; s/^authors = */Authors: /p}' "${folders[0]}/Cargo.toml"
  case $licence in
  *Apache-2.0 | Apache-2.0\ OR* | Apache-2.0/*) text Apache-2.0 LICENSE ;;
  MIT) text MIT "$HACK/licenses/MIT" ;;
  *) die "$crate has no licence file; add the text of $licence to hack/licenses, and name it in $0" ;;
  esac
done <<<"$crates"
