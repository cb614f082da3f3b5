#!/usr/bin/env bash
# The peers compile, and their checksums agree with weft's. No ratio is judged on a shared machine.
set -euo pipefail

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cargo build --quiet --locked --release -p taskweft-stress
make --silent --jobs "$(nproc)" --directory stress/peers CARGO_TARGET_DIR="$target"
stress/peers/compare_devices.py "$target/release/weft" --peers "$target/peers" --quick
