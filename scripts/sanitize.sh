#!/usr/bin/env bash
# Runs the tests and `weft race` under a sanitizer, and stops at the first report.
# Further arguments go to `cargo test` in place of the whole run. See docs/verification.md.
set -euo pipefail
cd "$(dirname "$0")/.."

sanitizer="${1:-}"
target="$(rustc --print host-tuple)"
cargo_flags=(--quiet --target "$target")
lists="$PWD/scripts/sanitize"

case "$sanitizer" in
thread)
    planted=race report="ThreadSanitizer: data race"
    cargo_flags+=(-Zbuild-std)
    selection=(--)
    [ -z "${TASKWEFT_RUST_SRC:-}" ] || export __CARGO_TESTS_ONLY_SRC_ROOT="$TASKWEFT_RUST_SRC"
    export TSAN_OPTIONS="halt_on_error=1 atexit_sleep_ms=0 allocator_may_return_null=1 suppressions='$lists/thread.txt'"
    ;;
address)
    planted=leak report="LeakSanitizer: detected memory leaks"
    # The real HIP library leaks when it finds no GPU, in frames that no suppression could name.
    export TASKWEFT_HIP_LIBRARY=/nonexistent
    selection=(--test gpu -- --skip real_hip --skip right_kernels_pass)
    # The LLVM inside an OpenCL driver replaces the signal stack that the sanitizer would unmap.
    export ASAN_OPTIONS="halt_on_error=1 use_sigaltstack=0 allocator_may_return_null=1 detect_leaks=1"
    export LSAN_OPTIONS="print_suppressions=0 suppressions='$lists/leak.txt'"
    ;;
*)
    echo "usage: $0 thread|address [cargo test arguments]" >&2
    exit 2
    ;;
esac
shift

export RUSTC_BOOTSTRAP=1 CARGO_INCREMENTAL=0
# Many tests panic on purpose, and an instrumented backtrace takes seconds.
export RUST_BACKTRACE=0
# Instrumented tests run some twenty times slower.
export TASKWEFT_WATCHDOG="${TASKWEFT_WATCHDOG:-600}"
export TASKWEFT_SEEDS="${TASKWEFT_SEEDS:-0..5}"
export RUSTFLAGS="-Zsanitizer=$sanitizer --cfg sanitized --cfg sanitized=\"$sanitizer\""
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/$sanitizer-sanitizer"
built="$CARGO_TARGET_DIR/$target/debug"

if [ $# -gt 0 ]; then
    exec cargo test "${cargo_flags[@]}" "$@"
fi

# This leaves out `weft cholesky` alone, which would double the build.
cargo_flags+=(--workspace --no-default-features)
cargo build "${cargo_flags[@]}" --bin weft --example planted
if output="$("$built/examples/planted" "$planted" 2>&1)" || [[ "$output" != *"$report"* ]]; then
    printf '%s\nThe planted %s went unreported.\n' "$output" "$planted" >&2
    exit 1
fi
echo "The planted $planted was reported."

# The tests of the compilers and of the command line spend their time in child processes.
# Those that are skipped here spend it in safe code on one thread, or repeat what others do, at length.
for slow in endless_files epochs:: rect_map:: overlaps:: bounded_memory:: views::dropped_views a_long_chain \
    each_call_runs_out each_call_loses_a_device_of random_boxes_do_so; do
    selection+=(--skip "$slow")
done
cargo test "${cargo_flags[@]}" --lib --test devices --test layers --test observe --test runtime "${selection[@]}"
"$built/weft" race --threads 8 --tasks 2500
"$built/weft" race --threads 8 --tasks 2500 --faults
