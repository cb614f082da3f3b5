# shellcheck shell=bash
# MPICH, and the libclang that the `mpi` crate's bindings are generated with.
if ! dpkg -s mpich libmpich-dev libclang-dev python3 >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        mpich libmpich-dev libclang-dev python3
fi
