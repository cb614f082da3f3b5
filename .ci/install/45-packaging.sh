# shellcheck shell=bash
# The oldest supported Rust, and the licence checker.

export TASKWEFT_TOOLS="${TASKWEFT_TOOLS:-$HOME/.cache/taskweft-tools}"

oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
if ! "$TASKWEFT_TOOLS/oldest-rust/bin/rustc" --version 2>/dev/null | grep -qF " $oldest_rust."; then
    rm -rf "$TASKWEFT_TOOLS/oldest-rust"
    # Its dependencies are a C toolchain, and the system's linker will do.
    micromamba create --quiet --yes --prefix "$TASKWEFT_TOOLS/oldest-rust" --channel conda-forge \
        --no-deps "rust=$oldest_rust" "rust-std-$(uname -m)-unknown-linux-gnu=$oldest_rust"
fi

if [ ! -x "$TASKWEFT_TOOLS/cargo-deny/bin/cargo-deny" ]; then
    micromamba create --quiet --yes --prefix "$TASKWEFT_TOOLS/cargo-deny" --channel conda-forge cargo-deny
fi
