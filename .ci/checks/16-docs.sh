#!/usr/bin/env bash
# The API's documentation has no warning, and the manual has no untested program or broken link.
set -euo pipefail

RUSTDOCFLAGS="-D warnings" cargo doc --quiet --locked --no-deps --features taskweft/ndarray,taskweft/tokio \
    --package taskweft --package taskweft-compilers --package taskweft-places --package taskweft-scheduler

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
