#!/usr/bin/env bash
# Formatting, lints and types of all the Python. `ruff.toml` and `mypy.ini` hold the settings.
set -euo pipefail

"$TASKWEFT_TOOLS/python/bin/ruff" format --check
"$TASKWEFT_TOOLS/python/bin/ruff" check
"$TASKWEFT_TOOLS/python/bin/mypy"
