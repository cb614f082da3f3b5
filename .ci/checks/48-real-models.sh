#!/usr/bin/env bash
# Models from the Hugging Face hub: MiniLM from ONNX beside onnxruntime, and ResNet-18 from JAX beside JAX.
set -euo pipefail

source .ci/features.sh
built="${CARGO_TARGET_DIR:-target}/debug"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TASKWEFT_CACHE="$scratch/cache" TASKWEFT_TEST_MINILM="$scratch/minilm"
python() { timeout 600 "$TASKWEFT_ONNX_PYTHON" "$@"; }

cargo build --quiet "${with[@]}" --example embed --bin weft
origin=$(python runtime/examples/embed/import_model.py "$TASKWEFT_TEST_MINILM")

# The example itself checks that a bad id fails one request, and that a dropped request stops.
python tests/models/embeddings.py "$built/examples/embed" "$TASKWEFT_TEST_MINILM" "$origin"
cargo test "${with[@]}" --lib --test mlir -- --ignored minilm | tee "$scratch/tests"
# A filter that matches nothing would pass.
[ "$(grep -c '^test result: ok. [1-9]' "$scratch/tests")" -ge 2 ]
# The results must agree. No ratio is judged on a shared machine.
python stress/peers/compare_models.py "$built/weft" "$origin/onnx/model.onnx" "$TASKWEFT_TEST_MINILM/model.mlir" \
    --parameters "$TASKWEFT_TEST_MINILM/model.irpa" --quick
python tests/models/resnet.py "$built/weft" "$scratch/resnet"
