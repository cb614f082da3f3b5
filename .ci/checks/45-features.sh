#!/bin/bash
# Clippy with all the opt-in features, and the tests of `iree`, `ndarray` and `tokio`.
set -euo pipefail

source .ci/features.sh

cargo clippy "${with[@]}" --all-targets -- -D warnings
# `75-systems.sh` does the same for `wgpu`.
for alone in iree mpi; do
    cargo clippy --quiet --locked --workspace --features "taskweft-stress/$alone" -- -D warnings
done
cargo test "${with[@]}" --test features --test mlir
cargo test "${with[@]}" --lib --test compilers -- mlir::
cargo test "${with[@]}" --test cli -- call::
cargo test "${with[@]}" --doc -- future:: ndarray:: manual::futures manual::arrays

cargo build "${with[@]}" --example server --example mlir
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
for example in server mlir; do
    TASKWEFT_CACHE=$cache "${CARGO_TARGET_DIR:-target}/debug/examples/$example"
done
