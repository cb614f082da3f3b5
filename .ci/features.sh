# shellcheck shell=bash disable=SC2034
# What the checks of the opt-in features select. With one selection, IREE's runtime is built once.
with=(--workspace --features 'taskweft-stress/iree,taskweft-tests/iree,taskweft-tests/ndarray,taskweft-tests/tokio')
