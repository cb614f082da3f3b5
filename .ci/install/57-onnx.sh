# shellcheck shell=bash
# What fetches, imports and exports models, and the runtimes that their results and times are compared with.

export TASKWEFT_TOOLS="${TASKWEFT_TOOLS:-$HOME/.cache/taskweft-tools}"
export TASKWEFT_ONNX_PYTHON="$TASKWEFT_TOOLS/onnx/bin/python"

if [ ! -e "$TASKWEFT_TOOLS/onnx/.installed" ]; then
    python3 -m venv --clear "$TASKWEFT_TOOLS/onnx"
    "$TASKWEFT_ONNX_PYTHON" -m pip install --quiet --no-compile --disable-pip-version-check \
        'onnx==1.*' 'onnxruntime==1.*' 'iree-base-runtime==3.14.*' huggingface_hub \
        'tokenizers==1.*' 'jax==0.10.*' safetensors
    # The importer comes with the compiler, which `25-compilers.sh` has installed.
    echo "$TASKWEFT_TOOLS/iree" >"$(echo "$TASKWEFT_TOOLS"/onnx/lib/python*/site-packages)/iree.pth"
    touch "$TASKWEFT_TOOLS/onnx/.installed"
fi
