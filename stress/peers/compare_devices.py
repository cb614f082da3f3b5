#!/usr/bin/env python3
"""Run `weft bench` as device tasks beside a raw OpenCL queue and StarPU, and print the ratios.

    compare_devices.py target/release/weft [--quick] [--json]

Build the peers first (README.md). Runs are interleaved and the median is kept.
Exits 1 if any checksum differs from the serial program's.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from compare import PEERS, Case, measure

EMPTY = [
    Case("independent", 16, 2000, 0, 1),
    Case("stencil", 16, 2000, 0, 1),
    Case("random", 16, 2000, 0, 1),
    Case("stencil", 16, 250, 0, 8),
]
# Kernels of some tens of microseconds, which gain only if streams overlap.
SHORT = Case("stencil", 16, 300, 20_000, 1)
# One launch and the read-back of its result, over and over.
ROUND_TRIP = Case("independent", 1, 2000, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("weft")
    parser.add_argument("--peers", default=PEERS, metavar="FOLDER")
    parser.add_argument("--quick", action="store_true", help="3 runs each instead of 9")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    os.environ.pop("POCL_DEVICES", None)
    commands = {
        name: [str(Path(args.peers, name))] for name in ("serial", "raw_opencl", "starpu_opencl")
    }
    if missing := [name for name, (path,) in commands.items() if not Path(path).exists()]:
        sys.exit(f"not built in {args.peers}: {', '.join(missing)}")
    commands["host"] = [args.weft, "bench"]
    commands |= {place: [args.weft, "bench", "--place", place] for place in ("opencl:0", "cpu:0")}

    repeats = 3 if args.quick else 9
    table = {str(case): measure(commands, case, repeats) for case in EMPTY}
    short = measure(commands, SHORT, repeats)
    reading = {name: [*commands[name], "--read-back"] for name in ("raw_opencl", "opencl:0")}
    round_trip = measure({"serial": commands["serial"], **reading}, ROUND_TRIP, repeats)

    def ratio(above: str, below: str) -> float:
        return statistics.geometric_mean(row[above] / row[below] for row in table.values())

    summary = {
        "opencl_over_raw": ratio("opencl:0", "raw_opencl"),
        "lead_over_starpu": ratio("starpu_opencl", "opencl:0"),
        "cpu_over_host": ratio("cpu:0", "host"),
        "short_speedup_cpu": short["serial"] / short["cpu:0"],
        "short_opencl_over_raw": short["opencl:0"] / short["raw_opencl"],
        "round_trip_over_raw": round_trip["opencl:0"] / round_trip["raw_opencl"],
    }
    table["short kernels"] = short
    table["round trip"] = round_trip
    if args.json:
        print(json.dumps({"ns": table, **summary}))
        return
    print(f"{'ns per task':16}" + "".join(f"{name:>15}" for name in commands))
    for label, row in table.items():
        cells = (f"{row[name]:15.0f}" if name in row else f"{'-':>15}" for name in commands)
        print(f"{label:16}" + "".join(cells))
    for key, value in summary.items():
        print(f"{key} {value:.2f}")


if __name__ == "__main__":
    main()
