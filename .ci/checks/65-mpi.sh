#!/usr/bin/env bash
# The `mpi` feature on 1, 2 and 4 ranks: random programs, the heat example and `weft cholesky`.
set -euo pipefail

# The sizes are small, so a debug build will do, and it shares its dependencies with the tests.
source .ci/features.sh
cargo test "${with[@]}" --test distributed
cargo test "${with[@]}" --doc distributed
cargo build "${with[@]}" --bin weft --example heat_mpi
built=${CARGO_TARGET_DIR:-target}/debug
export MPIEXEC_TIMEOUT=120

# One line, from rank 0, which has compared the plate with its own.
alone=$("$built/examples/heat_mpi")
for ranks in 1 2 4; do
    together=$(mpiexec -n $ranks "$built/examples/heat_mpi")
    [ "$together" = "$alone" ]
done

python3 - "$built/weft" <<'PYTHON'
import json
import subprocess
import sys
import tempfile

N, TILE = 310, 24
GRIDS = {1: (1, 1), 2: (2, 1), 4: (2, 2)}


def weft(ranks: int, *args: str) -> subprocess.CompletedProcess[str]:
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.argv[1], "cholesky", "--json", *args]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def report(ranks: int, place: list[str]) -> dict[str, float]:
    done = weft(ranks, "--n", str(N), "--tile", str(TILE), *place)
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def least_bytes(ranks: int) -> int:
    """Tile (i, k) of the factor goes once to each other owner of the rest of row i and of column i.

    The order in which `weft` deals the rows changes the owners, but not their number.
    """
    rows, cols = GRIDS[ranks]
    sizes = [min(TILE, N - start) for start in range(0, N, TILE)]
    total = 0
    for i, height in enumerate(sizes):
        for k in range(i + 1):
            readers = [(i, j) for j in range(k + 1, i + 1)] + [(m, i) for m in range(i + 1, len(sizes))]
            owners = {(row % rows, col % cols) for row, col in readers} - {(i % rows, k % cols)}
            total += len(owners) * height * sizes[k] * 8
    return total


for place in ([], ["--place", "cpu:0"]):
    alone = report(0, place)
    assert "ranks" not in alone, alone
    for ranks in GRIDS:
        found = report(ranks, place)
        print(found)
        assert found["ranks"] == ranks
        assert found["log_det"] == alone["log_det"], alone
        assert 0 < found["residual"] < 1e-14
        assert found["bytes_sent"] == least_bytes(ranks), least_bytes(ranks)

# The bad pivot is in a tile of rank 3, and the refusal is the one that a single process gives.
with tempfile.NamedTemporaryFile("w", suffix=".mtx") as file:
    print("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n1", file=file, flush=True)
    for args in ([file.name, "--tile", "1"], [file.name + ".absent"]):
        alone, together = weft(0, *args), weft(4, *args)
        assert alone.returncode == together.returncode == 2, (alone, together)
        assert alone.stderr == together.stderr and not together.stdout, (alone, together)
PYTHON
