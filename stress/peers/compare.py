#!/usr/bin/env python3
"""Run `weft bench` and the peers on the same workloads, and print the ratios.

    compare.py [--ours target/release/weft] [--quick] [--metg] [--json]

Build the peers first (README.md). Runs are interleaved and the median is kept.
Exits 1 if any checksum differs from the serial program's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, TypedDict

PEERS = Path(__file__).resolve().parents[2] / "target/peers"
INFERRING = ("starpu", "libgomp", "libomp")  # work out the order from the accesses, as we do
EXPLICIT = ("tbb", "taskflow")  # are handed the edges
THREADS = len(os.sched_getaffinity(0))
TIMEOUT_S = 20
HOPELESS_S = 2  # a runtime this slow on a case is not run on it again


class Case(NamedTuple):
    pattern: str
    width: int
    steps: int
    grain: int
    submitters: int

    def __str__(self) -> str:
        return f"{self.pattern} x{self.submitters}"


class Report(TypedDict):
    tasks: int
    ns_per_task: float
    checksum: str
    peak_rss_kb: int


OVERHEAD = [
    Case("independent", 16, 8000, 0, 1),
    Case("stencil", 16, 8000, 0, 1),
    Case("fft", 16, 8000, 0, 1),
    Case("random", 16, 8000, 0, 1),
    Case("all_to_all", 16, 2000, 0, 1),
    Case("independent", 16, 1000, 0, 8),
    Case("stencil", 16, 1000, 0, 8),
]


def run(command: list[str], case: Case) -> Report:
    arguments = [str(value) for value in (*case, THREADS)]
    done = subprocess.run(
        command + arguments, stdout=subprocess.PIPE, timeout=TIMEOUT_S, check=True
    )
    report: Report = json.loads(done.stdout)
    return report


def measure(commands: dict[str, list[str]], case: Case, repeats: int) -> dict[str, float]:
    """Median nanoseconds per task of each runtime. One that times out scores the time-out."""
    reference = run(commands["serial"], case)
    samples: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            if samples[name] and min(samples[name]) * reference["tasks"] > HOPELESS_S * 1e9:
                continue
            try:
                report = run(command, case)
            except subprocess.TimeoutExpired:
                samples[name].append(TIMEOUT_S * 1e9 / reference["tasks"])
                continue
            if report["checksum"] != reference["checksum"]:
                sys.exit(f"{name} gave a wrong checksum on {case}")
            samples[name].append(report["ns_per_task"])
    return {name: statistics.median(values) for name, values in samples.items()}


def metg(commands: dict[str, list[str]], repeats: int) -> dict[str, float]:
    """Per runtime, the shortest stencil task (ns of work) that runs at 75% of ideal speed."""
    found: dict[str, float] = {}
    for grain in (round(32 * 2 ** (half / 2)) for half in range(23)):
        left = {name: command for name, command in commands.items() if name not in found}
        if len(left) == 1:
            break
        steps = max(100, min(2000, 2_000_000 // grain))
        times = measure(left, Case("stencil", 16, steps, grain, 1), repeats)
        work = times.pop("serial")
        found |= {name: work for name, ns in times.items() if work / THREADS / ns >= 0.75}
    return found


def lead(rows: list[dict[str, float]], peers: tuple[str, ...]) -> list[float]:
    """Per case, the best of these peers' times over ours."""
    return [min(row[peer] for peer in peers if peer in row) / row["ours"] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ours", metavar="WEFT")
    parser.add_argument("--peers", default=PEERS, metavar="FOLDER")
    parser.add_argument("--quick", action="store_true", help="3 runs each instead of 7")
    parser.add_argument("--metg", action="store_true", help="also find the smallest useful task")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    paths = {name: Path(args.peers, name) for name in ("serial", *INFERRING, *EXPLICIT)}
    missing = [name for name, path in paths.items() if not path.exists()]
    if set(missing) - {"taskflow"}:
        sys.exit(f"not built in {args.peers}: {', '.join(missing)}")
    if missing:
        print("Taskflow is not built, so the leads over any peer are overstated", file=sys.stderr)
    commands = {name: [str(path)] for name, path in paths.items() if name not in missing}
    if args.ours:
        commands["ours"] = [args.ours, "bench"]

    repeats = 3 if args.quick else 7
    table = {str(case): measure(commands, case, repeats) for case in OVERHEAD}
    summary: dict[str, float] = {}
    if args.ours:
        rows = list(table.values())
        summary = {
            "lead_over_inferring_geomean": statistics.geometric_mean(lead(rows, INFERRING)),
            "lead_over_any_geomean": statistics.geometric_mean(lead(rows, INFERRING + EXPLICIT)),
            "lead_over_any_worst": min(lead(rows, INFERRING + EXPLICIT)),
        }
    if args.metg:
        table["METG(75%)"] = metg(commands, repeats)
    memory = {name: run(command, OVERHEAD[1])["peak_rss_kb"] for name, command in commands.items()}

    if args.json:
        print(json.dumps({"threads": THREADS, "ns": table, "peak_kb": memory, **summary}))
        return
    print(f"{f'ns, {THREADS} threads':16}" + "".join(f"{name:>10}" for name in commands))
    for label, row in (table | {"peak kB, stencil": memory}).items():
        cells = (f"{row[name]:10.0f}" if name in row else f"{'-':>10}" for name in commands)
        print(f"{label:16}" + "".join(cells))
    for key, value in summary.items():
        print(f"{key} {value:.2f}")


if __name__ == "__main__":
    main()
