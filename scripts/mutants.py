#!/usr/bin/env python3
"""Applies each patch in tests/mutants/ to a scratch copy, and reports which check catches it.

A patch starts with a line that says what it breaks, and an `Expect:` line with the command that
should fail. If that passes, the general checks are tried. Exits 1 unless every mutant is caught.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = ROOT / "target" / "mutants"
GENERAL_CHECKS = ["scripts/models.sh loom", "scripts/models.sh shuttle", "cargo test --workspace"]
CHECK_SECONDS = 1800


class Inconclusive(Exception):
    """A check neither passed nor failed."""


@dataclass(frozen=True)
class Mutant:
    patch: Path
    expected: str

    @staticmethod
    def read(patch: Path) -> "Mutant":
        header = re.search(r"^Expect: (.+)$", patch.read_text(), re.MULTILINE)
        if header is None:
            sys.exit(f"{patch} has no `Expect:` line")
        return Mutant(patch, header[1])

    def apply(self, tree: Path, *flags: str) -> bool:
        # The ceiling keeps git from taking the scratch copy for a folder of the repository.
        environment = {**os.environ, "GIT_CEILING_DIRECTORIES": str(tree.parent)}
        command = ["git", "apply", "--unidiff-zero", *flags, str(self.patch)]
        return subprocess.run(command, cwd=tree, env=environment, check=False).returncode == 0


def restore_scratch() -> None:
    """Copies only the files that differ, so that cargo rebuilds only what they affect."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        source, copy = ROOT / name, SCRATCH / name
        if source.is_file() and not (copy.exists() and copy.read_bytes() == source.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
            copy.chmod(source.stat().st_mode)


def fails(check: str, log: Path) -> bool:
    """Whether a test of the check fails in the scratch copy."""
    with log.open("w") as output:
        process = subprocess.Popen(
            shlex.split(check),
            cwd=SCRATCH,
            env={**os.environ, "CARGO_TARGET_DIR": str(SCRATCH / "target")},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            process.wait(CHECK_SECONDS)
        except subprocess.TimeoutExpired:
            raise Inconclusive(f"`{check}` timed out; see {log}") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if not re.search(r"^running [1-9]", log.read_text(errors="replace"), re.MULTILINE):
        raise Inconclusive(f"`{check}` ran no test; see {log}")
    return process.returncode != 0


def catcher(mutant: Mutant, sound: set[str]) -> str | None:
    """The first check that fails with the mutant. `sound` holds those that pass without it."""
    log = SCRATCH / f"{mutant.patch.stem}.log"
    for check in [mutant.expected, *GENERAL_CHECKS]:
        require_sound(check, sound)
        restore_scratch()
        if not mutant.apply(SCRATCH):
            raise Inconclusive("the patch does not apply")
        if fails(check, log):
            return check
    return None


def require_sound(check: str, sound: set[str]) -> None:
    if check not in sound:
        restore_scratch()
        log = SCRATCH / "baseline.log"
        if fails(check, log):
            raise Inconclusive(f"`{check}` fails with no mutant; see {log}")
        sound.add(check)


def hunt(mutants: list[Mutant]) -> int:
    """Returns how many are caught."""
    sound: set[str] = set()
    # All the baselines share one build.
    for mutant in mutants:
        require_sound(mutant.expected, sound)
    caught = 0
    for mutant in mutants:
        try:
            check = catcher(mutant, sound)
            verdict = f"caught by `{check}`" if check else "SURVIVED"
            caught += check is not None
        except Inconclusive as problem:
            verdict = f"INCONCLUSIVE: {problem}"
        print(f"{mutant.patch.stem}: {verdict}", flush=True)
    return caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="mutants to try, without .patch (default: all)")
    parser.add_argument("--check", action="store_true", help="only check that the patches apply")
    arguments = parser.parse_args()
    patches = {patch.stem: patch for patch in sorted((ROOT / "tests/mutants").glob("*.patch"))}
    for name in arguments.names:
        if name not in patches:
            parser.error(f"there is no mutant {name!r}")
    mutants = [Mutant.read(patches[name]) for name in arguments.names or patches]
    if arguments.check:
        stale = [mutant for mutant in mutants if not mutant.apply(ROOT, "--check")]
        for mutant in stale:
            print(f"{mutant.patch.stem}: no longer applies")
        good, outcome = len(mutants) - len(stale), "apply"
    else:
        try:
            good, outcome = hunt(mutants), "were caught"
        except Inconclusive as problem:
            sys.exit(str(problem))
    print(f"{good} of {len(mutants)} mutants {outcome}")
    return 0 if mutants and good == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main())
