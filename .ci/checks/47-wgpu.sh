#!/usr/bin/env bash
# The opt-in feature `wgpu`: its tests, `weft` and the examples with kernels, on lavapipe with Vulkan's synchronisation validation.
set -euo pipefail

source .ci/features.sh
source .ci/examples.sh
cargo build "${with[@]}" --bin weft --bin exits --test wgsl "${kernel_examples[@]/#/--example=}"

scratch=$(mktemp -d)
log=$scratch/log
trap 'rm -r "$scratch"' EXIT
VK_ICD_FILENAMES=$(echo /usr/share/vulkan/icd.d/lvp_icd.*.json)
export VK_ICD_FILENAMES WGPU_VALIDATION=1 NODEVICE_SELECT=1

# The layers print their findings, and fail no call.
validated() {
    timeout 200 "$@" 2>&1 | tee "$log"
    if grep --quiet -E 'Validation (Error|Warning)' "$log"; then
        echo "error: Vulkan's validation has findings: $*" >&2
        exit 1
    fi
}
weft() { validated "${CARGO_TARGET_DIR:-target}/debug/weft" --json "$@"; }
checksum() { weft bench all_to_all 12 2 3 1 2 "$@" | grep -o '"checksum":"[0-9a-f]*"'; }

# One of these plants a hazard, to show that the layers would tell.
validated cargo test "${with[@]}" --test wgsl -- gpu

VK_LOADER_DEBUG=layer weft devices >/dev/null
grep --quiet '"name":"wgpu:0"' "$log"
grep --quiet 'Insert.* layer .*VK_LAYER_KHRONOS_validation' "$log"

for when in $(seq 0 30 450) running; do
    WGPU_VALIDATION=0 MESA_SHADER_CACHE_DISABLE=true validated "${CARGO_TARGET_DIR:-target}/debug/exits" wgpu:0 "$when"
done
weft conform --place wgpu:0
weft race --place wgpu:0 --tasks 2000
weft race --place wgpu:0 --tasks 2000 --seed 2 --faults
weft replay --place wgpu:0 --submitters 4
weft cholesky --place wgpu:0 --n 200 --tile 70
on_host=$(checksum)
on_wgpu=$(checksum --place wgpu:0)
[ "$on_wgpu" = "$on_host" ]
for what in launch bandwidth graph; do
    weft measure "$what" --quick --place wgpu:0
done

for name in "${kernel_examples[@]}"; do
    case $name in
    heat | stencil) more=(wgpu:0) ;;
    mandelbrot) more=("$scratch/picture.png" small) ;;
    *) more=() ;;
    esac
    validated "${CARGO_TARGET_DIR:-target}/debug/examples/$name" wgpu:0 "${more[@]}"
done
