# shellcheck shell=bash
# The sources of this toolchain's standard library, which ThreadSanitizer needs rebuilt.

export TASKWEFT_TOOLS="${TASKWEFT_TOOLS:-$HOME/.cache/taskweft-tools}"

if [ ! -d "$(rustc --print sysroot)/lib/rustlib/src/rust/library" ]; then
    rust_version="$(rustc --version | cut -d' ' -f2)"
    export TASKWEFT_RUST_SRC="$TASKWEFT_TOOLS/rust-src-$rust_version/lib/rustlib/src/rust/library"
    if [ ! -d "$TASKWEFT_RUST_SRC" ]; then
        micromamba create --quiet --yes --no-deps --channel conda-forge \
            --prefix "$TASKWEFT_TOOLS/rust-src-$rust_version" "rust-src=$rust_version"
    fi
fi

# Reports name functions, and suppressions match them, only through a symbolizer.
if ! command -v llvm-symbolizer >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends llvm
fi
