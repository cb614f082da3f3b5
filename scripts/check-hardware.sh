#!/usr/bin/env bash
# Runs every check and benchmark of one place. It needs only a built `weft` and the place's driver.
set -uo pipefail

if [ $# -ne 2 ]; then
    echo "usage: $0 WEFT PLACE    (for example: $0 ./weft cuda:0)" >&2
    exit 2
fi
weft=$1
place=$2
failed=()

step() {
    printf '\n== weft %s\n' "$*"
    "$weft" "$@" || failed+=("$*")
}

digest() {
    "$weft" replay --json "$@" | sed -n 's/.*"digest": *"\([^"]*\)".*/\1/p'
}

step devices
if ! "$weft" conform --place "$place" --only empty_data >/dev/null; then
    echo "$place cannot run a kernel, so nothing else was tried" >&2
    exit 2
fi

step conform --place "$place"
step race --place "$place" --tasks 20000
step race --place "$place" --tasks 20000 --seed 2 --faults
step replay --place "$place"

echo $'\n== the digest on cpu:0, and with four submitters'
expected=$(digest --place cpu:0)
found=$(digest --place "$place" --submitters 4)
echo "${expected:-none} ${found:-none}"
[ -n "$expected" ] && [ "$found" = "$expected" ] || failed+=("replay: the digest differs from that of cpu:0")

step cholesky --place "$place" --n 2048
for submitters in 1 4; do
    step bench stencil 16 500 0 "$submitters" 2 --place "$place"
done
step bench stencil 16 500 10000 1 2 --place "$place"

echo
if [ ${#failed[@]} -gt 0 ]; then
    printf 'failed: %s\n' "${failed[@]}"
    exit 1
fi
echo "$place passed every check"
