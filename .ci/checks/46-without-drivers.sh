#!/usr/bin/env bash
# The CPU-only build, with `default-features = false`.
set -euo pipefail

without=(--quiet --locked --package taskweft --no-default-features --test without_drivers)
cargo clippy "${without[@]}" -- -D warnings
cargo test "${without[@]}" | grep ' 1 passed'
