# shellcheck shell=bash
# What the scripts in this folder share: the cache, installing into it, and waiting.

HACK=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/routineload
# shellcheck disable=SC2034 # Used by the scripts that source this file.
readonly HACK CACHE

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# Prints the calling script's opening comment.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

# A short hash of standard input. It names a cache folder, so a changed pin installs anew.
fingerprint() { sha256sum | cut -c1-12; }

# install_once DIR COMMAND...: has COMMAND fill DIR, unless an earlier run finished doing so.
# A second caller waits for the first; a half-filled DIR is made again.
install_once() {
  local dir=$1
  shift
  [[ -e $dir/.installed ]] && return
  mkdir -p "$(dirname "$dir")"
  (
    flock 9
    [[ -e $dir/.installed ]] && exit
    say "Installing $dir"
    rm -rf "$dir"
    "$@" >&2 9>&-
    touch "$dir/.installed"
  ) 9>"$dir.lock"
}

# apt_install PACKAGE...: installs whichever of these Debian packages are missing.
apt_install() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! have apt-get; then
    die "missing packages; on Debian, run: sudo apt-get install ${missing[*]}"
  fi
  apt_get update
  apt_get install --no-install-recommends -o Dpkg::Use-Pty=0 "${missing[@]}"
}

apt_get() {
  mkdir -p "$CACHE"
  DEBIAN_FRONTEND=noninteractive flock "$CACHE/apt.lock" apt-get -qq -y -o DPkg::Lock::Timeout=300 "$@" >&2
}

# need COMMAND PACKAGE: installs the Debian PACKAGE unless COMMAND is there already.
need() { have "$1" || apt_install "$2"; }

# conda_tools NAME SPEC...: installs these conda-forge packages once and appends them to TOOL_PATH.
conda_tools() {
  local dir
  dir=$CACHE/$1-$(fingerprint <<<"$*")
  install_once "$dir" conda_create "$dir" "${@:2}"
  TOOL_PATH=${TOOL_PATH:+$TOOL_PATH:}$dir/bin
}

conda_create() {
  have micromamba || die "micromamba is needed to install ${*:2}." \
    "Get it as https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html says" \
    "(it is one file, to put on PATH), then run this again."
  flock "$CACHE/conda.lock" micromamba create --quiet --yes --root-prefix "$CACHE/conda" \
    --prefix "$1" --override-channels -c conda-forge "${@:2}"
}

# maven_jars POM DIR: copies the jars that POM lists, and those that they need, into DIR.
maven_jars() {
  need mvn maven
  mvn --batch-mode --quiet --file "$1" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$2"
}

# An unused port below both the kernel's ephemeral range and the range that tests/kit draws from.
free_port() {
  local port
  while port=$((10000 + RANDOM % 10000)); grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp{,6}; do :; done
  echo "$port"
}

# await SECONDS COMMAND...: repeats COMMAND until it succeeds; fails once the time is up.
await() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.3
  done
}

# side_by_side FIRST SECOND: runs both commands at once, and fails if either does. What the second
# prints is held back until both have ended. In a pipeline, unlike in the background, Ctrl-C reaches both.
side_by_side() {
  local held status=0
  held=$(mktemp)
  { "$2" &>"$held"; } | "$1" || status=$?
  cat "$held"
  rm "$held"
  return "$status"
}

# When a process started, which tells it from a later one with the same id. Fails if it has ended.
process_birth() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "$(</proc/sys/kernel/random/boot_id)/${fields[19]}"
}
