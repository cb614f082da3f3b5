#!/usr/bin/env python3
"""Run the `embed` example, and compare its embeddings with those of onnxruntime and `tokenizers`.

    embeddings.py EMBED IMPORTED ORIGIN

IMPORTED is the folder that import_model.py wrote, and ORIGIN the one that it printed.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

MAX_TOKENS = 256
SENTENCES = [
    "",
    "Tasks name the data that they read and write.",
    "Ünïcödé, naïve café — «guillemets», don't\tsplit\u00a0$3.50+tax!",
    "東京タワー 한국어 Ελληνικά\u200b 🦀",
    "antidisestablishmentarianism " + "x" * 101,
    "This sentence is cut off, since it goes on and on. " * 30,
    *(" ".join(f"client {n} counts" for n in range(count)) for count in range(1, 27)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embed")
    parser.add_argument("imported")
    parser.add_argument("origin", type=Path)
    args = parser.parse_args()

    lines = subprocess.check_output([args.embed, args.imported, *SENTENCES]).splitlines()

    settings = Tokenizer.from_file(str(args.origin / "tokenizer.json"))
    settings.padding, settings.truncation = None, Truncation(max_length=MAX_TOKENS)
    tokenizer = settings.compile()
    session = onnxruntime.InferenceSession(args.origin / "onnx/model.onnx")
    worst = 0.0
    for sentence, line in zip(SENTENCES, lines, strict=True):
        ids = np.array([tokenizer.encode(sentence).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        ours, expected = np.array(json.loads(line)), mean / np.linalg.norm(mean)
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-4, err_msg=sentence)
        worst = max(worst, np.abs(ours - expected).max())
    print(f"MiniLM: {len(lines)} embeddings are within {worst:.1e} of onnxruntime's")


if __name__ == "__main__":
    main()
