//! What code for `cpu` needs of a processor: its architecture, and then the extensions that a compiler
//! may use unasked, as words in one spelling.

use std::env::consts::ARCH;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use super::CompileError;
use super::sandbox::Sandbox;

/// Linux's and LLVM's names for the same, where they differ by more than punctuation.
const ALIASES: [(&str, &str); 6] = [
    ("pni", "sse3"),
    ("abm", "lzcnt"),
    ("bmi1", "bmi"),
    ("asimddp", "dotprod"),
    ("asimdhp", "fullfp16"),
    ("atomics", "lse"),
];

/// Extensions, and families of them. The rest are for the system, or only for intrinsics.
const EXTENSIONS: [&str; 15] = [
    "ssse3", "popcnt", "lzcnt", "movbe", "f16c", "gfni", "dotprod", "fullfp16", "i8mm", "bf16",
    "lse", "sve", "sve2", "sme2", "xop",
];
const FAMILIES: [&str; 5] = ["sse", "avx", "amx", "fma", "bmi"];
/// Families that Linux does not list even where a processor has them, so no machine would seem to suit.
const UNLISTED: [&str; 10] = [
    "avx10",
    "avxifma",
    "avxneconvert",
    "avxvnniint",
    "amxavx512",
    "amxcomplex",
    "amxfp",
    "amxmovrs",
    "amxtf32",
    "amxtranspose",
];

/// The lines of `/proc/cpuinfo` that describe the first processor.
pub(super) fn description() -> &'static [String] {
    static LINES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let labels = [
            "model",
            "cpu family",
            "flags",
            "Features",
            "CPU part",
            "isa",
        ];
        let file = File::open("/proc/cpuinfo").into_iter();
        file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
            .take_while(|line| !line.is_empty())
            .filter(|line| labels.iter().any(|label| line.starts_with(label)))
            .chain([ARCH.into()])
            .collect()
    });
    &LINES
}

fn list<'a>(architecture: &str, features: impl Iterator<Item = &'a str>) -> String {
    let spell = |name: &str| {
        let alias = ALIASES.iter().find(|(linux, _)| *linux == name);
        (alias.map_or(name, |(_, llvm)| llvm)).replace(['_', '-', '.'], "")
    };
    let matters = |name: &String| {
        let is_in = |families: &[&str]| families.iter().any(|family| name.starts_with(family));
        EXTENSIONS.contains(&name.as_str()) || (is_in(&FAMILIES) && !is_in(&UNLISTED))
    };
    let extensions = features.map(spell).filter(matters);
    extensions.fold(architecture.into(), |all, name| all + " " + &name)
}

/// What this machine has.
pub(super) fn here() -> String {
    let is_list = |line: &&String| line.starts_with("flags") || line.starts_with("Features");
    let lines = description().iter().filter(is_list);
    list(ARCH, lines.flat_map(|line| line.split_whitespace()))
}

/// The processor that some options for IREE choose, if they choose one. Only IREE knows what it has.
pub(super) fn chosen_by(
    options: &[String],
    sandbox: &mut Sandbox,
) -> Result<Option<String>, CompileError> {
    let choosing = options.iter().filter(|own| own.contains("llvmcpu-target-"));
    let mut flags: Vec<String> = choosing.cloned().collect();
    if flags.is_empty() {
        return Ok(None);
    }
    if !flags.iter().any(|own| own.contains("target-cpu=")) {
        flags.push("--iree-llvmcpu-target-cpu=host".into());
    }
    flags.extend(
        [
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            "--compile-to=preprocessing",
        ]
        .map(String::from),
    );
    let empty = sandbox.write("empty.mlir", b"module {}")?;
    let (text, _) = sandbox.compile(&empty, &flags)?;
    Ok(of_iree_target(&String::from_utf8_lossy(&text)))
}

/// What a `#hal.executable.target` in some text of IREE's asks for.
fn of_iree_target(text: &str) -> Option<String> {
    let quoted = |key: &str| text.split_once(key)?.1.split('"').nth(1);
    let architecture = quoted("target_triple =")?.split('-').next()?;
    let features = quoted("cpu_features =").unwrap_or_default().split(',');
    let enabled = features.filter_map(|feature| feature.strip_prefix('+'));
    Some(list(architecture, enabled))
}

/// Says what this machine lacks.
pub(super) fn check(needed: &str) -> Result<(), String> {
    let (here, mut needed) = (here(), needed.split(' '));
    if let Some(other) = needed.next().filter(|architecture| *architecture != ARCH) {
        return Err(format!("it was compiled for {other}, and this is {ARCH}"));
    }
    let lacking = needed.filter(|name| !here.split(' ').any(|own| own == *name));
    match lacking.collect::<Vec<_>>().join(", ").as_str() {
        "" => Ok(()),
        names => Err(format!(
            "it was compiled for a processor with {names}, which this one lacks"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linux_and_llvm_name_the_same_processor_alike() {
        let linux = "flags : pni sse4_1 hypervisor abm bmi1 avx512_vnni amx_tile aes";
        let llvm = r#"{cpu_features = "+sse3,+sse4.1,+lzcnt,+bmi,-avx2,+avx512vnni,+amx-tile,+xsave,+amx-fp16,+avxifma",
            target_triple = "x86_64-unknown-unknown-eabi-elf"}"#;
        let expected = "x86_64 sse3 sse41 lzcnt bmi avx512vnni amxtile";
        assert_eq!(list("x86_64", linux.split(' ')), expected);
        assert_eq!(of_iree_target(llvm).unwrap(), expected);

        assert_eq!(check(&here()), Ok(()));
        let lacking = check(&(here() + " avx1024")).unwrap_err();
        assert!(lacking.contains("with avx1024, which"), "{lacking}");
        assert!(check("m68k").unwrap_err().contains("m68k"));
    }
}
