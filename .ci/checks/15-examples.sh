#!/usr/bin/env bash
# Runs every example, each of which checks its own result.
set -euo pipefail

source .ci/examples.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
built="$(realpath -m "${CARGO_TARGET_DIR:-target}")/debug"
with_double=$PWD/scripts/with-double.sh
export TASKWEFT_CACHE="$scratch/cache"

# With the workspace selected, this reuses what `cargo test --workspace` built.
cargo build --quiet --locked --workspace --lib --examples --bins

example() {
    echo "example $*"
    (cd "$scratch" && timeout 60 "$with_double" "$built/examples/$1" "${@:2}")
}

for file in runtime/examples/*.rs; do
    name=$(basename "$file" .rs)
    # An example that needs a feature is run by that feature's check.
    grep -A2 "^name = \"$name\"" runtime/Cargo.toml | grep -q required-features && continue
    example "$name"
done
for name in "${kernel_examples[@]}"; do
    for place in opencl:0 cuda:0 hip:0; do
        example "$name" "$place"
    done
done
example heat opencl:0 opencl:1
example stencil opencl:0 opencl:1
example cuda_c cuda:0
example cuda_c hip:0

# These programs need a C compiler, so `cargo test` only compiles them.
for page in README.md docs/wgsl.md; do
    sed 's/^```rust,no_run$/```rust/' "$page" >"$scratch/page.md"
    rustdoc --test "$scratch/page.md" --edition 2024 -L "$built/deps" --extern "taskweft=$built/libtaskweft.rlib"
done
