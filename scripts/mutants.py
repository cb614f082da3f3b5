#!/usr/bin/env python3
"""Applies each patch in tests/mutants/ to a scratch copy, and reports whether its check catches it.

A patch starts with a line that says what it breaks, and an `Expect:` line with the command that
should fail. Exits 1 unless every mutant is caught.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = ROOT / "target" / "mutants"
CHECK_SECONDS = 900
# Each mutant costs a build, so builds are incremental and carry no debug information.
BUILD_SETTINGS = {
    "CARGO_TARGET_DIR": str(SCRATCH / "target"),
    "CARGO_INCREMENTAL": "1",
    "CARGO_PROFILE_DEV_DEBUG": "0",
    "CARGO_PROFILE_TEST_DEBUG": "0",
}


class Inconclusive(Exception):
    """A check neither passed nor failed."""


@dataclass(frozen=True)
class Mutant:
    patch: Path
    check: str

    @staticmethod
    def read(patch: Path) -> "Mutant":
        text = patch.read_text()
        if re.search(r"^@@ -\d+,0 ", text, re.MULTILINE):
            sys.exit(f"{patch} has a hunk that only inserts, which would apply at any line")
        header = re.search(r"^Expect: (.+)$", text, re.MULTILINE)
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
    names = set(subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"))
    # A module that has become a folder would otherwise stand twice.
    for copy in SCRATCH.glob("*/src/**/*.rs"):
        if copy.relative_to(SCRATCH).as_posix() not in names:
            copy.unlink()
    for name in names:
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
            # A model that aborts would lose the message that names the cause.
            env={**os.environ, **BUILD_SETTINGS, "RUST_TEST_NOCAPTURE": "1"},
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


def require_sound(checks: set[str]) -> None:
    """The checks must pass with no mutant. They share one build of each kind."""
    restore_scratch()
    log = SCRATCH / "baseline.log"
    for check in sorted(checks):
        if fails(check, log):
            raise Inconclusive(f"`{check}` fails with no mutant; see {log}")


def cause(mutant: Mutant) -> str | None:
    """The first panic's message, or None if the mutant survives."""
    restore_scratch()
    if not mutant.apply(SCRATCH):
        raise Inconclusive("the patch does not apply")
    log = SCRATCH / f"{mutant.patch.stem}.log"
    if not fails(mutant.check, log):
        return None
    panic = re.search(r"panicked at .*\n(.{1,70})", log.read_text(errors="replace"))
    return panic[1] if panic else f"see {log}"


def hunt(mutants: list[Mutant]) -> int:
    """Returns how many are caught."""
    require_sound({mutant.check for mutant in mutants})
    caught = 0
    # Neighbours then build the same crate.
    for mutant in sorted(mutants, key=lambda mutant: mutant.check):
        start = time.monotonic()
        try:
            message = cause(mutant)
            verdict = f"caught: {message}" if message else "SURVIVED"
            caught += message is not None
        except Inconclusive as problem:
            verdict = f"INCONCLUSIVE: {problem}"
        print(f"{mutant.patch.stem} ({time.monotonic() - start:.0f} s) {verdict}", flush=True)
    return caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="of the names to try (default: all)")
    parser.add_argument("--check", action="store_true", help="only check that the patches apply")
    arguments = parser.parse_args()
    patches: set[Path] = set()
    for prefix in arguments.prefixes or [""]:
        found = set((ROOT / "tests/mutants").glob(f"{prefix}*.patch"))
        if not found:
            parser.error(f"no mutant's name starts with {prefix!r}")
        patches |= found
    mutants = [Mutant.read(patch) for patch in sorted(patches)]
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
    return 0 if good == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main())
