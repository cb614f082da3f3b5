#!/bin/bash
# MLIR on `cpu` places. It needs IREE's runtime, which the default build leaves out.
set -euo pipefail

cargo test --package taskweft-places --features iree-runtime --lib --test compilers -- mlir::
