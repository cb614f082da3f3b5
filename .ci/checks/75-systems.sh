#!/usr/bin/env bash
# Other systems: all four targets are checked, Windows runs under Wine, and Linux on Arm under qemu.
# With the argument `build`, it runs nothing.
set -euo pipefail

# A folder of its own, so that `.ci/run` can build here while it runs other checks.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/systems"

# On MinGW, clippy does not see the `const` in a `thread_local!`.
lints=(-D warnings -A clippy::missing_const_for_thread_local)
for target in x86_64-pc-windows-{gnu,msvc} aarch64-{apple-darwin,unknown-linux-gnu}; do
    RUSTFLAGS="--sysroot=$TASKWEFT_SYSROOT" cargo clippy --quiet --locked --target "$target" \
        --package taskweft-stress --no-default-features --features wgpu,taskweft/ndarray,taskweft/tokio -- "${lints[@]}"
done

# One selection, so that each system is built once.
selection=(--quiet --locked --workspace --exclude taskweft-api-listing --no-default-features)
tests=(--lib --test={runtime,layers,observe,devices})
# Under qemu a program cannot start another.
processes=(--test={cli,embedding,stand_in})
scripts/emulate.sh windows test "${selection[@]}" "${tests[@]}" "${processes[@]}" --no-run
# The tests of the command line make cargo build `weft`.
scripts/emulate.sh arm test "${selection[@]}" "${tests[@]}" --test=cli --no-run
[ "${1:-}" != build ] || exit 0

emulate() { TASKWEFT_SEEDS=0..5 timeout 900 scripts/emulate.sh "$@"; }
# The first needs a Rust compiler, and the second replaces an open file, which Wine 8 cannot.
emulate windows test "${selection[@]}" "${tests[@]}" "${processes[@]}" -- --skip compile_fail:: --skip a_reader_never_sees
# These repeat at length what others do, and take minutes under qemu.
slow=(--skip={each_call_,random_boxes_of_a_volume,epochs::,counts::,endless_files,every_case_that_applies})
emulate arm test "${selection[@]}" "${tests[@]}" -- --skip compile_fail:: "${slow[@]}"

for program in windows:x86_64-pc-windows-gnu/debug/weft.exe arm:aarch64-unknown-linux-gnu/debug/weft; do
    weft=("${program%:*}" exec "$CARGO_TARGET_DIR/${program#*:}")
    emulate "${weft[@]}" conform --place cpu:0
    emulate "${weft[@]}" race --place cpu:0 --faults --tasks 5000
done
