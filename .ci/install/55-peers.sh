# shellcheck shell=bash
# The runtimes that `stress/peers` compares with.
peer_packages=(g++ clang make pkg-config libstarpu-dev libtbb-dev libomp-dev ocl-icd-opencl-dev)
if ! dpkg --status "${peer_packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${peer_packages[@]}"
fi
