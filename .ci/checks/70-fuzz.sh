# The fuzz targets compile. This leaves libFuzzer out, and reuses the workspace's versions and builds.
cp Cargo.lock tests/fuzz/Cargo.lock
cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
cargo clippy --manifest-path tests/fuzz/Cargo.toml --no-default-features --target-dir "${CARGO_TARGET_DIR:-target}" -- -D warnings
