#!/usr/bin/env bash
# Checks the format of the Rust code, and lints everything: code, chart, workflows and dependencies.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
# shellcheck source=hack/cluster/tools.sh
source "$HACK/cluster/tools.sh"
cd "$HACK/.."

have cargo || die "Rust 1.95 or later is needed; install it with rustup"
cargo fmt --version &>/dev/null || die "rustfmt is needed; run: rustup component add rustfmt"
cargo clippy --version &>/dev/null || die "clippy is needed; run: rustup component add clippy"
client_tools
conda_tools shellcheck shellcheck=0.11.0
conda_tools actionlint actionlint=1.7.12
conda_tools python-lint ruff=0.16.9 mypy=2.3.0
have promtool || promtool_tools
need luacheck lua-check
PATH=$TOOL_PATH:$PATH
mapfile -t scripts < <(find . -name target -prune -o -name '*.sh' -print)
mapfile -t python_scripts < <(find tests -name '*.py')

set -x
cargo fmt --all --check
cargo fmt --manifest-path fuzz/Cargo.toml --check
shellcheck --external-sources .ci/run "${scripts[@]}"
actionlint .github/workflows/*.yaml
ruff check --no-cache "${python_scripts[@]}"
ruff format --no-cache --line-length 120 --check "${python_scripts[@]}"
mypy --strict --ignore-missing-imports --cache-dir /dev/null "${python_scripts[@]}"
luacheck --quiet --std lua51 --read-globals obj -- gitops
hack/outside.sh build
hack/logins.sh install
helm lint --strict charts/routineload
promtool test rules tests/alerts.yaml
hack/generate.sh check
hack/deny.sh bans licenses sources
cargo clippy --workspace --all-targets --locked -- -D warnings
cargo clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings
