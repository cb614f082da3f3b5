# shellcheck shell=bash
# The linter and the type checker for the scripts.

export TASKWEFT_TOOLS="${TASKWEFT_TOOLS:-$HOME/.cache/taskweft-tools}"

if [ ! -x "$TASKWEFT_TOOLS/python/bin/mypy" ]; then
    python3 -m venv "$TASKWEFT_TOOLS/python"
    "$TASKWEFT_TOOLS/python/bin/pip" install --quiet --disable-pip-version-check 'ruff==0.16.*' 'mypy==2.3.*'
fi
