#!/usr/bin/env python3
"""Checks that imports run one way: between crates, between layers and between sibling modules.

A module may use its parent's own items, and a parent its children's. A name that a parent only
re-exports counts as an import of the module that it comes from. Nothing imports through `lib.rs`.
Tests and models are exempt. Exits 1 if a rule is broken.
"""

import argparse
import sys
import tomllib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from rust_modules import Module, Segments, read_crate

ANY_OTHER = "*"


@dataclass(frozen=True)
class Rules:
    crates: set[str] = field(default_factory=set)
    """The crates of the workspace that it may depend on."""
    layers: dict[str, set[str]] = field(default_factory=dict)
    """For each top-level module, the other layers and the workspace's crates that it may use."""


INTERNAL = {"taskweft_compilers", "taskweft_places", "taskweft_scheduler"}
LAYOUT = {
    "places": Rules(),
    "places/compilers": Rules({"taskweft_places"}),
    "scheduler": Rules(
        {"taskweft_places"},
        {ANY_OTHER: set(), "host": {ANY_OTHER}, "device": {ANY_OTHER, "taskweft_places"}},
    ),
    "runtime": Rules(
        INTERNAL,
        {
            "base": INTERNAL,
            "core": INTERNAL | {"base"},
            "api": INTERNAL | {"base", "core"},
            "layers": INTERNAL | {"base", "core", "api"},
        },
    ),
    "stress": Rules(
        {"taskweft", "taskweft_places"},
        {ANY_OTHER: {"taskweft", "vendor"}, "vendor": {"taskweft", "taskweft_places"}},
    ),
}


@dataclass(frozen=True)
class Import:
    source: Module
    line: int
    path: Segments
    target: Module
    through_root: bool

    def __str__(self) -> str:
        return f"{self.source.file}:{self.line}: `{'::'.join(self.path)}`"


def is_ours(crate: str) -> bool:
    return crate.split("_")[0] == "taskweft"


def offers(module: Module, name: str) -> bool:
    return name in module.children or name in module.aliases or name in module.defined


class Resolver:
    """Finds the module that one path of `user` leads to."""

    def __init__(self, root: Module, user: Module, expanding: tuple[Module, ...] = ()) -> None:
        """`expanding` holds the modules whose own globs are being resolved."""
        self.root, self.user, self.expanding = root, user, expanding
        self.through_root = False
        self.followed: set[tuple[Module, str]] = set()

    def resolve(self, scope: Module, path: Segments) -> Module | None:
        """`None` for a path that is outside the crate, or names a local variable."""
        if path[0] == "crate":
            return self.descend(self.root, path[1:])
        if path[0] in ("self", "super") or offers(scope, path[0]) or self.glob(scope, path[0]):
            return self.descend(scope, path)
        return None

    def descend(self, module: Module, path: Segments) -> Module | None:
        if not path:
            return module
        name, rest = path[0], path[1:]
        if name == "self":
            return self.descend(module, rest)
        if name == "super":
            return self.descend(module.parent or module, rest)
        if name in module.children:
            return self.descend(module.children[name], rest)
        self.through_root |= module.file == self.root.file != self.user.file
        # What another module re-exports is that module's own import.
        if not module.contains(self.user) or (module, name) in self.followed:
            return module
        self.followed.add((module, name))
        if name in module.aliases:
            return self.resolve(module, module.aliases[name] + rest)
        origin = None if name in module.defined else self.glob(module, name)
        return self.descend(origin, path) if origin else module

    def glob(self, scope: Module, name: str) -> Module | None:
        """The module from which a `*` brings this name into the scope."""
        if scope in self.expanding:
            return None
        for path in scope.globs:
            origin = Resolver(self.root, self.user, (*self.expanding, scope)).resolve(scope, path)
            if origin and origin is not scope and offers(origin, name):
                return origin
        return None


def imports(root: Module) -> Iterator[Import]:
    for module in root.walk():
        for path, line in module.mentions:
            if len(path) == 1 and path[0] in module.aliases:
                continue
            resolver = Resolver(root, module)
            target = resolver.resolve(module, path)
            if target or resolver.through_root:
                yield Import(module, line, path, target or root, resolver.through_root)


def check_dependencies(manifest: Path, rules: Rules) -> Iterator[str]:
    contents = tomllib.loads(manifest.read_text())
    for table in (contents, *contents.get("target", {}).values()):
        for name in (*table.get("dependencies", {}), *table.get("build-dependencies", {})):
            crate = name.replace("-", "_")
            if is_ours(crate) and crate not in rules.crates:
                yield f"{manifest}: may not depend on {name}"


def check_root(found: list[Import]) -> Iterator[str]:
    reported: set[tuple[Module, str]] = set()
    for each in found:
        if each.through_root and (each.source, each.path[0]) not in reported:
            yield f"{each} goes through lib.rs"
            # Each later use of the imported name would say the same.
            reported.add((each.source, each.path[-1]))


def check_layers(root: Module, found: list[Import], rules: Rules) -> Iterator[str]:
    def layer(module: Module) -> str:
        return module.path[0] if module.path[0] in rules.layers else ANY_OTHER

    def is_bound(module: Module) -> bool:
        return module.file != root.file and layer(module) in rules.layers

    if not rules.layers:
        return
    for top in root.children.values():
        if top.file != root.file and not is_bound(top):
            yield f"{top.file}: is in none of {', '.join(rules.layers)}"
    for each in found:
        if is_bound(each.source) and is_bound(each.target):
            own = layer(each.source)
            if layer(each.target) not in rules.layers[own] | {own}:
                yield f"{each}: {each.source.path[0]} may not use {each.target.path[0]}"
    for module in filter(is_bound, root.walk()):
        for path, line in module.mentions:
            if path[0] in rules.crates - rules.layers[layer(module)]:
                yield f"{module.file}:{line}: {module.path[0]} may not use {path[0]}"


Graph = dict[Segments, dict[Segments, Import]]


def sibling_graph(found: list[Import]) -> Graph:
    """An import joins the two children of the nearest module that holds both of its ends."""
    graph: Graph = defaultdict(dict)
    for each in found:
        source, target = each.source.path, each.target.path
        for depth, (ours, theirs) in enumerate(zip(source, target, strict=False), start=1):
            if ours != theirs:
                graph[source[:depth]].setdefault(target[:depth], each)
                break
    return dict(graph)


def shortest_cycle(graph: Graph, start: Segments, second: Segments) -> list[Segments] | None:
    routes, seen = deque([[start, second]]), {second}
    while routes:
        route = routes.popleft()
        for step in graph.get(route[-1], {}):
            if step == start:
                return [*route, start]
            if step not in seen:
                seen.add(step)
                routes.append([*route, step])
    return None


def check_cycles(found: list[Import]) -> Iterator[str]:
    graph = sibling_graph(found)
    cycles = (shortest_cycle(graph, start, second) for start in graph for second in graph[start])
    reported: set[tuple[Segments, Segments]] = set()
    for cycle in sorted(filter(None, cycles), key=len):
        edges = list(pairwise(cycle))
        # A cycle that shares an edge with a shorter one often goes when that one does.
        if reported.isdisjoint(edges):
            reported.update(edges)
            names = " -> ".join("::".join(module) for module in cycle)
            yield "\n    ".join([f"cycle: {names}", *(str(graph[a][b]) for a, b in edges)])


def check_crate(folder: Path, rules: Rules) -> list[str]:
    root = read_crate(folder / "src/lib.rs")
    found = list(imports(root))
    return [
        *check_dependencies(folder / "Cargo.toml", rules),
        *check_root(found),
        *check_layers(root, found, rules),
        *check_cycles(found),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crates", nargs="*", help=f"of {', '.join(LAYOUT)} (default: all)")
    crates: list[str] = parser.parse_args().crates or list(LAYOUT)
    if unknown := set(crates) - set(LAYOUT):
        parser.error(f"there is no crate at {', '.join(sorted(unknown))}")
    workspace = Path(__file__).resolve().parent.parent
    problems = [line for name in crates for line in check_crate(workspace / name, LAYOUT[name])]
    for problem in problems:
        print(problem.replace(f"{workspace}/", ""))
    print(f"{len(problems)} problems in the imports of {', '.join(crates)}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
