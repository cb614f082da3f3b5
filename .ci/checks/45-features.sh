#!/bin/bash
# The opt-in features: `iree`, `ndarray` and `tokio`.
set -euo pipefail

# Every command selects the same packages and features, so that IREE's runtime is built once.
with=(--package taskweft --package taskweft-compilers --package taskweft-tests
    --features 'taskweft-tests/iree,taskweft-tests/ndarray,taskweft-tests/tokio')

cargo clippy "${with[@]}" --all-targets -- -D warnings
cargo test "${with[@]}" --test features --test mlir
cargo test "${with[@]}" --lib --test compilers -- mlir::
cargo test "${with[@]}" --doc -- future:: ndarray:: manual::futures manual::arrays

cargo build "${with[@]}" --example server --example mlir
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
for example in server mlir; do
    TASKWEFT_CACHE=$cache "${CARGO_TARGET_DIR:-target}/debug/examples/$example"
done
