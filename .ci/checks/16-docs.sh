#!/usr/bin/env bash
# The API's documentation has no warning and marks the features, and the manual has no untested program or broken link.
set -euo pipefail

target=${CARGO_TARGET_DIR:-target}
# As docs.rs builds it.
RUSTDOC="$PWD/scripts/rustdoc-unstable.sh" RUSTDOCFLAGS="-D warnings --cfg docsrs" \
    cargo doc --quiet --locked --no-deps --features taskweft/mpi,taskweft/ndarray,taskweft/tokio \
    --package taskweft --package taskweft-compilers --package taskweft-places --package taskweft-scheduler

for mark in wgsl:struct.Kernel drivers:struct.Kernel drivers:compile/struct.Compiler tokio:struct.TaskBuilder \
    ndarray:struct.Context ndarray:access/struct.AsArray mpi:distributed/struct.Cluster; do
    grep -q "feature <code>${mark%:*}</code>" "$target/doc/taskweft/${mark#*:}.html" ||
        { echo "${mark#*:} is not marked with the feature ${mark%:*}"; exit 1; }
done

status=0
for page in README.md docs/*.md; do
    if grep -qxE '```rust(,no_run)?' "$page" && ! grep -qF "\"$page\"" tests/src/manual.rs; then
        echo "$page has Rust blocks, but tests/src/manual.rs does not list it"
        status=1
    fi
    for link in $(grep -oP '\]\(\K[^)#: ]+(?=[)#])' "$page"); do
        [ -e "$(dirname "$page")/$link" ] || { echo "$page links to $link, which is missing"; status=1; }
    done
done
exit $status
