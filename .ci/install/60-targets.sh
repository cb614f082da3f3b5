# shellcheck shell=bash
# What other systems' programs need to be built and run here: linkers, Wine, qemu, and Rust's standard library.
packages=(wine wine64 gcc-mingw-w64-x86-64-win32 qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

export TASKWEFT_TOOLS="${TASKWEFT_TOOLS:-$HOME/.cache/taskweft-tools}"
TASKWEFT_SYSROOT="$TASKWEFT_TOOLS/sysroot-$(rustc --version | cut -d' ' -f2)"
export TASKWEFT_SYSROOT

# Builds it from source, so that it needs no toolchain but the one installed. `cargo check` gives enough to check a target.
standard_library() (
    local command=$1 target=$2 work
    local folder="$TASKWEFT_SYSROOT/lib/rustlib/$target/lib"
    local sources="${TASKWEFT_RUST_SRC:-$(rustc --print sysroot)/lib/rustlib/src/rust/library}"
    [ ! -d "$folder" ] || exit 0
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work" || exit
    export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT="$sources"
    cargo init --quiet --lib --vcs none --name empty
    cargo "$command" --quiet --release --target "$target" --target-dir target -Zbuild-std=std,panic_unwind,test
    cd "target/$target/release/deps" || exit
    rm libempty-* ./*.d
    # The compiler helper aborts on a panic, and cargo builds no such runtime beside the one that unwinds.
    local abort=(--edition 2024 --crate-type rlib --crate-name panic_abort -Cpanic=abort -Zforce-unstable-if-unmarked)
    rm -f libpanic_abort-*
    [ "$command" = build ] || abort+=(--emit metadata)
    rustc "${abort[@]}" --target "$target" -L . --extern core="$(echo libcore-*.rmeta)" "$sources/panic_abort/src/lib.rs"
    if [[ $target == *windows-gnu ]]; then
        for object in rsbegin rsend; do
            rustc --cfg bootstrap --target "$target" --emit obj -o "$object.o" "$sources/rtstartup/$object.rs"
        done
    fi
    mkdir -p "${folder%/*}"
    mv "$PWD" "$folder"
)

standard_library build x86_64-pc-windows-gnu
standard_library build aarch64-unknown-linux-gnu
standard_library check x86_64-pc-windows-msvc
standard_library check aarch64-apple-darwin
