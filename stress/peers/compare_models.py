#!/usr/bin/env python3
"""Run a text encoder with `weft call`, onnxruntime and `iree-benchmark-module`; print the ratios.

    compare_models.py WEFT MODEL.onnx MODEL.mlir [--parameters MODEL.irpa] [--quick] [--json]

README.md says how to get the model. Runs are interleaved and the median is kept.
Exits 1 if a result of `weft call` differs from onnxruntime's by more than 1e-4.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

LENGTHS = (16, 128, 256)
TOLERANCE = 1e-4
TOKENS_PER_RUN = 2048
CORES = sorted(os.sched_getaffinity(0))
CPU_OPTIONS = Path(__file__).resolve().parents[2] / "places/compilers/src/compile/cpu_options"
# Those that Taskweft gives IREE, and the entry point that IREE's tools can call.
IREE_OPTIONS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-experimental-early-data-tiling",
    "--iree-llvmcpu-enable-ukernels=all",
    "--iree-llvmcpu-vector-pproc-strategy=peel",
    "--iree-global-opt-use-im2col-for-convs",
    "--iree-torch-emit-async-entry-points=false",
]


def run(command: Sequence[str | Path], cores: int) -> dict[str, Any]:
    """The JSON that a program prints, when it has this many cores."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, CORES[:cores])), *command]
    report: dict[str, Any] = json.loads(subprocess.check_output(pinned))
    return report


def kernels_option(folder: Path) -> list[str]:
    """The option that gives IREE the kernels which Taskweft uses on this processor."""
    features = Path("/proc/cpuinfo").read_text().split()
    if "avx2" not in features:
        return []
    lanes = "32" if "avx512f" in features else "16"
    spec = folder / "kernels.mlir"
    spec.write_text((CPU_OPTIONS / spec.name).read_text().replace("$LANES", lanes))
    return [f"--iree-preprocessing-transform-spec-filename={spec}"]


class Contest:
    """One model, made ready for each runtime."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.folder = folder
        options = onnxruntime.SessionOptions()
        # With more threads it spins, which would add to its CPU time.
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(args.onnx, options)

        module = folder / "model.vmfb"
        compiler = [sys.executable, "-m", "iree.compiler.tools.scripts.iree_compile"]
        flags = [*IREE_OPTIONS, *kernels_option(folder)]
        subprocess.run([*compiler, args.mlir, *flags, "-o", module], check=True)
        benchmark = Path(sys.executable).with_name("iree-benchmark-module")
        self.iree = [str(benchmark), "--device=local-sync", f"--module={module}"]
        self.iree += [f"--function={self.session.get_modelmeta().graph_name}"]
        self.weft = [args.weft, "call", args.mlir, "--json"]
        if args.parameters:
            self.iree += [f"--parameters=model={args.parameters}"]
            self.weft += ["--parameters", args.parameters]

    def measure(self, tokens: int, calls: int) -> dict[str, float]:
        """One run of each runtime on a sentence of this length. Times are ms for a call."""
        ids = np.random.default_rng(tokens).integers(1000, 30000, (1, tokens))
        arrays = (ids, np.ones_like(ids), np.zeros_like(ids))
        inputs = {one.name: x for one, x in zip(self.session.get_inputs(), arrays, strict=True)}
        files = [self.folder / f"input{index}.npy" for index in range(len(arrays))]
        for file, array in zip(files, arrays, strict=True):
            np.save(file, array)

        output = self.folder / "output.npy"
        weft = [*self.weft, *files, "--output", output, "--repeat", str(calls)]
        one_core, two_cores = run(weft, 1), run(weft, 2)

        (expected,) = self.session.run(None, inputs)
        started = time.process_time()
        for _ in range(calls):
            self.session.run(None, inputs)
        onnx_seconds = (time.process_time() - started) / calls
        if not (error := np.abs(np.load(output) - expected).max()) <= TOLERANCE:
            sys.exit(f"at {tokens} tokens, weft differs from onnxruntime by {error}")

        # The first repetition is its warm-up.
        timing = [f"--benchmark_min_time={calls}x", "--benchmark_repetitions=2", "--time_unit=ms"]
        iree = [*self.iree, *(f"--input=@{file}" for file in files), *timing]
        return {
            "onnxruntime": onnx_seconds * 1e3,
            "iree": run([*iree, "--benchmark_format=json"], 1)["benchmarks"][1]["cpu_time"],
            "ours": one_core["cpu_seconds"] * 1e3,
            "ours_2_cores": two_cores["cpu_seconds"] * 1e3,
            "wall": one_core["seconds"] * 1e3,
            "wall_2_cores": two_cores["seconds"] * 1e3,
            "peak_mib": two_cores["peak_rss_kb"] / 1024,
        }


def summarize(runs: list[dict[str, float]]) -> dict[str, float]:
    row = {name: statistics.median(one[name] for one in runs) for name in runs[0]}
    return row | {
        "over_onnxruntime": row["ours"] / row["onnxruntime"],
        "over_onnxruntime_2_cores": row["ours_2_cores"] / row["onnxruntime"],
        "over_iree": row["ours"] / row["iree"],
        "speedup_2_cores": row["wall"] / row["wall_2_cores"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("weft")
    parser.add_argument("onnx")
    parser.add_argument("mlir")
    parser.add_argument("--parameters", metavar="FILE")
    parser.add_argument("--quick", action="store_true", help="1 run of 2 calls, not 5 long ones")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if len(CORES) < 2:
        sys.exit("this needs two cores")

    table: dict[int, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(args, Path(folder))
        for tokens in LENGTHS:
            runs, calls = (1, 2) if args.quick else (5, TOKENS_PER_RUN // tokens)
            table[tokens] = summarize([contest.measure(tokens, calls) for _ in range(runs)])

    if args.json:
        print(json.dumps(table))
        return
    print(f"{'tokens':26}" + "".join(f"{tokens:9}" for tokens in table))
    for name in table[LENGTHS[0]]:
        print(f"{name:26}" + "".join(f"{row[name]:9.2f}" for row in table.values()))


if __name__ == "__main__":
    main()
