#!/usr/bin/env bash
# Compares the public API of `taskweft` with its listing, or with `--update` rewrites the listing.
# The oldest supported Rust makes the JSON, because its format and std's paths change between releases.
set -euo pipefail
cd "$(dirname "$0")/.."

listing=tests/api/taskweft.txt
# `iree` and `wgpu` add no item, and are slow to build.
features=drivers,mpi,ndarray,tokio
rust="${TASKWEFT_TOOLS:-$HOME/.cache/taskweft-tools}/oldest-rust/bin"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}/oldest-rust")

case "$*" in
"" | --update) ;;
*) echo "usage: $0 [--update]" >&2 && exit 2 ;;
esac
[ -d "$rust" ] || { echo "$rust is missing: run \`source .ci/install/45-packaging.sh\`" >&2; exit 2; }

PATH="$rust:$PATH" RUSTDOC="$PWD/scripts/rustdoc-unstable.sh" RUSTDOCFLAGS="-Zunstable-options --output-format=json" \
    cargo doc --quiet --locked --no-deps --package taskweft --features "$features" --target-dir "$target"
cargo run --quiet --locked --package taskweft-api-listing "$target/doc/taskweft.json" >"$target/found.txt"

if grep 'taskweft_[a-z]*::' "$target/found.txt"; then
    echo "These lines make types of internal crates public."
    exit 1
fi
[ $# -eq 0 ] || cp "$target/found.txt" "$listing"
if ! diff --unified=0 --label listed "$listing" --label found "$target/found.txt"; then
    echo "The public API changed. If that is meant, run scripts/check-api.sh --update"
    exit 1
fi
echo "The public API is as listed, in $(wc -l <"$listing") lines."
