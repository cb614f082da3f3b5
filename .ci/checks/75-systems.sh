#!/usr/bin/env bash
# Other systems: all four targets are checked, Windows runs under Wine, and Linux on Arm under qemu.
set -euo pipefail

# On MinGW, clippy does not see the `const` in a `thread_local!`.
lints=(-D warnings -A clippy::missing_const_for_thread_local)
for target in x86_64-pc-windows-{gnu,msvc} aarch64-{apple-darwin,unknown-linux-gnu}; do
    RUSTFLAGS="--sysroot=$TASKWEFT_SYSROOT" cargo clippy --quiet --locked --target "$target" \
        --package taskweft-stress --no-default-features --features wgpu,taskweft/ndarray,taskweft/tokio -- "${lints[@]}"
done

emulate() { timeout 900 scripts/emulate.sh "$1" "$2" --quiet --locked "${@:3}"; }
for system in windows arm; do
    weft=(run --package taskweft-stress --no-default-features --)
    emulate "$system" "${weft[@]}" conform --place cpu:0
    emulate "$system" "${weft[@]}" race --place cpu:0 --faults --tasks 5000
done

# These need a compiler or a driver, and the emulated systems have none.
skipped=()
for test in compile_fail:: in_the_drivers_own_graphs conjugate_gradient the_wait_for_a_compile over_two_drivers; do
    skipped+=(--skip "$test")
done
# Under qemu they add five minutes, so they run only if this is "windows arm".
for system in ${TASKWEFT_TESTED_SYSTEMS:-windows}; do
    TASKWEFT_SEEDS=0..5 emulate "$system" test --package taskweft-tests --test runtime --test layers -- "${skipped[@]}"
done
emulate windows test --package taskweft-compilers --test stand_in
