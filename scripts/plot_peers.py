#!/usr/bin/env python3
"""Plot the cost per task beside the peers', from the comparison's JSON. Needs matplotlib.

stress/peers/compare.py --ours target/release/weft --json | scripts/plot_peers.py OUT.svg
"""

import json
import sys

import matplotlib.pyplot as plt

NAMES: dict[str, str] = {
    "ours": "Taskweft",
    "taskflow": "Taskflow (given its edges)",
    "tbb": "oneTBB (given its edges)",
    "libgomp": "GCC OpenMP",
    "libomp": "LLVM OpenMP",
    "starpu": "StarPU",
}
MARKERS: str = "ov^sDP"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    table: dict[str, dict[str, float]] = json.load(sys.stdin)["ns"]
    cases: list[str] = [case for case in table if not case.startswith("METG")]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    for (key, name), marker in zip(NAMES.items(), MARKERS, strict=True):
        if key in table[cases[0]]:
            times: list[float] = [table[case][key] for case in cases]
            axes.scatter(
                times, cases, label=name, marker=marker, s=70 if key == "ours" else 30, zorder=2
            )
    axes.set(
        xscale="log", xlabel="nanoseconds per task (less is better)", ylabel="pattern x submitters"
    )
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
