#!/usr/bin/env bash
# Imports run one way, and the script that says so can fail.
set -euo pipefail

python3 -m unittest discover --quiet --start-directory scripts
scripts/check_imports.py
