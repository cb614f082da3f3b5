# shellcheck shell=bash disable=SC2034
# What the checks of the opt-in features select. With one selection, the workspace is built only once more.
with=(--locked --workspace --features=taskweft-stress/{iree,mpi,wgpu} --features=taskweft-tests/{iree,ndarray,tokio,wgpu})
