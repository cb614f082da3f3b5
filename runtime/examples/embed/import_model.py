#!/usr/bin/env python3
"""Import all-MiniLM-L6-v2 into a folder, for the `embed` example.

    pip install 'iree-base-compiler==3.14.*' onnx huggingface_hub
    import_model.py minilm [--from NAME_OR_FOLDER]

It writes the function (model.mlir), its weights (model.irpa) and its vocabulary (vocab.txt).
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

MODEL, TOKENIZER = "onnx/model.onnx", "tokenizer.json"


def fetch(origin: str) -> Path:
    """The folder that holds the model and its tokenizer."""
    if Path(origin).is_dir():
        return Path(origin)
    from huggingface_hub import hf_hub_download

    hf_hub_download(origin, MODEL)
    return Path(hf_hub_download(origin, TOKENIZER)).parent


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--from",
        dest="origin",
        default="Xenova/all-MiniLM-L6-v2",
        metavar="NAME_OR_FOLDER",
        help=f"a model on the Hugging Face hub, or a folder with {MODEL} and {TOKENIZER}",
    )
    args = parser.parse_args()

    origin = fetch(args.origin)
    if missing := [name for name in (MODEL, TOKENIZER) if not (origin / name).is_file()]:
        sys.exit(f"{origin} has no {' and no '.join(missing)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx", origin / MODEL]
    weights = ["--externalize-params", "--save-params-to", args.folder / "model.irpa"]
    function = ["--opset-version", "17", "-o", args.folder / "model.mlir"]
    if status := subprocess.call([str(word) for word in (*importer, *weights, *function)]):
        sys.exit(status)

    ids = json.loads((origin / TOKENIZER).read_bytes())["model"]["vocab"]
    lines = "".join(f"{piece}\n" for piece in sorted(ids, key=ids.get))
    (args.folder / "vocab.txt").write_text(lines, encoding="utf-8")
    print(origin)


if __name__ == "__main__":
    main()
