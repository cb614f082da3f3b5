#!/usr/bin/env python3
"""Compares the public API of `taskweft` with `runtime/public-api.txt`, or rewrites that listing.

It reads rustdoc's JSON. That format changes between releases, so it is always made by the oldest
supported Rust, which `.ci/install/45-packaging.sh` installs.
"""

import argparse
import difflib
import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Json = Any

ROOT: Path = Path(__file__).resolve().parent.parent
LISTING: Path = ROOT / "runtime/public-api.txt"
# These add no item, and are slow to build.
SKIPPED_FEATURES: set[str] = {"iree"}
UNSTABLE_TRAITS: set[str] = {"Freeze", "StructuralPartialEq"}


def rustdoc_json() -> Json:
    tools = Path(os.environ.get("TASKWEFT_TOOLS", Path.home() / ".cache/taskweft-tools"))
    rust = tools / "oldest-rust/bin"
    if not rust.exists():
        sys.exit(f"{rust} is missing: run `source .ci/install/45-packaging.sh`")
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "oldest-rust"
    target.mkdir(parents=True, exist_ok=True)
    # Only rustdoc sees the variable, since build scripts that watch it would rebuild everything.
    rustdoc = target / "rustdoc-json"
    rustdoc.write_text(
        f'#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec "{rust}/rustdoc" -Zunstable-options --output-format=json "$@"\n'
    )
    rustdoc.chmod(0o755)
    features = set(tomllib.loads((ROOT / "runtime/Cargo.toml").read_text())["features"])
    command = [str(rust / "cargo"), "doc", "--quiet", "--no-deps", "--package=taskweft", f"--target-dir={target}"]
    command.append("--features=" + ",".join(sorted(features - SKIPPED_FEATURES)))
    environment = {**os.environ, "RUSTC": str(rust / "rustc"), "RUSTDOC": str(rustdoc)}
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return json.loads((target / "doc/taskweft.json").read_text())


def variant(node: Json) -> tuple[str, Json]:
    """The tag and the contents of a serialised Rust enum."""
    return (node, None) if isinstance(node, str) else next(iter(node.items()))


def joined(parts: Iterable[str], before: str = "", after: str = "", separator: str = ", ") -> str:
    text = separator.join(parts)
    return before + text + after if text else ""


class Api:
    """Writes one line for each item that a user can name, and for each trait implementation."""

    def __init__(self, crate: Json) -> None:
        self.crate: Json = crate
        self.first_names: dict[int, str] = {}

    def items(self, ids: Iterable[int | None]) -> list[Json]:
        return [self.crate["index"][str(id)] for id in ids if str(id) in self.crate["index"]]

    def path(self, path: Json) -> str:
        known = self.crate["paths"].get(str(path["id"]))
        names = known["path"] if known else path["path"].split("::")
        # Other crates' types show their crate, so that a leak stands out.
        foreign = known and names[0] not in ("taskweft", "std", "core", "alloc")
        return (f"{names[0]}::" if foreign else "") + names[-1] + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        kind, inner = variant(arguments)
        if kind == "parenthesized":
            return self.call(map(self.type, inner["inputs"]), inner["output"])
        parts = [self.term(each) for each in inner["args"]]
        for each in inner["constraints"]:
            kind, value = variant(each["binding"])
            tail = f" = {self.term(value)}" if kind == "equality" else self.bounds(value, ": ")
            parts.append(each["name"] + self.arguments(each["args"]) + tail)
        return joined(parts, "<", ">")

    def term(self, term: Json) -> str:
        kind, inner = variant(term)
        return self.type(inner) if kind == "type" else inner if kind == "lifetime" else inner["expr"]

    def call(self, inputs: Iterable[str], output: Json) -> str:
        return f"({', '.join(inputs)})" + (f" -> {self.type(output)}" if output else "")

    def trait(self, bound: Json) -> str:
        maybe = "?" if bound.get("modifier") == "maybe" else ""
        return self.parameters(bound["generic_params"], "for<", "> ") + maybe + self.path(bound["trait"])

    def bounds(self, bounds: Json, before: str) -> str:
        def bound(kind: str, inner: Json) -> str:
            if kind == "use":
                return f"use<{', '.join(variant(each)[1] for each in inner)}>"
            return inner if kind == "outlives" else self.trait(inner)

        return joined((bound(*variant(each)) for each in bounds), before, separator=" + ")

    def type(self, node: Json) -> str:
        kind, inner = variant(node)
        match kind:
            case "generic" | "primitive":
                return inner
            case "resolved_path":
                return self.path(inner)
            case "tuple":
                return f"({', '.join(map(self.type, inner))}{',' * (len(inner) == 1)})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "raw_pointer":
                return f"*{'mut' if inner['is_mutable'] else 'const'} {self.type(inner['type'])}"
            case "impl_trait":
                return self.bounds(inner, "impl ")
            case "dyn_trait":
                return "dyn " + " + ".join([*map(self.trait, inner["traits"]), *filter(None, [inner["lifetime"]])])
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}{self.arguments(inner['args'])}"
            case "function_pointer":
                return self.function("", inner)
        raise NotImplementedError(f"a type of kind {kind}")

    def parameters(self, parameters: Json, before: str = "<", after: str = ">") -> str:
        def parameter(name: str, kind: str, inner: Json) -> str:
            if kind == "lifetime":
                return name + joined(inner["outlives"], ": ", separator=" + ")
            if kind == "const":
                return f"const {name}: {self.type(inner['type'])}"
            default = f" = {self.type(inner['default'])}" if inner["default"] else ""
            return "" if inner["is_synthetic"] else name + self.bounds(inner["bounds"], ": ") + default

        parts = (parameter(each["name"], *variant(each["kind"])) for each in parameters)
        return joined(filter(None, parts), before, after)

    def where(self, generics: Json) -> str:
        def predicate(kind: str, inner: Json) -> str:
            if kind == "lifetime_predicate":
                return f"{inner['lifetime']}: {' + '.join(inner['outlives'])}"
            binder = self.parameters(inner["generic_params"], "for<", "> ")
            return binder + self.type(inner["type"]) + self.bounds(inner["bounds"], ": ")

        return joined((predicate(*variant(each)) for each in generics["where_predicates"]), " where ")

    def function(self, name: str, inner: Json) -> str:
        words = "".join(f"{word} " for word in ("const", "async", "unsafe") if inner["header"][f"is_{word}"])
        # Of the parameters' names, only `self` matters to a caller.
        inputs = ("self: " * (name == "self") + self.type(type) for name, type in inner["sig"]["inputs"])
        return f"{words}fn {name}{self.call(inputs, inner['sig']['output'])}"

    def implementation(self, owner: str, inner: Json) -> Iterator[str]:
        head = f"impl{self.parameters(inner['generics']['params'])} "
        tail = self.type(inner["for"]) + self.where(inner["generics"])
        if not inner["trait"]:
            for item in self.items(inner["items"]):
                yield from (f"{line}  [{head}{tail}]" for line in self.lines(f"{owner}::{item['name']}", item))
        elif not (inner["blanket_impl"] or inner["is_negative"]):
            trait = self.path(inner["trait"])
            if trait not in UNSTABLE_TRAITS:
                yield f"{head}{trait} for {tail}"
                for item in self.items(inner["items"]):
                    if alias := item["inner"].get("assoc_type"):
                        yield f"{head}{trait} for {tail} {{ {item['name']} = {self.type(alias['type'])} }}"

    def lines(self, name: str, item: Json) -> Iterator[str]:
        if (first := self.first_names.setdefault(item["id"], name)) != name:
            yield f"{name}: use {first}"
            return
        kind, inner = variant(item["inner"])
        generics = isinstance(inner, dict) and inner.get("generics") or {"params": [], "where_predicates": []}
        parameters, where = self.parameters(generics["params"]), self.where(generics)
        open_ended = " (non-exhaustive)" * ("non_exhaustive" in str(item["attrs"]).lower())
        members: list[int | None] = []
        match kind:
            case "module":
                yield f"{name}: mod"
                for child in self.items(inner["items"]):
                    yield from self.lines(f"{name}::{child['name'] or child['inner']['use']['name']}", child)
            case "use":
                if inner["is_glob"]:
                    raise NotImplementedError(f"the glob import of {inner['source']}")
                targets = self.items([inner["id"]])
                yield from self.lines(name, targets[0]) if targets else [f"{name}: use {inner['source']}"]
            case "function":
                yield f"{name}: {self.function(parameters, inner)}{where}"
            case "struct" | "variant":
                shape, fields = variant(inner["kind"])
                members = fields["fields"] if isinstance(fields, dict) else fields or []
                yield f"{name}: {kind}{parameters}{where}{open_ended}"
            case "enum":
                members = inner["variants"]
                yield f"{name}: enum{parameters}{where}{open_ended}"
            case "trait":
                members = inner["items"]
                yield f"{name}: {'unsafe ' * inner['is_unsafe']}trait{parameters}{self.bounds(inner['bounds'], ': ')}{where}"
            case "struct_field":
                yield f"{name}: field {self.type(inner)}"
            case "assoc_type":
                yield f"{name}: type{parameters}{self.bounds(inner['bounds'], ': ')}{where}"
            case "type_alias" | "constant" | "assoc_const" | "static":
                yield f"{name}: {kind}{parameters} {self.type(inner['type'])}"
            case _:
                raise NotImplementedError(f"{name}, of kind {kind}")
        for member in self.items(members):
            yield from self.lines(f"{name}::{member['name']}", member)
        if kind in ("struct", "enum", "trait"):
            for block in self.items(inner["implementations" if kind == "trait" else "impls"]):
                yield from self.implementation(name, block["inner"]["impl"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite the listing")
    update: bool = parser.parse_args().update

    crate = rustdoc_json()
    lines = sorted(set(Api(crate).lines("taskweft", crate["index"][str(crate["root"])])))
    leaks = [line for line in lines if "taskweft_compilers::" in line or "taskweft_places::" in line or "taskweft_scheduler::" in line]
    if leaks:
        print("Types of internal crates are public:", *leaks, sep="\n")
        return 1
    if update:
        LISTING.write_text("\n".join(lines) + "\n")
    changes = list(difflib.unified_diff(LISTING.read_text().splitlines(), lines, "listed", "found", n=0, lineterm=""))
    if changes:
        print(*changes, "The public API changed. If that is meant, run scripts/public_api.py --update", sep="\n")
    return 1 if changes else 0


if __name__ == "__main__":
    sys.exit(main())
