#!/usr/bin/env bash
# `weft` and the examples with kernels on Intel's OpenCL runtime, on a current PoCL, and on Oclgrind with
# its checks of races, bounds and API calls.
set -euo pipefail

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
if [ -z "${WEFT:-}" ]; then
    cargo build --quiet --locked --release -p taskweft-stress
    WEFT=$target/release/weft
fi
WEFT=$(realpath "$WEFT")
cargo build --quiet --locked --workspace --examples --bins
source .ci/examples.sh

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
export TASKWEFT_CACHE="$scratch/cache" POCL_DEVICES="cpu cpu" OCLGRIND_DATA_RACES=1 OCLGRIND_CHECK_API=1

use() {
    driver=$1
    export OCL_ICD_VENDORS="$TASKWEFT_TOOLS/$driver/etc/OpenCL/vendors"
}

fail() {
    echo "error: on $driver, $1" >&2
    exit 1
}

# Runs a program, whose output is left in the file $driver.out. Oclgrind only prints what it finds, so
# the program must say nothing on stderr, but for refusals of the calls that $refused lists.
run() {
    echo "$driver: ${1##*/} ${*:2}"
    local status=0 calls
    timeout 300 "$@" >"$driver.out" 2>"$driver.err" || status=$?
    calls=$(sed -n 's/^\tFunction: //p' "$driver.err" | xargs)
    sed '/^Oclgrind - OpenCL runtime error/,/^$/d; /^1 error generated\.$/d; /^$/d' "$driver.err" >"$driver.rest"
    if [ $status -ne 0 ] || [ "$calls" != "${refused:-}" ] || [ -s "$driver.rest" ]; then
        head -n 50 "$driver.out" "$driver.err" >&2
        fail "${1##*/} ${*:2} ended with status $status, and this output"
    fi
}

printed() {
    grep -q "$1" "$driver.out" || fail "the output lacks $1: $(cat "$driver.out")"
}

# Takes the driver, its name in a list of devices, and a pattern of the reasons that may skip a case.
check() {
    use "$1"
    run "$WEFT" devices
    printed "$2"

    # Three cases make a bad call on purpose.
    local mistakes=
    [ "$driver" != oclgrind ] || mistakes="clBuildProgram clCreateKernel clEnqueueNDRangeKernel"
    refused=$mistakes run "$WEFT" conform --place opencl:0
    ! grep ^skipped "$driver.out" | grep -Ev "$3" || fail "a case was skipped"

    for pause in 0 30 300; do run "$target/debug/exits" opencl:0 "$pause"; done
    run "$WEFT" race --place opencl:0 --tasks 2000
    run "$WEFT" race --place opencl:0 --tasks 2000 --seed 2 --faults
    run "$WEFT" replay --place opencl:0 --submitters 4 --json
    printed "$digest"
    run "$WEFT" cholesky --place opencl:0 --n 100 --tile 40
    for name in "${kernel_examples[@]}"; do
        case $name in
        mandelbrot) run "$target/debug/examples/$name" opencl:0 "$driver.png" small ;;
        *) run "$target/debug/examples/$name" opencl:0 ;;
        esac
    done
}

digest=$("$WEFT" replay --json | grep -o '"digest":"[0-9a-f]*"')

# Without its barrier a kernel has a race, which must be found.
use oclgrind
TASKWEFT_CACHE="$scratch/planted" OCLGRIND_BUILD_OPTIONS=-Dbarrier=mem_fence \
    "$WEFT" conform --place opencl:0 --only shared_memory >planted.out 2>&1 || true
grep -q 'data race at local memory' planted.out || fail "a planted race went unseen"

# A WGSL kernel names what the place lacks.
TASKWEFT_CACHE="$scratch/lacking" OCLGRIND_BUILD_OPTIONS=-Ucl_khr_fp64 \
    "$WEFT" cholesky --place opencl:0 --n 8 >lacking.out 2>&1 || true
grep -q 'needs f64 (cl_khr_fp64), which this place lacks' lacking.out || fail "a missing extension went unnamed"

# Oclgrind takes as long as the other two.
check oclgrind Oclgrind "no second opencl device|was worth planning" &
oclgrind=$!
(check intel-opencl "Intel(R) OpenCL" "no second opencl device"; check pocl "PoCL  *7\." '^$') &
status=0
wait $! || status=1
wait $oclgrind || status=1
exit $status
