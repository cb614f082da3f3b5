#!/usr/bin/env bash
# The tests and `weft race` under ThreadSanitizer, then under AddressSanitizer with leak checking.
set -euo pipefail

scripts/sanitize.sh thread
scripts/sanitize.sh address
