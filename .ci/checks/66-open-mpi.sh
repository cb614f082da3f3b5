#!/usr/bin/env bash
# The tests of the `mpi` feature and the heat example, on Open MPI.
set -euo pipefail

source .ci/features.sh
prefix=$TASKWEFT_TOOLS/openmpi
# Cargo does not notice another MPI library. Another profile for its bindings builds anew only what uses them.
with+=(--quiet --config profile.dev.package.mpi-sys.opt-level=1)
executable() {
    MPICC=$prefix/bin/mpicc OMPI_CC=cc cargo "$@" "${with[@]}" --message-format=json-render-diagnostics |
        grep -o '"executable":"[^"]*\(distributed-[^"]*\|heat_mpi\)"' | cut -d'"' -f4
}
tests=$(executable build --test distributed)
heat=$(executable build --example heat_mpi)

export PATH=$prefix/bin:$PATH LD_LIBRARY_PATH=$prefix/lib
[[ $(ldd "$tests") == *"$prefix/lib/libmpi."* ]]
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 MPIEXEC_TIMEOUT=120
# Shared memory alone, and more ranks than cores.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

"$tests"
alone=$("$heat")
for ranks in 1 2 4; do
    together=$(mpiexec -n $ranks --bind-to none "$heat")
    [ "$together" = "$alone" ]
done
