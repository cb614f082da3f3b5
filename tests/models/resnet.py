#!/usr/bin/env python3
"""Export ResNet-18 from JAX as StableHLO, run it with `weft call`, and compare with JAX's result.

    resnet.py WEFT FOLDER

The weights are timm's, from the Hugging Face hub. FOLDER takes the function and the arrays.
"""

import argparse
import subprocess
from pathlib import Path

import jax
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

WEIGHTS = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def convolve(x: jax.Array, kernel: str, norm: str, stride: int) -> jax.Array:
    """A convolution and the batch normalisation that follows it, on NHWC images."""
    window = WEIGHTS[f"{kernel}.weight"].transpose(2, 3, 1, 0)
    padding = [(size // 2, size // 2) for size in window.shape[:2]]
    x = jax.lax.conv_general_dilated(
        x, window, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    scale, bias, mean, variance = (
        WEIGHTS[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    )
    return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + bias


def block(x: jax.Array, name: str) -> jax.Array:
    stride = 2 if f"{name}.downsample.0.weight" in WEIGHTS else 1
    y = jax.nn.relu(convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
    y = convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
    if stride == 2:
        x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return jax.nn.relu(x + y)


def classify(images: jax.Array) -> jax.Array:
    x = jax.nn.relu(convolve(images, "conv1", "bn1", 2))
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for layer in range(1, 5):
        x = block(block(x, f"layer{layer}.0"), f"layer{layer}.1")
    return x.mean(axis=(1, 2)) @ WEIGHTS["fc.weight"].T + WEIGHTS["fc.bias"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    function, inputs, output = (args.folder / name for name in ("resnet.mlir", "x.npy", "y.npy"))

    images = np.random.default_rng(0).standard_normal((2, 224, 224, 3), np.float32)
    np.save(inputs, images)
    function.write_text(jax.jit(classify).lower(images).as_text())
    subprocess.run([args.weft, "call", function, inputs, "--output", output], check=True)

    ours, expected = np.load(output), np.asarray(jax.jit(classify)(images))
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-4, strict=True)
    print(f"ResNet-18: the logits are within {np.abs(ours - expected).max():.1e} of JAX's")


if __name__ == "__main__":
    main()
