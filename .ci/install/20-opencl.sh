# shellcheck shell=bash
# PoCL: an asynchronous OpenCL device on the CPU, behind the usual loader.
if ! dpkg -s pocl-opencl-icd ocl-icd-libopencl1 >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        pocl-opencl-icd ocl-icd-libopencl1
fi
# Two devices, for the cross-device cases.
export POCL_DEVICES="pthread pthread"
