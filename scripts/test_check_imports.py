"""Each rule of `check_imports.py` finds a planted fault, and only that."""

import tempfile
import unittest
from pathlib import Path

from check_imports import LAYOUT, check_crate


def problems(crate: str, files: dict[str, str], manifest: str = "") -> list[str]:
    """The first line of each problem in a crate of these files, under the rules of `crate`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Cargo.toml").write_text(manifest)
        for name, text in files.items():
            file = Path(folder, "src", f"{name}.rs")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        found = check_crate(Path(folder), LAYOUT[crate])
        return [problem.splitlines()[0].removeprefix(f"{folder}/") for problem in found]


def siblings(b: str, parent: str = "") -> list[str]:
    """The problems where `p::a` imports `p::b`, and `b` holds this text."""
    files = {
        "lib": "mod p; pub use p::Own;",
        "p/mod": f"mod a; mod b; pub struct Own; {parent}",
        "p/a": "use super::b::B; pub struct A;",
        "p/b": f"pub struct B; {b}",
    }
    return problems("places", files)


class Cycles(unittest.TestCase):
    def test_each_form_of_import_closes_one(self) -> None:
        for b, parent in [
            ("use super::a::A;", ""),
            ("use crate::{p::{Own, a::{self as other}}};", ""),
            ("fn f() { g(crate::p::a::A) }", ""),
            ("macro_rules! m { () => { $crate::p::a::A } }", ""),
            ("mod inner { use super::super::a::*; }", ""),
            ("use crate::p; type T = p::a::A;", ""),
            ("use super::A;", "pub use a::A;"),
            ("use super::A;", "pub use a::*;"),
            ("use super::*; type T = A;", "use a::A;"),
            ('#[cfg(any(test, feature = "x"))] use super::a::A;', ""),
            ("#[cfg(not(loom))] use super::a::A;", ""),
            ("#[cfg(test)] use std::{fs, io}; use super::a::A;", ""),
            ("struct S { #[cfg(test)] x: u8, y: super::a::A }", ""),
            ("fn f<'a>(_: &'a u8) { '\"'; super::a::A; '\"'; }", ""),
        ]:
            with self.subTest(b):
                self.assertEqual(siblings(b, parent), ["cycle: p::a -> p::b -> p::a"])

    def test_these_close_none(self) -> None:
        for b in [
            "use super::Own;",
            "use super::*;",
            "use std::io::ErrorKind; use ErrorKind::*; type T = Vec<u8>;",
            "/// ```\n/// use crate::p::a::A;\n/// ```\nfn f() {}",
            "/* /* */ use super::a::A; */",
            'const S: &str = r#"" super::a::A"#;',
            "#[cfg(test)] mod tests { use crate::p::a::A; }",
            "#[cfg(all(test, any(loom, shuttle)))] mod models;",
            "#[cfg(loom)] impl<X, Y> T<X, Y> for super::a::A {}",
            "pub(in crate::p::a) fn f() {}",
        ]:
            with self.subTest(b):
                self.assertEqual(siblings(b, "pub use a::A; use b::B;"), [])

    def test_a_longer_one(self) -> None:
        files = {"a": "use crate::b::B;", "b": "use crate::c::C;", "c": "use crate::a::A;"}
        found = problems("places", {"lib": "mod a; mod b; mod c;", **files})
        self.assertEqual(found, ["cycle: a -> b -> c -> a"])


class Directions(unittest.TestCase):
    def test_through_the_root(self) -> None:
        for b in ("use crate::Own; fn f() { Own::new() }", "type T = super::super::Own;"):
            with self.subTest(b):
                (found,) = siblings(b)
                self.assertRegex(found, "^src/p/b.rs:1: .*Own` goes through lib.rs$")

    def test_crates(self) -> None:
        manifest = "[dependencies]\ntaskweft-compilers.workspace = true"
        found = problems("places", {"lib": ""}, manifest)
        self.assertEqual(found, ["Cargo.toml: may not depend on taskweft-compilers"])
        self.assertEqual(problems("runtime", {"lib": ""}, manifest), [])

    def test_the_layers_of_the_runtime(self) -> None:
        files = {
            "lib": "mod base; mod core; mod api; mod stray;",
            "base": "",
            "core": "use crate::base::B;\nuse crate::api::A;",
            "api": "use crate::base::B;",
            "stray": "",
        }
        expected = [
            "src/stray.rs: is in none of base, core, api, layers",
            "src/core.rs:2: `crate::api::A`: core may not use api",
        ]
        self.assertEqual(problems("runtime", files), expected)

    def test_the_halves_of_the_scheduler(self) -> None:
        both = "use crate::sync::Mutex; use taskweft_places::Device;"
        files = {
            "lib": "mod device; mod host; mod sync;",
            "device": f"{both} use crate::host::Pool;",
            "host": both,
            "sync": "",
        }
        expected = [
            "src/device.rs:1: `crate::host::Pool`: device may not use host",
            "src/host.rs:1: host may not use taskweft_places",
        ]
        self.assertEqual(problems("scheduler", files), expected)
