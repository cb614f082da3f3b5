#!/usr/bin/env bash
# Runs cargo for another system, and its programs under Wine or qemu: emulate.sh windows|arm COMMAND ARGUMENTS...
# The command `exec` runs a program that is built already.
# `.ci/install/60-targets.sh` installs what it needs.
set -euo pipefail

[ -z "${TASKWEFT_SYSROOT:-}" ] || export RUSTFLAGS="--sysroot=$TASKWEFT_SYSROOT"
# Those that hold a path name a library of this system.
for name in "${!TASKWEFT_@}"; do
    [[ ${!name} != /* ]] || unset "$name"
done
# Wine would pass some of OpenCL's calls on to this system's drivers.
export OCL_ICD_VENDORS=/nonexistent
unset TASKWEFT_NO_SKIP

case "${1:-}" in
windows)
    target=x86_64-pc-windows-gnu
    runner=(wine)
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER="${runner[*]}" TASKWEFT_TEST_EMULATOR=wine
    WINEPREFIX="$(realpath -m "${CARGO_TARGET_DIR:-target}/wine")"
    export WINEPREFIX WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" LC_ALL=C.UTF-8
    # Rust's programs need a library for random numbers that Wine 8 lacks.
    random="$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
    if [ ! -f "$random" ]; then
        mkdir -p "$WINEPREFIX"
        wineboot --init
        [ -f "$random" ] || x86_64-w64-mingw32-gcc -shared -x c - -o "$random" -ladvapi32 <<'C'
unsigned char SystemFunction036(void *bytes, unsigned long count);
__declspec(dllexport) int ProcessPrng(void *bytes, __SIZE_TYPE__ count) { return SystemFunction036(bytes, count); }
C
    fi
    ;;
arm)
    target=aarch64-unknown-linux-gnu
    export TASKWEFT_TEST_EMULATOR=qemu
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    runner=(qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu)
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="${runner[*]}"
    ;;
*)
    echo "usage: $0 windows|arm COMMAND ARGUMENTS..." >&2
    exit 2
    ;;
esac
[ "$2" != exec ] || exec "${runner[@]}" "${@:3}"
exec cargo "$2" --target "$target" "${@:3}"
