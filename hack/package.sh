#!/usr/bin/env bash
# Installs the product from outside the checkout, by the commands in the docs. Each way of installing
# then runs the quick start, on a new cluster. Needs root. The Git install takes the last commit.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
# shellcheck source=hack/cluster/tools.sh
source "$HACK/cluster/tools.sh"
cd "$HACK/.."
((EUID == 0)) || die "the package tests need root, for their cluster"

need jq jq
client_tools
have go || conda_tools go go-nocgo
kubeconform=$CACHE/kubeconform-v0.8.0
PATH=$kubeconform:$TOOL_PATH:$PATH
install_once "$kubeconform" env GOBIN="$kubeconform" go install github.com/yannh/kubeconform/cmd/kubeconform@v0.8.0

checkout=$PWD work=$(mktemp -d)
metadata=$(cargo metadata --no-deps --format-version 1)
target=$(jq --raw-output .target_directory <<<"$metadata")
version=$(jq --raw-output '.packages[] | select(.name == "routineload") | .version' <<<"$metadata")
export CLUSTER=package-$$ REGISTRY=localhost REPOSITORY=file://$checkout
trap '"$HACK/cluster.sh" down; rm -rf "$work"' EXIT

# block NAME: prints the block of the docs that is tagged test=NAME.
block() { sed -n "/^\`\`\`sh test=$1\$/,/^\`\`\`/{//!p}" "$checkout"/docs/*.md | grep .; }

# run_block NAME: runs that block in the current folder, on the cluster if it is up.
run_block() {
  local script enter=()
  script=$(block "$1") || die "no block has test=$1"
  if "$HACK/cluster.sh" status; then enter=("$HACK/cluster.sh" exec); fi
  "${enter[@]}" bash -euxo pipefail -c "$script"
}

# For the blocks: an unoptimised build, whose dependencies are kept for the next one.
cargo() {
  [[ $1 != install ]] || set -- "$@" --debug --target-dir "$INSTALL_TARGET"
  command cargo "$@"
}
export -f cargo
export INSTALL_TARGET=$target/install

# new_cluster BINARY
new_cluster() {
  "$HACK/cluster.sh" up
  "$HACK/cluster.sh" load "$1" "$REGISTRY/routineload:$version"
  export ROUTINELOAD_TEST_INSTALLED=$1
}

quick_start() {
  KEEP=1 "$HACK/e2e.sh" the_quick_start_loads
  "$HACK/cluster.sh" exec kubectl get deployment --namespace routineload --output wide
}

say "== kubeconform takes the examples, and refuses a misspelt field"
mkdir "$work/jobs"
cp -r schemas "$work"
cp examples/*.yaml "$work/jobs"
cd "$work"
run_block kubeconform
sed -i s/topic:/topik:/ jobs/json.yaml
refusal=$(run_block kubeconform) && die "kubeconform took a misspelt field"
grep topik <<<"$refusal"

say "== cargo install, from the packaged crate and from Git"
crates=(routineload routineload-core routineload-fetch routineload-format)
cargo package --quiet --manifest-path "$checkout/Cargo.toml" --no-verify --allow-dirty "${crates[@]/#/--package=}"
for crate in "${crates[@]}"; do tar --extract --file "$target/package/$crate-$version.crate" --touch; done
cd "routineload-$version"
run_block cargo-patch
export CARGO_INSTALL_ROOT=$work/crate
run_block cargo-path
cd "$work"
CARGO_INSTALL_ROOT=$work/git
run_block cargo-git

say "== The crate's binary with the packaged chart"
"$HACK/dist.sh" "$REGISTRY/routineload:$version" "$work"
new_cluster "$work/crate/bin/routineload"
run_block helm-package
quick_start

say "== Git's binary with install.yaml"
new_cluster "$work/git/bin/routineload"
cp "$checkout/install.yaml" .
run_block plain
quick_start

say "== The quick start's own install, in a fresh clone"
git clone --quiet "$REPOSITORY" clone
cd clone
new_cluster "$work/git/bin/routineload"
run_block helm
quick_start
say "Every way of installing ran the quick start"
