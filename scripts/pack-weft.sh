#!/usr/bin/env bash
# Builds `weft` for release, packs it for another machine, and prints the archive's path.
# Arguments go to `cargo build`, as in: pack-weft.sh --features wgpu --target aarch64-unknown-linux-gnu
set -euo pipefail
cd "$(dirname "$0")/.."

messages=$(cargo build --locked --release --package taskweft-stress --bin weft --message-format=json-render-diagnostics "$@")
helpers=$(sed -n '/"build-script-executed".*taskweft-compilers/s/.*"out_dir":"\([^"]*\)".*/\1/p' <<<"$messages")
[ -s "$helpers/helper.bin" ] || { echo "error: the compilers' helper did not link: name the linker in cargo's settings" >&2; exit 1; }
program=$(sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' <<<"$messages")
# JSON doubles a backslash.
program=${program//\\\\/\\}
name=weft-$(cargo pkgid --package taskweft-stress | sed 's/.*[@#]//')

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
mkdir "$scratch/$name"
cp "$program" scripts/check-hardware.sh docs/weft.md LICENSE-* "$scratch/$name"
archive=$(dirname "$program")/$name.tar.gz
tar --create --gzip --directory "$scratch" "$name" >"$archive"
echo "$archive"
