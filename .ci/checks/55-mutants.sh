#!/usr/bin/env bash
# The mutants still apply. Running them, with `scripts/mutants.py`, takes too long for CI.
set -euo pipefail

python3 scripts/mutants.py --check
