#!/usr/bin/env bash
# Runs the parsers' fuzz targets under libFuzzer, one after the other. A failing input is kept in
# fuzz/artifacts, and FUZZ_SECONDS (600) is the time for each target.
#
#   fuzz.sh [batches] [message] [definition] [protobuf] [statement]
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
cd "$HACK/../fuzz"

targets=("$@")
((${#targets[@]})) || targets=(batches message definition protobuf statement)
for target in "${targets[@]}"; do
  [[ -e fuzz_targets/$target.rs ]] || usage
done
have cargo || die "Rust 1.95 or later is needed; install it with rustup"
need c++ g++

# The parsers have no unsafe code and so need no sanitizer, and coverage alone works on stable Rust.
# With an explicit --target, cargo does not apply these flags to build scripts.
host=$(rustc --print host-tuple)
flags=-Cpasses=sancov-module
for option in level=4 inline-8bit-counters pc-table trace-compares; do
  flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags cargo build --locked --features engine --target "$host" --target-dir target

for target in "${targets[@]}"; do
  mkdir -p "corpus/$target" artifacts
  "target/$host/debug/$target" "corpus/$target" "seeds/$target" -artifact_prefix="artifacts/$target-" \
    -max_total_time="${FUZZ_SECONDS:-600}" -timeout=60 -rss_limit_mb=1024 -print_final_stats=1
done
