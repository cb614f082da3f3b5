#!/usr/bin/env bash
# The same programs on every driver: OpenCL on two PoCL devices, and CUDA and HIP on the driver
# double, which runs the kernels' own text.
set -euo pipefail

if [ -z "${WEFT:-}" ]; then
    cargo build --quiet --locked --release -p taskweft-stress
    WEFT=target/release/weft
fi

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
# An empty cache, so that the compilers really run.
export TASKWEFT_CACHE="$scratch/cache"
export TASKWEFT_DOUBLE_JITTER=50

weft() {
    timeout 200 scripts/with-double.sh "$WEFT" "$@"
}

# Prints one field of a command's report, and fails if the command does.
field() {
    weft "${@:2}" --json | python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"
}

expect() {
    local found
    found=$(field "$1" "${@:3}")
    echo "weft ${*:3}: $1 is $found"
    [ "$found" = "$2" ] || { echo "error: expected $2" >&2; exit 1; }
}

# Runs the hardware check, conformance included, and compares what it skipped with the other arguments.
hardware() {
    scripts/with-double.sh scripts/check-hardware.sh "$WEFT" "$1" --quick --output "$scratch/report.json"
    python3 - "$scratch/report.json" "${@:2}" <<'PYTHON'
import json, sys
report = json.load(open(sys.argv[1]))
assert report["passed"] and [part["name"] for part in report["skipped"]] == sys.argv[2:], report["skipped"]
PYTHON
}

# Each of these drivers has a second device here, so every case of conformance applies.
hardware opencl:0 "graph: raw replayed_ns" cublas
hardware cuda:0
hardware hip:0 cublas
# A raw call that fails is no skip. The second module to be loaded is the raw side's.
if said=$(TASKWEFT_DOUBLE_FAIL=module_load:2 weft measure launch --quick --place cuda:0 2>&1) ||
    [[ $said != *"own calls failed: cuModuleLoadDataEx"* ]]; then
    echo "error: expected the measurement to fail: $said" >&2
    exit 1
fi

cargo build --quiet --locked --workspace --bins
for place in cuda:0 hip:0; do
    TASKWEFT_DOUBLE_ALLOW_LEAKS=1 timeout 60 scripts/with-double.sh "${CARGO_TARGET_DIR:-target}/debug/exits" "$place" 3000
done

digest=$(field digest replay --place cpu:0)
for place in opencl:0 cuda:0 hip:0; do
    expect mismatches 0 race --place "$place" --tasks 5000
    expect mismatches 0 race --place "$place" --tasks 5000 --seed 2 --faults
    expect digest "$digest" replay --place "$place"
    expect digest "$digest" replay --place "$place" --submitters 4
done

# The least that a driver may offer: one hardware queue, no peer access and no memory pools.
TASKWEFT_DOUBLE_SERIAL=1 TASKWEFT_DOUBLE_NO_PEER=1 TASKWEFT_DOUBLE_NO_POOLS=1 \
    expect skipped 0 conform --place cuda:0
# HIP 7, with as few hardware queues as HIP has.
TASKWEFT_DOUBLE_HIP_VERSION=70100000 TASKWEFT_DOUBLE_HIP_QUEUES=4 expect skipped 0 conform --place hip:0
