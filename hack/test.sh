#!/usr/bin/env bash
# All that CI runs: lint, the cluster tests with the unit tests beside the last of them, and then the integration tests.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
cd "$HACK/.."

results=$(mktemp)
# The cluster tests create this file when only those are left that run one at a time, and leave a core idle.
export ROUTINELOAD_TEST_IDLE=$results.idle
trap 'rm -f "$results" "$ROUTINELOAD_TEST_IDLE"' EXIT

# suite TARGET: runs a Make target, and adds its result to the summary.
suite() {
  local start=$SECONDS result=passed
  make --no-print-directory "$1" || result=FAILED
  echo "$1 $result in $((SECONDS - start)) s" >>"$results"
}

# The cluster tests fail without root. Outside CI they are skipped instead, and the summary says so.
on_cluster() {
  if ((EUID != 0)) && [[ ${CI:-} != true ]]; then
    echo "e2e SKIPPED: the cluster tests need root" >>"$results"
  else
    suite e2e
  fi
  touch "$ROUTINELOAD_TEST_IDLE"
}
off_cluster() {
  until [[ -e $ROUTINELOAD_TEST_IDLE ]]; do sleep 1; done
  RUST_TEST_THREADS=1 suite unit
}

make --no-print-directory lint
# Build everything first, so that the compiler does not compete with the tests for CPU.
cargo test --workspace --tests --no-run --quiet
side_by_side on_cluster off_cluster
# The integration tests run last and alone: their hundreds of threads would starve the API server and the pods.
suite integration
cat "$results"
! grep --quiet FAILED "$results"
