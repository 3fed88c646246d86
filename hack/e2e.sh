#!/usr/bin/env bash
# Runs tests/e2e against a real cluster whose pods run this checkout's binary.
# Arguments go to the test binary. With KEEP=1 a running cluster is reused, and is left up.
# The binary in ROUTINELOAD_TEST_PREVIOUS, if that is set, becomes the image routineload:previous.
#
#   e2e.sh [FILTER]
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
cd "$HACK/.."

((EUID == 0)) || die "the cluster tests need root, to create namespaces and run containers. Run 'make e2e' as root."

# Nothing can be downloaded from inside the cluster's network.
need jq jq
need lua5.1 lua5.1
hack/kafka.sh install
hack/logins.sh install
# Not Debian's, which cannot discover pods.
conda_tools prometheus prometheus=2.34.0
PATH=$TOOL_PATH:$PATH
artifacts=$(cargo test --workspace --test e2e --no-run --message-format json-render-diagnostics)
executable() { jq --raw-output --arg name "$1" 'select(.target.name == $name) | .executable // empty' <<<"$artifacts"; }

finish() {
  local status=$?
  # A test that fails prints its own part of the cluster, and exits with 101.
  ((status == 0 || status == 101)) || hack/cluster.sh report >&2 || true
  if [[ ${KEEP:-} == 1 ]]; then
    say "Keeping the cluster. Look with 'hack/cluster.sh exec kubectl get pods -A'; end it with 'hack/cluster.sh down'."
  else
    hack/cluster.sh down
  fi
}
trap finish EXIT

if [[ ${KEEP:-} != 1 ]] || ! hack/cluster.sh status; then
  hack/cluster.sh up
  hack/cluster.sh check
fi
hack/cluster.sh load "$(executable routineload)"
[[ -z ${ROUTINELOAD_TEST_PREVIOUS:-} ]] || hack/cluster.sh load "$ROUTINELOAD_TEST_PREVIOUS" routineload:previous
# The tests mostly wait, so many run at once; but all together would starve the pods of a busy machine.
RUST_TEST_THREADS=${RUST_TEST_THREADS:-10} CARGO_MANIFEST_DIR=$PWD hack/cluster.sh exec "$(executable e2e)" "$@"
