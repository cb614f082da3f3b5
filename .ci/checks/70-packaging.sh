#!/usr/bin/env bash
# Licences, the oldest supported Rust, the public API, and installing from outside the checkout.
set -euo pipefail

"$TASKWEFT_TOOLS/cargo-deny/bin/cargo-deny" --locked check licenses

oldest="$TASKWEFT_TOOLS/oldest-rust/bin"
RUSTC="$oldest/rustc" "$oldest/cargo" check --quiet --locked --target-dir "${CARGO_TARGET_DIR:-target}/oldest-rust" \
    --package taskweft --package taskweft-stress --features taskweft/ndarray,taskweft/tokio

scripts/check-api.sh
scripts/check-install.sh from_packages
