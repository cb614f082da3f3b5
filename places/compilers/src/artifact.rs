//! What comes out of a compile, and which devices it suits.

use std::collections::BTreeMap;

use taskweft_places::Kind;

use crate::blob::Blob;

/// Stands for all that goes into an artifact.
pub type Key = [u8; 32];

/// A compiled source. A clone shares its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Artifact {
    /// A cubin or PTX, a code object, an OpenCL device's image, or IREE's bytecode module.
    pub bytes: Blob,
    /// Equal for artifacts that are the same code.
    pub key: Key,
    /// Whether it came from the cache.
    pub cached: bool,
    /// The compiler's warnings, and ours about settings that had no effect.
    pub warnings: Vec<String>,
    /// What else it takes to run or to check it, by the names in [`part`].
    pub(crate) parts: BTreeMap<String, Blob>,
}

/// The names of an artifact's parts. A compiled file stores them, so neither a name nor a meaning changes.
pub(crate) mod part {
    /// The source's language, by the name that the manual gives it.
    pub const LANGUAGE: &str = "language";
    /// For `cpu`, the architecture and then the extensions that the code needs, with spaces between.
    pub const PROCESSOR: &str = "processor";
    /// The request's target.
    pub const TARGET: &str = "target";
    /// The compiler's version.
    pub const VERSION: &str = "version";
    /// In MLIR's generic form, a `taskweft.function` for each public function, inside a `taskweft.functions`
    /// that lists what each status means.
    pub const SIGNATURES: &str = "signatures";
    /// The scope, the name and the type of each parameter that it declares, each with a NUL behind it.
    pub const PARAMETERS: &str = "parameters";
    /// The operations that are not fully guarded, one a line.
    pub const UNGUARDED: &str = "unguarded";
    /// For a GPU, the host's code after IREE's `executable-targets` phase, in MLIR's generic form. A
    /// constant's value is `array<i64: OFFSET, LENGTH>`, which are bytes of the bytecode module.
    pub const PLAN: &str = "plan";
    /// Precedes the file name of each device binary.
    pub const BINARY: &str = "binary/";
    /// The WGSL, from which the signatures are read again.
    pub const WGSL_SOURCE: &str = "wgsl/source";
    /// Its options, each with a NUL behind it.
    pub const WGSL_OPTIONS: &str = "wgsl/options";
    /// Its one entry point, unless all were compiled.
    pub const WGSL_ENTRY: &str = "wgsl/entry";
    /// The digest of its translation.
    pub const WGSL_TRANSLATION: &str = "wgsl/translation";
    /// For CUDA C, the state of the paths that only NVRTC's own headers led to.
    pub const WATCHED: &str = "watched";
}

impl Artifact {
    /// What it was compiled for.
    pub fn target(&self) -> &str {
        self.text(part::TARGET)
    }

    /// The devices that its target is among.
    pub fn family(&self) -> Option<Kind> {
        family(self.target())
    }

    /// A part that is text, or nothing.
    pub(crate) fn text(&self, part: &str) -> &str {
        let bytes = self.parts.get(part);
        bytes.and_then(|b| str::from_utf8(b).ok()).unwrap_or("")
    }
}

/// The family of devices that a target names.
pub(crate) fn family(target: &str) -> Option<Kind> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_:+-".contains(c);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| target.starts_with(prefix));
    if !target.chars().all(is_name) {
        None
    } else if target == "cpu" {
        Some(Kind::Cpu)
    } else if starts(&["sm_", "compute_"]) {
        Some(Kind::Cuda)
    } else {
        starts(&["gfx"]).then_some(Kind::Hip)
    }
}
