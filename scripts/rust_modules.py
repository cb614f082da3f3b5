"""Reads the module tree of a Rust crate, and the paths that each module names.

It leaves out comments, strings, and code that only tests and models compile.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*)
      | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
      | [bc]?"(?:\\.|[^"\\])*"
      | b?'(?:\\.[^']*|[^'\\])'
      | '?\w+ | :: | /\* | \S""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_MARK = re.compile(r"/\*|\*/")
TEST_ONLY = {"test", "doctest", "loom", "shuttle"}
DEFINERS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
ITEM_KEYWORDS = DEFINERS | {"impl", "let", "mod", "use"}

Segments = tuple[str, ...]


@dataclass
class Token:
    """A word or a mark. An opening bracket holds the tokens up to its closing one."""

    text: str
    line: int
    inside: list[Token] = field(default_factory=list)


@dataclass(eq=False)
class Module:
    path: Segments
    file: Path
    parent: Module | None
    children: dict[str, Module] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    aliases: dict[str, Segments] = field(default_factory=dict)
    """What each name that a `use` brings in stands for."""
    globs: list[Segments] = field(default_factory=list)
    mentions: list[tuple[Segments, int]] = field(default_factory=list)
    """Each path, imported or inline, with its line."""

    def __str__(self) -> str:
        return "::".join(self.path) or "crate"

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def contains(self, other: Module) -> bool:
        return other.path[: len(self.path)] == self.path


def tokenize(source: str) -> list[Token]:
    open_groups: list[list[Token]] = [[]]
    position, line = 0, 1
    while match := TOKEN.search(source, position):
        line += source.count("\n", position, match.start())
        token, position = Token(match[0], line), match.end()
        if token.text == "/*":
            position = end_of_comment(source, position)
        elif token.text in (")", "]", "}"):
            open_groups.pop()
        elif not match["comment"]:
            open_groups[-1].append(token)
            if token.text in ("(", "[", "{"):
                open_groups.append(token.inside)
        line += source.count("\n", match.start(), position)
    return open_groups[0]


def end_of_comment(source: str, position: int) -> int:
    depth = 1
    for mark in COMMENT_MARK.finditer(source, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(source)


def texts(tokens: list[Token]) -> list[str]:
    return [token.text for token in tokens]


def split_at_commas(tokens: list[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]


def holds_outside_tests(predicate: list[Token]) -> bool | None:
    """The value of a `cfg` predicate in a user's build, or `None` if that depends on the build."""
    name = predicate[0].text
    if name not in ("all", "any", "not"):
        return False if name in TEST_ONLY else None
    values = [holds_outside_tests(part) for part in split_at_commas(predicate[1].inside)]
    if name == "not":
        return None if values[0] is None else not values[0]
    decisive = name == "any"
    if decisive in values:
        return decisive
    return None if None in values else not decisive


def end_of_item(tokens: list[Token], start: int) -> int:
    """The index after the item, statement or field that begins at `start`."""
    endings = {";", "{", ","}
    for index in range(start, len(tokens)):
        if tokens[index].text in ITEM_KEYWORDS:
            endings.discard(",")
        if tokens[index].text in endings:
            return index + 1
    return len(tokens)


def read_use(module: Module, prefix: Segments, tree: list[Token]) -> None:
    words = [text for text in texts(tree) if text != "::"]
    alias = None
    if words[-2:-1] == ["as"]:
        words, alias = words[:-2], words[-1]
    path = (*prefix, *words)
    if path[-1] == "{":
        for branch in split_at_commas(tree[-1].inside):
            read_use(module, path[:-1], branch)
        return
    if path[-1] == "*":
        path = path[:-1]
        module.globs.append(path)
    else:
        path = path[:-1] if path[-1] == "self" else path
        module.aliases[alias or path[-1]] = path
    module.mentions.append((path, tree[-1].line))


def read_child(module: Module, folder: Path, name: str, body: Token, file: Path | None) -> None:
    child = module.children.setdefault(name, Module((*module.path, name), module.file, module))
    if body.text == "{":
        read_tokens(child, folder / name, body.inside)
        return
    flat = folder / f"{name}.rs"
    child.file = file or (flat if flat.exists() else folder / name / "mod.rs")
    tokens = tokenize(child.file.read_text())
    read_tokens(child, file.parent if file else folder / name, tokens)


def read_tokens(module: Module, folder: Path, tokens: list[Token]) -> None:
    """`folder` holds the files of the module's children."""
    index = 0
    chosen_file = None
    while index < len(tokens):
        token, ahead = tokens[index], texts(tokens[index + 1 : index + 3])
        index += 1
        if token.text == "#" and "[" in ahead:
            index += ahead.index("[") + 1
            attribute = tokens[index - 1].inside
            if (
                texts(attribute) == ["cfg", "("]
                and holds_outside_tests(attribute[1].inside) is False
            ):
                index = len(tokens) if ahead[0] == "!" else end_of_item(tokens, index)
                chosen_file = None
            elif texts(attribute[:2]) == ["path", "="]:
                chosen_file = module.file.parent / attribute[2].text.strip('"')
        elif token.text == "pub" and ahead[:1] == ["("]:
            if texts(tokens[index].inside[:1]) == ["in"]:
                index += 1
        elif token.text == "mod" and ahead[1:] in ([";"], ["{"]):
            read_child(module, folder, ahead[0], tokens[index + 1], chosen_file)
            index, chosen_file = index + 2, None
        elif token.text == "use" and ahead[:1] != ["<"]:
            end = texts(tokens).index(";", index)
            read_use(module, (), tokens[index:end])
            index = end
        elif token.text in DEFINERS:
            module.defined.update(ahead[:1])
        elif token.text.isidentifier():
            path = [token.text]
            while (
                texts(tokens[index : index + 1]) == ["::"] and tokens[index + 1].text.isidentifier()
            ):
                path.append(tokens[index + 1].text)
                index += 2
            # An exported macro has no other path than through the root.
            is_macro = texts(tokens[index : index + 1]) == ["!"]
            if not (is_macro and path[:-1] == ["crate"]):
                module.mentions.append((tuple(path), token.line))
        else:
            read_tokens(module, folder, token.inside)


def read_crate(root_file: Path) -> Module:
    root = Module((), root_file, None)
    read_tokens(root, root_file.parent, tokenize(root_file.read_text()))
    return root
